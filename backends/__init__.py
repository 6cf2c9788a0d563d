"""Simulators of the spiking graph. None of them sees the source network."""
