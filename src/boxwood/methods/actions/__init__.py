"""Clip classifiers."""
