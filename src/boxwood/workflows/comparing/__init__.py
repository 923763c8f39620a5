"""Training several methods on one split, and saying which to take."""
