"""What detectors see: channels, and pyramids of them."""
