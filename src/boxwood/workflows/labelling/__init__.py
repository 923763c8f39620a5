"""A slow, accurate teacher labels pictures and video for a fast student."""
