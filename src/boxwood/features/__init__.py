"""Image features: channels and their pyramids, descriptors, and region proposals."""
