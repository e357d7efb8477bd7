"""The tensor contract of a model, its ONNX sessions, embedding batches and the self-test."""
