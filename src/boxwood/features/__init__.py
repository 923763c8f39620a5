"""What methods see of an image: channels and their pyramids, descriptors, and regions."""
