"""Whether the parts of a loaded program fit together, as the compiler's always do.

The simulators' compiled loops check no index, so all sizes, indices and types are checked here.
Whether the neurons then fire once, and in the chip's formats, is the simulators' to find.
"""

from __future__ import annotations

import math

import numpy as np

from onespike.compiler.circuit import Circuit, Code
from onespike.compiler.ideal.model import Formal, Pacemaker, Piecewise
from onespike.compiler.ideal.target import TimeCode
from onespike.compiler.loihi.chip import LAST_STEP, LOIHI, Lif, Pulse
from onespike.compiler.loihi.code import GridCode
from onespike.compiler.maps import Array, Conv, LinearMap, Sparse
from onespike.compiler.spiking import CLOCK, Given, Population, Projection, SpikingGraph
from onespike.runtime.program import Program

MOST_POPULATIONS = 20_000
MOST_NEURONS = 200_000_000
_MOST_TAPS = 1 << 28  # of one convolution, over all its positions
_MOST_BATCH = 1 << 27  # elements that the source model takes at a time


def check_program(program: Program) -> None:
    """Raises ValueError, naming the first part that is wrong."""
    circuit, graph = program.circuit, program.circuit.graph
    _require(circuit.codes and circuit.inputs and circuit.outputs, "the list of layers or ports")
    if len(graph.populations) > MOST_POPULATIONS or graph.neurons > MOST_NEURONS:
        raise ValueError(f"past {MOST_POPULATIONS:,} populations or {MOST_NEURONS:,} neurons")
    _require(len(graph.projections) <= 10 * MOST_POPULATIONS, "the number of projections")
    stepped = program.target == "loihi"
    periods = range(4, LOIHI.period + 1)
    _require(graph.period in periods if stepped else 0 < graph.period <= LAST_STEP, "the period")
    for population in graph.populations:
        _require(_sound_population(population, graph, stepped), f'population "{population.name}"')
    for projection in graph.projections:
        _require(_sound_projection(projection, graph, stepped), str(projection))
    for name, code in circuit.codes.items():
        _require(name in graph.columns and _sound_code(code, graph, name, stepped), f'"{name}"')
    _check_inputs(program)
    _check_outputs(program)


def _require(sound: object, part: str) -> None:
    if not sound:
        raise ValueError(f"{part} does not fit the rest")


def _holds(array: Array, dtype: str, *shape: int) -> bool:
    """Whether `array` has this shape, and this type or a kind of type: "float64", or "int"."""
    return array.shape == shape and array.dtype.name.startswith(dtype)


def _indexes(array: Array, length: int, size: int) -> bool:
    return _holds(array, "int", length) and bool(((array >= 0) & (array < size)).all())


def _sound_population(population: Population, graph: SpikingGraph, stepped: bool) -> bool:
    neuron, size, window = population.neuron, population.size, population.window
    if min(population.shape) < 1 or not (window and 0 <= window.first <= window.last <= LAST_STEP):
        return False
    if isinstance(neuron, Lif):
        arrays = neuron.bias_mantissa, neuron.bias_exponent, neuron.v
        clocked = size == graph.period or population.name != CLOCK
        return stepped and clocked and all(_holds(array, "int", size) for array in arrays)
    if isinstance(neuron, Formal):
        return not stepped and _holds(neuron.threshold, "float64", size) and not neuron.recovery
    if isinstance(neuron, Pacemaker):
        return not stepped and _holds(neuron.times, "float64", size)
    return population.name != CLOCK


def _sound_projection(projection: Projection, graph: SpikingGraph, stepped: bool) -> bool:
    response, target = projection.response, graph[projection.target]
    if isinstance(response, Piecewise):
        knots = response.times, response.values
        if stepped or not all(_holds(a, "float64", *a.shape) for a in knots):
            return False
    elif not (stepped and isinstance(response, Pulse)):
        return False
    forward = graph.columns[projection.source].start < graph.columns[projection.target].start
    return (
        (forward or projection.source == projection.target == CLOCK)
        and isinstance(target.neuron, Lif | Formal)
        and projection.delay <= LAST_STEP
        and _sound_map(projection.synapses, "int" if stepped else "float64")
    )


