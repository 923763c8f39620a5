"""Detectors that predict every box in one pass. A file is a paper."""
