"""Which convolutions keep their kernel on the chip, where the others are written out."""

from __future__ import annotations

from onespike.compiler.ir.maps import Conv, LinearMap

UNROLL_LIMIT = 1 << 22  # synapses of a convolution above which Lava's `Conv` is worth its risks


def keeps_kernel(weights: LinearMap) -> bool:
    """Whether the compiler should give a map the exponent 0, the only one that `Conv` takes."""
    return isinstance(weights, Conv) and weights.synapses > UNROLL_LIMIT
