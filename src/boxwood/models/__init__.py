"""What all trained models share: the card, backends, tiling, calibration and saving."""
