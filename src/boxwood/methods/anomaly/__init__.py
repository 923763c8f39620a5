"""Methods that learn from good images only, and score how unlike them an image is."""
