"""Data sets: reading, checking, splitting, merging and caching labelled images."""
