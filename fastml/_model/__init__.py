"""What a fit leaves: its maps, its file and its ONNX graph."""
