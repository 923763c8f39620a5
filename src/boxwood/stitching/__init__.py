"""Joining overlapping images: matching, bundle adjustment, projection and blending."""
