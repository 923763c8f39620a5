"""Detectors that propose regions and then judge each. A file adds what its paper changed."""
