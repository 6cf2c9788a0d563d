"""Rewrites of the layer graph or of the spiking graph, one to a file."""
