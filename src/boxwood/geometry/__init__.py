"""Cameras, the ground plane, stitching and photometric stereo."""
