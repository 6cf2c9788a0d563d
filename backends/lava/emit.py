"""From a spiking graph to a bundle: the files from which Lava alone can run it."""

from __future__ import annotations

import io
import json
from collections.abc import Collection, Mapping
from importlib import resources
from typing import Any

import numpy as np

from onespike.backends.digests import graph_digest, inputs_digest
from onespike.backends.lava import bundle
from onespike.compiler.errors import BackendError
from onespike.compiler.ir.maps import Array, Conv, Dense, LinearMap, Sparse
from onespike.compiler.ir.spiking import Given, Population, Projection, SpikingGraph
from onespike.compiler.targets.loihi.kernels import UNROLL_LIMIT
from onespike.compiler.targets.loihi.lif import Lif, Pulse, frame

MANIFEST, FORMAT = "network.json", "onespike bundle"
MAX_SYNAPSES = 1 << 28  # written out in a whole network; Lava holds about 30 bytes for each

_SCRIPTS = ("run.py", "network.py", "stream.py", "watch.py")


def emit(
    graph: SpikingGraph, given: Mapping[str, Array], record: Collection[str] | None = None
) -> dict[str, bytes]:
    """The bundle's files by name. `record` names the populations to record; by default, all."""
    network, arrays = describe(graph)
    for population in network["populations"]:
        population["recorded"] = record is None or population["name"] in record
    names = [population.name for population in graph.populations]
    inputs = {str(names.index(name)): times for name, times in given.items()}
    files = {
        MANIFEST: json.dumps(
            {"format": FORMAT, "digest": graph_digest(graph), **network}, indent=1
        ).encode(),
        "network.npz": _archive(arrays),
        "inputs.npz": _archive({"digest": inputs_digest(given), **inputs}),
    }
    for script in _SCRIPTS:
        code = resources.files(bundle).joinpath(script).read_bytes()
        files[script] = code.replace(f"from {bundle.__name__}.".encode(), b"from ")
    return files


def check_target(graph: SpikingGraph) -> None:
    if not all(isinstance(p.neuron, Lif | Given) for p in graph.populations):
        raise BackendError("Lava has only the chip's neurons; compile for the target loihi")


def _archive(arrays: Mapping[str, Any]) -> bytes:
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def describe(graph: SpikingGraph) -> tuple[dict[str, Any], dict[str, Array]]:
    """The graph as `bundle.network.Network` takes it. Names are data: all else goes by index."""
    check_target(graph)
    index = {population.name: k for k, population in enumerate(graph.populations)}
    populations = [_population(population) for population in graph.populations]
    arrays = {}
    for k, population in enumerate(graph.populations):
        if isinstance(neuron := population.neuron, Lif):
            arrays[f"population{k}.bias_mant"] = neuron.bias_mantissa
            arrays[f"population{k}.bias_exp"] = neuron.bias_exponent
            arrays[f"population{k}.v"] = neuron.v
    projections: list[dict[str, Any]] = []
    unrolled = 0
    for projection in _connections(graph):
        assert isinstance(projection.response, Pulse)
        synapses = projection.synapses.synapses
        conv = _stock_conv(graph, projection) if synapses > UNROLL_LIMIT else None
        if conv:
            for name in (projection.source, projection.target):
                populations[index[name]]["shape"] = [int(n) for n in graph[name].shape]
        else:
            unrolled += synapses
        for key, values in _weights(projection.synapses).items():
            arrays[f"projection{len(projections)}.{key}"] = values
        projections.append(
            {
                "source": index[projection.source],
                "target": index[projection.target],
                "exponent": int(projection.response.exponent),
                "delay": int(projection.delay),
                "conv": conv,
            }
        )
    if unrolled > MAX_SYNAPSES:
        raise BackendError(
            f"Lava would have to hold {unrolled:,} synapses, past the limit of {MAX_SYNAPSES:,}; "
            "use the CPU backend, or keep a part of the model with --output"
        )
    network = {"period": int(graph.period), "synapses": unrolled}
    return {**network, "populations": populations, "projections": projections}, arrays


def _connections(graph: SpikingGraph) -> list[Projection]:
    """The projections as Lava needs them: none without a weight, and all neurons in one piece.

    An empty one costs a process and has crashed Intel's compiler. Lava runs only what is connected,
    so a part with no path to the clock, such as a lone max pool, gets two synapses that cancel.
    """
    projections = [p for p in graph.projections if p.synapses.weights.any()]
    piece = {population.name: {population.name} for population in graph.populations}

    def unite(source: str, target: str) -> None:
        united = piece[source] | piece[target]
        piece.update(dict.fromkeys(united, united))

    for projection in projections:
        unite(projection.source, projection.target)
    first, *others = (p for p in graph.populations if isinstance(p.neuron, Lif))
    for other in others:
        if other.name not in piece[first.name]:
            unite(first.name, other.name)
            for weight in np.array([[2], [-2]], np.int16):
                link = Sparse(weight, np.array([0]), np.array([0]), first.size, other.size)
                projections.append(Projection(first.name, other.name, link, Pulse()))
    return projections


def _population(population: Population) -> dict[str, Any]:
    neuron, parameters = population.neuron, None
    if isinstance(neuron, Lif):
        resets = ("reset_interval", "reset_offset") if neuron.reset_interval else ()
        parameters = {key: int(getattr(neuron, key)) for key in ("du", "dv", "vth", *resets)}
    return {
        "name": population.name,
        "size": int(population.size),
        "shape": [int(population.size)],
        "frame": frame(population),
        "neuron": parameters,
    }


def _weights(synapses: LinearMap) -> dict[str, Array]:
    """A convolution travels as its kernel, `(rows, columns, outputs, inputs)`, and its taps."""
    if isinstance(synapses, Dense):
        return {"matrix": synapses.weights.T}
    if isinstance(synapses, Conv):
        outputs, inputs = synapses.target.channels, synapses.source.channels
        kernel = np.zeros((*synapses.weights.shape[:2], outputs, inputs), np.int16)
        reads = synapses.source_of_weights(np.arange(inputs))
        kernel[:, :, np.arange(outputs), reads] = synapses.weights
        return {"kernel": kernel, "taps": synapses.taps()}
    each = synapses.unrolled()
    return {"weights": each.weights, "sources": each.sources, "targets": each.targets}


def _stock_conv(graph: SpikingGraph, projection: Projection) -> dict[str, int] | None:
    """The options of Lava's `Conv`, if it is exact here and has been seen on a chip in this shape.

    Its CPU model ignores the exponent. It has no delay, and pads both ends alike. From the host it
    would need an adapter of its own, whose latency the probe does not measure.
    """
    conv = projection.synapses
    if not isinstance(conv, Conv) or isinstance(graph[projection.source].neuron, Given):
        return None
    assert isinstance(projection.response, Pulse)
    kernel, stride, pad = conv.weights.shape[0], conv.strides[0], conv.pads[0]
    positions = tuple((n + 2 * pad - kernel) // stride + 1 for n in conv.source[:2])
    usable = (
        (projection.response.exponent, projection.delay, conv.groups) == (0, 0, 1)
        and tuple(conv.dilations) == tuple(conv.spread) == (1, 1)
        and conv.weights.shape[:2] in ((1, 1), (3, 3))
        and tuple(conv.strides) in ((1, 1), (2, 2))
        and tuple(conv.pads) in ((0, 0), (1, 1))
        and conv.target[:2] == positions
    )
    return {"stride": int(stride), "padding": int(pad)} if usable else None
