"""Pictures and video in, drawings out."""
