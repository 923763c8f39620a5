"""Shared PyTorch parts and the training loop. Only `settings` imports without PyTorch."""
