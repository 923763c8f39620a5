"""Methods built on PyTorch. Only `settings` can be imported without it."""
