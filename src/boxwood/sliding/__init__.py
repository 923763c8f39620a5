"""Sliding-window detectors on a pyramid of channels."""
