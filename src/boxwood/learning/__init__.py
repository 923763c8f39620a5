"""Learning from feature vectors: boosting and calibration."""
