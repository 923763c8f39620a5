"""Labelled pictures, and the ways to divide them."""
