"""Whole jobs, from data to results."""
