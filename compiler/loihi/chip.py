"""Loihi's stock neuron and synapse, and the formats of their numbers, as lava-nc 0.10 has them.

Steps count from 1, and sample `s` starts `s * period` steps after the first. Windows and firing
times are those of the first sample: step less `s * period`. The clock is a ring whose neuron `j`
fires at step `1 + j` of every period.
"""

from __future__ import annotations

from dataclasses import dataclass

from onespike.compiler.maps import Array
from onespike.compiler.spiking import Neuron, Population, Response


@dataclass(frozen=True)
class Formats:
    """The limits of the chip's numbers. Potentials are in weight units unless called raw."""

    raw: int = 64  # raw potential per weight unit (`act_shift` in Lava's LIF model)
    decay_one: int = 4096  # `du` and `dv` are 12-bit fractions of this (Lava's LIF model)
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


LOIHI = Formats()
FORGETFUL = LOIHI.decay_one - 1  # the `du` with which a current lasts one step
UNROLL_LIMIT = 1 << 22  # synapses of a convolution above which Lava's `Conv` is worth its risks
LAST_STEP = 2**15 - 1  # firing steps are held as `int16`


@dataclass(frozen=True, eq=False)
class Lif(Neuron):
    """Lava's `LIFReset`, or its `LIF` where `reset_interval` is 0. At each step:

        if step % reset_interval == reset_offset: u = v = 0
        u = trunc(u * (4096 - du - 1) / 4096) + 64 * input
        v = trunc(v * (4096 - dv) / 4096) + u + bias_mantissa * 2**bias_exponent
        if v > 64 * vth: fire, and v = 0

    The arrays hold one integer for each neuron; `v` is the raw potential before step 1.
    """

    du: int
    dv: int
    vth: int
    bias_mantissa: Array
    bias_exponent: Array
    v: Array
    reset_interval: int = 0
    reset_offset: int = 0


@dataclass(frozen=True, eq=False)
class Pulse(Response):
    """A spike at step `t` adds `weight * 2**exponent` to the input of step `t + 1 + delay`.

    Weights are even `int16`, from -256 to 254, so that even exponent -1 leaves whole numbers.
    """

    exponent: int = 0


def frame(population: Population) -> int:
    """The first of the period's steps in which a spike belongs to the first sample."""
    neuron = population.neuron
    if not isinstance(neuron, Lif) or not neuron.reset_interval or not population.window:
        return 1
    opens = int(population.window.first)
    return opens - (opens - int(neuron.reset_offset)) % int(neuron.reset_interval)
