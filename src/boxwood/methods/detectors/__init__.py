"""Neural detectors."""
