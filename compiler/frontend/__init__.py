"""From ONNX to the layer graph."""
