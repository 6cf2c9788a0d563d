"""The spiking graph as Lava processes."""
