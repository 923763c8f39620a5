"""Running models that are not Boxwood's own files."""
