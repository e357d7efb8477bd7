"""Converts torch modules to a model file: ONNX, int8 and the parity check."""
