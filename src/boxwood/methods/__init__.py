"""The methods. Each has a module with `train` and `load`, and a row in the catalog."""
