"""The Lava backend: stock processes, on Lava's CPU models or, as a bundle, on Loihi 2."""

from onespike.backends.lava.recording import Recording
from onespike.backends.lava.runner import run

__all__ = ["Recording", "run"]
