"""A program's counts and its placement on cores, against figures worked out another way."""

from dataclasses import replace

import numpy as np
import pytest
from loihi_oracle import Builder, lif, stream

from onespike.compiler.errors import ModelError
from onespike.compiler.ir.maps import Dense, Shape
from onespike.compiler.targets.hardware import Chip
from onespike.compiler.targets.loihi import cost
from onespike.compiler.targets.loihi.target import LOIHI
from onespike.compiler.targets.stats import Stats


def layer(inputs, outputs):
    """One dense layer with no zero weight, beside a clock of 8."""
    b = Builder(0, 8, Shape(1, 1, inputs))
    weights = Dense(np.full((inputs, outputs), 2, np.int16))
    b.add(Shape(1, 1, outputs), lif(outputs, period=8), (6, 9), [(b.top, weights, 0, 0)])
    return b.graph()


def branched():
    b = Builder(0, 8, Shape(6, 6, 2))
    shape = Shape(6, 6, 5)
    first = b.units(shape, (b.top, b.conv(b.top, shape, pads=(1, 1)), 0))
    b.pool(first)
    b.units(Shape(1, 1, 9), (first, b.sparse(first, 9), 0))
    return b


def test_a_dense_layer_by_hand():
    stats = Stats.of(layer(1000, 7000), LOIHI)
    assert (stats.neurons, stats.synapses, stats.latency) == (8008, 7_000_008, 9)
    assert stats.updates == 7008 * 8
    assert stats.chip.placements[1] == cost.Placement(
        "layer1", 140, 50, 50_000, 1000, 0, "synapses"
    )
    assert (stats.chip.cores, stats.chip.chips) == (141, 2)
    assert stats.chip.joules == pytest.approx(7_000_008 * 23.6e-12 + 7008 * 8 * 81e-12)
    assert stats.chip.seconds == pytest.approx(50_000 * 3.5e-9 + 8 * (50 * 8.4e-9 + 465e-9))


def test_counts_are_those_of_a_period_in_a_simulated_stream():
    b = branched()
    graph, stats = b.graph(), Stats.of(b.graph(), LOIHI)
    given = {"x": b.given(1)["x"].repeat(6, 0)}
    spikes = {name: raster[25:33].sum(0) for name, raster in stream(graph, given)[0].items()}
    assert stats.spikes == sum(each.sum() for each in spikes.values())
    arrivals = (spikes[p.source][p.synapses.unrolled().sources] for p in graph.projections)
    assert stats.synops == sum(each.sum() for each in arrivals)


@pytest.mark.parametrize(
    ("limit", "held"), [("neurons", 7), ("synapses", 300), ("axons_in", 50), ("axons_out", 12)]
)
def test_no_core_holds_more_than_it_can(limit, held):
    graph = replace(branched().graph(), hardware=Chip(**{limit: held}))
    placed = {placement.population: placement for placement in cost.place(graph)}
    synapses = [
        (p.source, source, p.target, target // placed[p.target].neurons)
        for p in graph.projections
        for each in [p.synapses.unrolled()]
        for source, target in zip(each.sources, each.targets, strict=True)
    ]
    for name in "layer1", "layer2", "layer3":
        placement = placed[name]
        assert getattr(placement, limit) <= held
        assert placement.cores == -(-graph[name].size // placement.neurons)
        axons = set(synapses)
        assert placement.synapses == np.bincount([s[3] for s in synapses if s[2] == name]).max()
        assert placement.axons_in >= np.bincount([a[3] for a in axons if a[2] == name]).max()
        leaving = [a[1] // placement.neurons for a in axons if a[0] == name]
        assert placement.axons_out >= np.bincount(leaving, minlength=1).max()
    assert placed["layer1"].limit == limit


def test_what_cannot_fit_is_reported_with_its_layer_and_limit(recwarn):
    cost.check_fit(layer(12_288, 10))
    assert not recwarn
    with pytest.warns(UserWarning, match=r'"layer1" does not fit.* 20,000 input axons.* 16,000'):
        cost.check_fit(layer(20_000, 2))
    with pytest.raises(ModelError, match=r'"layer1" does not fit.* 50,001 synapses.* 50,000'):
        cost.check_fit(layer(50_001, 2))
