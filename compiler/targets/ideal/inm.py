"""The response of Döben-Henisch's INM neuron: an axon, a synapse and a membrane, in turn.

His note names the stages but gives no equations. These defaults are textbook ones, and any
function from a signal to a signal, with one value for each cycle, can take a stage's place.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate

import numpy as np

from onespike.compiler.arguments import check_count, check_number
from onespike.compiler.errors import InputError
from onespike.compiler.ir.maps import Array
from onespike.compiler.targets.ideal.model import Piecewise
from onespike.compiler.targets.ideal.responses import evaluated, piecewise

Stage = Callable[[Array], Array]


def axon(compartments: int = 1) -> Stage:
    """Conducts over one compartment a cycle; the first is the cycle that every spike takes."""
    check_count("compartments", compartments)
    return lambda signal: np.r_[np.zeros(compartments - 1), signal][: len(signal)]


def synapse(clearance: float = 0.5) -> Stage:
    """Releases transmitter, of which the share `clearance` is removed each cycle."""
    return _fading("clearance", clearance)


def membrane(leak: float = 0.5) -> Stage:
    """Sums its current, and loses the share `leak` of its charge each cycle."""
    return _fading("leak", leak)


def _fading(name: str, share: float) -> Stage:
    check_number(name, share)
    if share > 1:
        raise InputError(f"{name} is {share!r}; it is a share, and cannot exceed 1")
    return lambda signal: np.array(
        [*accumulate(signal, lambda held, new: held * (1 - share) + new)]
    )


_AXON, _SYNAPSE, _MEMBRANE = axon(), synapse(), membrane()


def response(
    axon: Stage = _AXON, synapse: Stage = _SYNAPSE, membrane: Stage = _MEMBRANE, cycles: int = 64
) -> Piecewise:
    """What the stages make of one spike in the `cycles` that follow it, after which it is zero."""
    check_count("cycles", cycles)
    signal = np.eye(1, cycles)[0]
    for name, stage in (("axon", axon), ("synapse", synapse), ("membrane", membrane)):
        signal = evaluated(f"the {name}", stage, signal)
        if signal.shape != (cycles,):
            raise InputError(f"the {name} must give one value for each of the {cycles} cycles")
    return piecewise(np.arange(1, cycles + 2), np.r_[signal, 0])
