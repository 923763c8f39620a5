"""What every method has in common once it is trained: decoding, calibration and the file."""
