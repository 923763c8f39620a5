"""Sliding-window detectors."""
