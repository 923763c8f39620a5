"""What methods see of a picture: channels and their pyramids, descriptors, and regions."""
