"""A graph's numbers, checked against the chip's formats as they are read."""

from __future__ import annotations

import numpy as np

from onespike.backends.cpu.dynamics import ONE
from onespike.compiler.errors import GraphError
from onespike.compiler.loihi.chip import LAST_STEP, LOIHI, Lif, Pulse
from onespike.compiler.maps import Array, LinearMap
from onespike.compiler.spiking import Population, Projection


def window(population: Population) -> tuple[int, int]:
    """The first and the last step at which a neuron may fire."""
    if population.window is None:
        raise GraphError(f'population "{population.name}" needs a window in which to fire')
    first, last = population.window
    if not (0 <= first <= last <= LAST_STEP and first % 1 == last % 1 == 0):
        raise GraphError(
            f'population "{population.name}" has the window {first} to {last}; the simulator '
            f"counts whole steps up to {LAST_STEP}, so a deep network needs a shorter period"
        )
    return int(first), int(last)


def raw_bias(lif: Lif) -> Array:
    return np.asarray(lif.bias_mantissa.astype(np.int64) << lif.bias_exponent.astype(np.int64))


def checked_lif(population: Population) -> Lif:
    lif, where = population.neuron, f'population "{population.name}"'
    if not isinstance(lif, Lif):
        raise GraphError(f"{where} is not of Loihi's neurons; use the backend of its own target")
    if {lif.bias_mantissa.shape, lif.bias_exponent.shape, lif.v.shape} != {(population.size,)}:
        raise GraphError(f"{where} needs one bias and one initial potential for each neuron")
    _require(where, "du and dv", [lif.du, lif.dv], 0, ONE - 1)
    _require(where, "vth", lif.vth, 0, LOIHI.threshold)
    _require(where, "bias mantissas", lif.bias_mantissa, ~LOIHI.bias_mantissa, LOIHI.bias_mantissa)
    _require(where, "bias exponents", lif.bias_exponent, 0, LOIHI.bias_exponent)
    return lif


def scale(projection: Projection) -> int:
    """What one unit of a halved weight, which has 8 bits, adds to the input."""
    where, pulse = str(projection), projection.response
    if not isinstance(pulse, Pulse):
        raise GraphError(f"{where} is not of Loihi's synapses; use the backend of its own target")
    _require(where, "exponent", pulse.exponent, LOIHI.exponent_min, LOIHI.exponent_max)
    return 1 << int(pulse.exponent + 1)


def scaled(projection: Projection) -> LinearMap:
    """The synapses with their exponent multiplied in."""
    where, synapses, factor = str(projection), projection.synapses, scale(projection)
    _require(where, "delay", projection.delay, 0, LOIHI.delay)
    halves = synapses.weights / np.float32(2)
    _require(where, "halved weights", halves, LOIHI.weight_min // 2, LOIHI.weight_max // 2)
    return synapses.with_weights(halves.astype(np.int32) * factor)


def _require(where: str, what: str, values: Array | list[int] | float, low: int, high: int) -> None:
    """Lava would round or clip other numbers in silence."""
    if not np.array_equal(values, np.clip(np.rint(values), low, high)):
        raise GraphError(
            f"{where}: on Loihi, the {what} must be whole and from {low} to {high}; "
            "compile the model again"
        )
