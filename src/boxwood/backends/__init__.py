"""Backends for models that Boxwood runs but does not train: ONNX and Hugging Face."""
