"""Converts a training run to a model file and installs it on a board: ONNX, int8, the parity check and flashing."""
