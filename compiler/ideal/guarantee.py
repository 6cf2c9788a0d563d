"""Theorem 2.1: scales under which every input in range is within ε, but for a chance of δ.

The allowance for error passes from the outputs back to the inputs. Each layer keeps a share of
its allowance and leaves the rest to its sources, divided by how much it can magnify their errors.
Its own share pays, in equal parts, for

1. its curve's straight pieces;
2. the moment that a neuron may hesitate once its potential is past the band of the noise;
3. that band, which shifts a sum by `band / gain`, since the potential only rises in the window;
4. floating point's rounding.

Each neuron leaves that band too early, or too late, with a chance of at most `δ / (2·neurons)`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from onespike.compiler.bounds import Interval, bound_sums
from onespike.compiler.errors import AccuracyError, InputError
from onespike.compiler.ideal.curves import Curve
from onespike.compiler.ideal.model import Noise, check_number
from onespike.compiler.ideal.target import PERIOD, Design
from onespike.compiler.layers import Layer, LayerGraph, Units
from onespike.compiler.maps import per_unit
from onespike.compiler.ports import OutputPort

_LEAST_DELTA = 1e-15  # the gate's margin, and the simulator's random numbers, resolve no less
_ROUNDING = float(np.finfo(float).eps)
_HEAD_MAGNIFIES = {"Softmax": 0.5, "LogSoftmax": 2.0, "Gather": 1.0, "ZipMap": 1.0}


@dataclass(frozen=True)
class Guarantee:
    """For each input in range, all outputs are within `epsilon` with probability `1 − delta`."""

    epsilon: float
    delta: float

    def __post_init__(self) -> None:
        check_number("epsilon", self.epsilon)
        check_number("delta", self.delta)
        if not _LEAST_DELTA <= self.delta < 1:
            raise InputError(
                f"delta is {self.delta!r}; give a chance from {_LEAST_DELTA} to below 1"
            )


def derive(
    graph: LayerGraph, box: Mapping[str, Interval], noise: Noise, claim: Guarantee
) -> dict[str, Design]:
    """Each layer's design, for a box of input units."""
    with np.errstate(over="ignore", invalid="ignore"):  # bounds that overflow are refused below
        bounds = bound_sums(graph, box)
        sizes = {
            layer.name: float(abs(layer.activate(np.stack(bounds[layer.name]))).max())
            for layer in graph.layers
        }
    depths: dict[str, int] = {}
    for layer in graph.layers:
        below = max((depths[source] for source in layer.sources), default=0)
        depths[layer.name] = below + isinstance(layer, Units)
    duration = max(depths.values()) + 1 + PERIOD
    risk = claim.delta / (2 * sum(layer.shape.size for layer in graph.layers))

    allowed = dict.fromkeys(depths, np.inf)
    for port in graph.outputs:
        allowed[port.layer] = min(allowed[port.layer], claim.epsilon / _magnification(port))
    designs = {}
    for layer in reversed(graph.layers):
        # No allowance need exceed the values themselves, and a finite one keeps the gain above 0.
        allowance = min(allowed[layer.name], sizes[layer.name] or 1.0)
        share = allowance / (depths[layer.name] + 1)
        part = share / 4
        _check_rounding(layer, part / 2, 4 * duration * sizes[layer.name])
        left = allowance
        if isinstance(layer, Units):
            sums = bounds[layer.name].per_channel(layer.shape.channels)
            curve = Curve.following(layer.activation, sums, part)
            steepest = per_unit(curve.steepest, layer.shape.size).clip(_ROUNDING)
            reads = [(s, w.totals(abs(w.weights.astype(float)))) for s, w in layer.terms]
            terms = sum(w.totals(w.weights != 0) for _, w in layer.terms) + 8
            reach = sum(4 * sizes[s] * weight for s, weight in reads) + abs(layer.bias)
            _check_rounding(layer, part / 2, float((steepest * terms).max() * reach.max()))

            span = max(np.ptp(curve.values, axis=1).max(), part)
            band = noise.deciding_band(risk, duration, moment=part / span)
            gain = band * steepest.max() / part or 1.0
            designs[layer.name] = Design(curve, gain, np.zeros((2, layer.shape.channels), bool))
            magnifies = (steepest * sum(weight for _, weight in reads)).max()
            left = (allowance - share) / max(magnifies, _ROUNDING)
        for source in layer.sources:
            allowed[source] = min(allowed[source], left)
    return designs


def _magnification(port: OutputPort) -> float:
    """How many times the largest error of an output can exceed the largest of its units."""
    factor = max(float(abs(port.scale).max()), _ROUNDING)
    for head in takewhile(lambda head: not head.chooses, port.heads):
        if head.operator not in _HEAD_MAGNIFIES:
            raise AccuracyError(
                f'output "{port.name}" ends in {head.operator}, which can magnify an error without '
                "bound; name the tensor before it with output=, or leave out epsilon"
            )
        factor *= _HEAD_MAGNIFIES[head.operator]
    return factor


def _check_rounding(layer: Layer, allowed: float, size: float) -> None:
    if not _ROUNDING * size <= allowed:
        raise AccuracyError(
            f'floating point cannot carry the bound: layer "{layer.name}" may round by '
            f"{allowed:.1g}, but the worst case is {_ROUNDING * size:.1g}. Bounds loosen with "
            "depth, and fail at a jump in an activation. Raise epsilon, narrow input_range, or "
            "leave out epsilon for an error that is measured instead"
        )
