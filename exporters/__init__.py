"""ONNX files, their precisions, and the bundle for the device. Internal."""
