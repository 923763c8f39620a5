"""Labelled images, and the ways to divide them."""
