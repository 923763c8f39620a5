"""Pictures in, drawings out."""
