"""The simulator of the formal model, in continuous time."""

from onespike.backends.formal.simulator import Simulator

__all__ = ["Simulator"]
