"""Builds, quantises and writes a model's ONNX graphs."""