def _sound_map(synapses: LinearMap, dtype: str) -> bool:
    weights, (inputs, outputs) = synapses.weights, synapses.size
    if isinstance(synapses, Sparse):
        return (
            _holds(weights, dtype, weights.size)
            and _indexes(synapses.sources, weights.size, inputs)
            and _indexes(synapses.targets, weights.size, outputs)
        )
    if not isinstance(synapses, Conv):
        return _holds(weights, dtype, inputs, outputs)
    kernel, channels, groups = weights.shape[:2], synapses.target.channels, synapses.groups
    steps = (*synapses.strides, *synapses.dilations, *synapses.spread, groups)
    return (
        min(steps) >= 1
        and max(*steps, *map(abs, synapses.pads)) <= MOST_NEURONS
        and channels % groups == synapses.source.channels % groups == 0
        and _holds(weights, dtype, *kernel, synapses.source.channels // groups, channels)
        and 0 < math.prod(kernel) * synapses.target.positions <= _MOST_TAPS
    )


def _sound_code(code: Code, graph: SpikingGraph, name: str, stepped: bool) -> bool:
    channels, copies = code.low.size, 1
    if isinstance(code, GridCode):
        copies, grid = code.copies, code.grid
        levels = grid.period == graph.period and code.window.last - code.window.first == grid.top
        if not (levels and 0 < grid.leak < LOIHI.decay_one):
            return False
    return (
        isinstance(code, GridCode if stepped else TimeCode)
        and code.window == graph[name].window
        and channels * copies == graph[name].shape.channels
        and all(_holds(end, "float", channels) for end in (code.low, code.high))
        and _holds(code.open_ends, "bool", 2, channels)
    )


def _units(circuit: Circuit, layer: str) -> int:
    _require(layer in circuit.codes, f'the port on "{layer}"')
    return circuit.units(layer)


def _check_inputs(program: Program) -> None:
    circuit, source = program.circuit, program.source
    given = [p.name for p in circuit.graph.populations if isinstance(p.neuron, Given)]
    _require(sorted(given) == sorted(port.layer for port in circuit.inputs), "the list of inputs")
    for port in circuit.inputs:
        units = _units(circuit, port.layer)
        sound = math.prod(port.shape) == units and min(port.shape, default=1) > 0
        sound = sound and _indexes(port.order, units, units) and len(port.features) in (0, units)
        _require(sound and 0 <= source.batch * units <= _MOST_BATCH, f'input "{port.name}"')
    feeds = sorted((feed.name, feed.shape) for feed in source.inputs)
    sound = feeds == sorted((port.name, port.shape) for port in circuit.inputs)
    numeric = all(np.dtype(feed.dtype).kind in "biuf" for feed in source.inputs)
    _require(sound and numeric, "the source model's list of inputs")
    _require(program.usual.means.keys() == dict(feeds).keys(), "what is usual for the inputs")


def _check_outputs(program: Program) -> None:
    circuit, accuracy, source = program.circuit, program.accuracy, program.source
    names = sorted(port.name for port in circuit.outputs)
    sound = names == sorted(accuracy.spreads) == sorted(source.outputs)
    _require(sound and len(source.scored) == len(names), "the list of outputs")
    for port in circuit.outputs:
        units, elements = _units(circuit, port.layer), port.order.size
        sound = _indexes(port.order, elements, units)
        sound = sound and all(_holds(a, "float", elements) for a in (port.scale, port.offset))
        _require(sound, f'output "{port.name}"')
        with np.errstate(all="ignore"):  # the heads are tried, as numpy checks their indices
            port.tensor(np.zeros((1, units)))
            scores = port.scores(np.zeros((1, units))).size
        spread = accuracy.spreads[port.name]
        sound = spread.size in (1, scores) and _holds(spread, "float", spread.size)
        _require(scores and sound and spread.min() > 0, f'the spread of "{port.name}"')
    sound = min(accuracy.mark, accuracy.variation, accuracy.peak) > 0 and accuracy.samples >= 0
    _require(sound and len(accuracy.errors) in (0, len(accuracy.parts)), "the measured accuracy")
