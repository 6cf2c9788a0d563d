"""A chip's limits and costs. They travel as one value, with each graph that is built for it."""

from __future__ import annotations

from dataclasses import dataclass

from onespike.compiler.errors import GraphError
from onespike.compiler.ir.spiking import Hardware, SpikingGraph


@dataclass(frozen=True)
class Chip(Hardware):
    """The defaults are Loihi 2's, with number formats as lava-nc 0.10 has them."""

    # Number formats
    weight_min: int = -256  # with mixed signs weights are even (`lava.utils.weightutils`)
    weight_max: int = 254
    exponent_min: int = -1  # below this, Lava's CPU model and Loihi 1 round differently
    exponent_max: int = 7  # `weight_exp` (Lava's Dense process)
    accumulator: int = 2**15 - 1  # one step's input is 16 bits, and wraps (Loihi 1)
    potential: int = 2**23 - 1  # raw `u` and `v` are 24 bits (Lava's LIF model)
    threshold: int = 2**17 - 1  # `vth` (Lava's LIF model)
    bias_mantissa: int = 2**12 - 1  # 13 bits, signed (Lava's LIF model)
    bias_exponent: int = 7
    delay: int = 62  # the longest synaptic delay that both chips take
    period: int = 1024  # the longest `reset_interval` seen on a chip; a power of two

    # What one core holds
    cores: int = 128
    neurons: int = 4096  # of `LIFReset`; derived from the compiler logs in lava-dl's tutorials
    synapses: int = 50_000  # in 128 KB of memory; from the same logs
    axons_in: int = 16_000  # from the same logs
    axons_out: int = 4096  # Loihi 1's; Loihi 2's is not published

    # Loihi 1's costs: Davies et al. 2018, before silicon. None are published for Loihi 2.
    synop_joules: float = 23.6e-12
    synop_seconds: float = 3.5e-9
    update_joules: float = 81e-12
    update_seconds: float = 8.4e-9
    barrier_seconds: float = 465e-9

    @property
    def digit(self) -> int:
        """A stored weight is twice a whole number up to this."""
        return self.weight_max // 2

    @property
    def coarse(self) -> int:
        """The step between weights at the largest exponent."""
        return 2 << self.exponent_max

    @property
    def largest_pulse(self) -> int:
        """The most that one synapse can deliver."""
        return self.weight_max << self.exponent_max


def chip_of(graph: SpikingGraph) -> Chip:
    if not isinstance(graph.hardware, Chip):
        raise GraphError("this graph was not built for a chip; use a backend of its own target")
    return graph.hardware
