"""Pseudo-labelling: a slow, accurate teacher labels images for a fast student."""
