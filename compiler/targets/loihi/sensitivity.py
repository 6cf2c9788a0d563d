"""Where a program's error will come from: each layer's levels, and each layer's weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from onespike.compiler.analysis.ranges import Profile
from onespike.compiler.ir.layers import Layer, LayerGraph, Override, State, Units, Values
from onespike.compiler.ir.maps import Array, per_unit
from onespike.compiler.targets.hardware import Chip
from onespike.compiler.targets.loihi.code import Grid, GridCode
from onespike.compiler.targets.loihi.lowering import choose_code
from onespike.compiler.targets.loihi.weights import largest_weights

Measure = Callable[[Values, Values], Array]  # squared errors by sample and part, of two scores

_PROBES = 32  # layers are disturbed in at most so many groups, so that time stays linear in depth
_WORK = 2e9  # multiply-adds of one pass over the samples
_FAINT = 0.25  # disturbances are scaled down by this, so that their effect is linear
_UNSEEN = 1e-14  # stands for an effect too small to show
_LEFT = 0.3  # the share of the weights' rounding error that error feedback leaves


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """Squared errors at the outputs, `(layers, parts)`, for layers of one copy on `grid`.

    `floor` is the share of a layer's `weights` error that the 16-bit accumulator leaves, however
    many digits and copies carry the weights.
    """

    grid: Grid
    levels: Array
    weights: Array
    floor: Array


def probe(
    chip: Chip,
    graph: LayerGraph,
    profiles: Mapping[str, Profile],
    samples: Values,
    grid: Grid,
    measure: Measure,
) -> Sensitivity:
    """Add noise of the size of each rounding to the float network, and watch the outputs."""
    rng = np.random.default_rng(0)
    work = graph.multiply_adds + 20 * sum(layer.shape.size for layer in graph.layers)
    frames = graph.inputs[0].frames
    rows = frames * int(np.clip(_WORK / work / frames, 16, 512))
    samples = {name: x[:rows] for name, x in samples.items()}
    codes: dict[str, GridCode] = {}
    variances: dict[str, Array] = {}
    weight_noise: dict[str, Array] = {}
    floors: dict[str, float] = {}
    for layer, _, values in graph.walk(samples):
        coded = layer.feedback if isinstance(layer, State) else layer.name
        known = coded in profiles
        code = choose_code(profiles[coded], grid, 1, 0) if known else codes[layer.sources[0]]
        codes[layer.name], variances[layer.name] = code, code.fractions(values).var(0)
        if isinstance(layer, Units):
            weight_noise[layer.name], floors[layer.name] = _weight_noise(
                chip, layer, codes, variances
            )

    def round_levels(layer: Layer, sums: Array) -> Array:
        values = layer.activate(sums)
        code = codes[layer.name]
        fractions = code.fractions(values)
        steps = grid.step(fractions) * ((fractions > 0) & (fractions < 1))
        steps *= per_unit(_FAINT * (code.high - code.low), layer.shape.size)
        return np.asarray(values + steps * (rng.random(values.shape, np.float32) - 0.5), np.float32)

    def round_weights(layer: Layer, sums: Array) -> Array:
        noise = _FAINT * weight_noise[layer.name] * rng.standard_normal(sums.shape, np.float32)
        return layer.activate((sums + noise).astype(np.float32))

    want = graph.scores(samples)
    places = {layer.name: place for place, layer in enumerate(graph.layers)}

    def effects(names: list[str], disturb: Override) -> Array:
        found = np.zeros((len(places), measure(want, want).shape[1]))
        groups = min(len(names), _PROBES)
        for group in (
            names[i * len(names) // groups : (i + 1) * len(names) // groups] for i in range(groups)
        ):
            got = graph.scores(samples, dict.fromkeys(group, disturb))
            found[[places[name] for name in group]] = measure(got, want).mean(0) / len(group)
        # A threshold gate may hide every disturbance by chance. Then any layer may be the cause.
        found[np.ix_([places[name] for name in names], ~found.any(0))] = _UNSEEN
        return found / _FAINT**2

    floor = np.array([floors.get(name, 1.0) for name in places])
    return Sensitivity(
        grid, effects(list(profiles), round_levels), effects(list(floors), round_weights), floor
    )


def _weight_noise(
    chip: Chip, layer: Units, codes: Mapping[str, GridCode], variances: Values
) -> tuple[Array, float]:
    """The deviation that 8-bit weights give each unit's sum, and the share that must remain."""
    channels, size = layer.shape.channels, layer.shape.size
    maps = [
        weights.with_weights(
            abs(weights.weights) * weights.source_of_weights(codes[source].high - codes[source].low)
        )
        for source, weights in layer.terms
    ]
    finest = np.sum([weights.totals() for weights in maps], axis=0) / (1.5 * chip.accumulator)
    variance, least = np.zeros(size), np.zeros(size)
    for source, weights in zip(layer.sources, maps, strict=True):
        step = np.maximum(per_unit(largest_weights(weights, channels), size) / chip.digit, finest)
        moving = weights.with_weights(weights.weights > 0).apply(variances[source][None])[0]
        variance += _LEFT * moving * step**2 / 12
        least += _LEFT * moving * finest**2 / 12
    return np.sqrt(variance), float(np.mean((least + 1e-300) / (variance + 1e-300)))
