"""One step of Loihi's neuron, for numpy's arrays and for the kernel's vectors alike."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onespike.compiler.ir.maps import Array
from onespike.compiler.jit import inlined
from onespike.compiler.targets.hardware import Chip
from onespike.compiler.targets.loihi.lif import DECAY_ONE, FORGETFUL

SHIFT = DECAY_ONE.bit_length() - 1


@inlined
def decay(x: Any, rate: int, gentle: bool, signed: bool) -> Any:
    """`trunc(x * (4096 - rate) / 4096)`, within 32 bits.

    It is quicker if `gentle`, where `x * rate` fits them, and if `x` is not `signed` but 0 or more.
    """
    if gentle:
        whole, scaled = x, x * -rate
    else:
        whole, scaled = (
            (x >> SHIFT) * (DECAY_ONE - rate),
            (x & (DECAY_ONE - 1)) * (DECAY_ONE - rate),
        )
    return whole + (
        (np.where(x < 0, scaled + (DECAY_ONE - 1), scaled) if signed else scaled) >> SHIFT
    )


@inlined
def step(
    u: Any,
    v: Any,
    fired: Any,
    current: Any,
    bias: Any,
    du: int,
    dv: int,
    gentle: bool = False,
    signed: bool = True,
) -> tuple[Any, Any]:
    """The raw `u` and `v` one step later. The neurons that have just `fired` start from zero."""
    u = current if du == FORGETFUL else current + decay(u, du + 1, gentle, signed)
    return u, np.where(fired, 0, decay(v, dv, gentle, signed)) + (u + bias)


class State(NamedTuple):
    """A population at one step. `v` is the raw potential before a spike resets it."""

    step: int
    arriving: Array
    u: Array
    v: Array
    fired: Array

    def overflows(self, chip: Chip) -> Iterator[tuple[Array, str]]:
        """For each of the chip's registers, the neurons that overflow it, and that in words."""
        yield (
            np.maximum(self.arriving, -1 - self.arriving) > chip.accumulator,
            f"overflowed its 16-bit input accumulator at step {self.step}",
        )
        for value, word in (self.u, "current"), (self.v, "potential"):
            yield abs(value) > chip.potential, f"overflowed its 24-bit {word} at step {self.step}"
