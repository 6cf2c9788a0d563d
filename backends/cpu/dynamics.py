"""One step of Loihi's neuron, for numpy's arrays and for the kernel's vectors alike."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.extending import register_jitable

from onespike.compiler.loihi.chip import LOIHI

RAW = LOIHI.raw
ONE = LOIHI.decay_one
SHIFT = ONE.bit_length() - 1
FORGETFUL = ONE - 1  # the `du` with which a current lasts one step

inlined = register_jitable(forceinline=True)  # so that constant arguments prune the branches


@inlined
def decay(x: Any, rate: int) -> Any:
    """`trunc(x * (4096 - rate) / 4096)`, provided that `x * rate` fits x's type."""
    if rate == 0:
        return x
    if rate == ONE:
        return x * 0
    change = x * -rate
    return x + (np.where(x < 0, change + (ONE - 1), change) >> SHIFT)


@inlined
def integrate(u: Any, v: Any, arriving: Any, bias: Any, du: int, dv: int) -> tuple[Any, Any]:
    """The raw current and potential one step later, before any spike."""
    u = decay(u, du + 1) + arriving * RAW
    return u, decay(v, dv) + (u + bias)


@inlined
def fire(v: Any, vth: int) -> tuple[Any, Any]:
    """Which neurons fire, and the potential that is left."""
    fired = v > vth * RAW
    return fired, np.where(fired, 0, v)
