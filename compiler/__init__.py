"""From ONNX, through the layer graph, to the spiking graph."""
