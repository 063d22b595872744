"""Export of a fitted map as an ONNX graph."""
