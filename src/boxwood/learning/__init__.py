"""Learning from vectors and scores: trees, lines, small networks, vocabularies, calibration."""
