"""The CPU simulator of the loihi target."""

from onespike.backends.cpu.simulator import Simulator

__all__ = ["Simulator"]
