"""Backends that only run a model: its stored graph, an ONNX export, or a Hugging Face detector."""
