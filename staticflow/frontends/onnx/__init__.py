"""Translates ONNX models to Programs. Internal: `staticflow.onnx` and `popart` are its faces."""
