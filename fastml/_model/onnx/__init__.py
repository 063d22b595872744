"""Export of a fitted map, or of a whole predictor, as an ONNX graph."""
