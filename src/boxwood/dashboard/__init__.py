"""The page, `/health` and `/metrics` of `watch`."""
