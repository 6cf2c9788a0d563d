"""The PyNN backend: a bundle for NEST, Brian2 or SpiNNaker."""
