"""Products as ordinary units: `ab = ((a + b)² - (a - b)²) / 4`.

A square is two units, its halves on either side of zero, so a multiplication is four. The factors
are first centred and scaled to equal spreads, which keeps the squares small and so their levels
fine. What centring leaves over is linear in the factors, and goes straight to the readers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onespike.compiler.frontend import limits
from onespike.compiler.frontend.algebra import cost, diagonal
from onespike.compiler.frontend.expressions import Affine
from onespike.compiler.frontend.network import Network
from onespike.compiler.ir.activations import IDENTITY, Activation
from onespike.compiler.ir.layers import Factor, LayerGraph, Product, Term, Units, Values
from onespike.compiler.ir.maps import Array, Conv, LinearMap, Shape, per_unit

HALF_SQUARE = Activation("half square", lambda z: np.square(np.maximum(z, 0)))

# The four units are the halves of (a + b)² and of (a - b)².
_SIGNS = np.array([[1.0, -1, 1, -1], [1, -1, -1, 1]])
_QUARTERS = np.array([1, 1, -1, -1]) / 4
_STEADIEST = 0.01  # of the layer's typical spread: a channel that varies less may yet move
# A product gets a layer of its own if its readers would otherwise gain this many synapses for each
# of its units. At period 128, a neuron's updates take the energy of about 440.
_FOLDED = 400


class Moments(NamedTuple):
    """A factor's mean and standard deviation, in each channel of the multiplications."""

    centre: Array
    spread: Array


def expand_products(graph: LayerGraph, data: Values) -> LayerGraph:
    """The same function without `Product` layers. `data` holds typical values of the inputs."""
    if not any(isinstance(layer, Product) for layer in graph.layers):
        return graph
    units = sum(layer.breadth for layer in graph.layers)
    if units > limits.UNITS.most:
        raise limits.Exceeded(
            f"with four units for each multiplication, the model has {units:,} units, and the "
            f"limit is {limits.UNITS.most:,}; use a smaller model or shorter sequences, or keep a "
            "part of it with --output"
        )
    moments = dict(_measured(graph, data))
    network = Network({}, reserved=(layer.name for layer in graph.layers))
    folded: dict[str, Affine] = {}

    def rewritten(terms: Sequence[Term], bias: Array, shape: Shape) -> Affine:
        """A weighted sum that reads the products so far from their squares."""
        plain = tuple(term for term in terms if term.source not in folded)
        parts = [network.mapped(folded[s], weights, shape) for s, weights in terms if s in folded]
        return network.summed([Affine(network.label, shape, plain, bias), *parts])

    for layer in graph.layers:
        network.label = layer.name
        if isinstance(layer, Product):
            sums = [rewritten(layer.terms[f.terms], f.bias, f.shape) for f in layer.factors]
            value = _expanded(network, layer, sums, moments[layer.name])
            if _folds(graph, layer, value):
                folded[layer.name] = value
            else:
                network.add(Units(layer.name, layer.shape, value.terms, value.bias, IDENTITY))
        elif isinstance(layer, Units) and not folded.keys().isdisjoint(layer.sources):
            z = rewritten(layer.terms, layer.bias, layer.shape)
            network.add(replace(layer, terms=z.terms, bias=z.bias))
        else:
            network.add(layer)
    return replace(graph, layers=tuple(network.layers.values()))


def _measured(graph: LayerGraph, data: Values) -> Iterator[tuple[str, list[Moments]]]:
    values: dict[str, Array] = {}
    for layer, _, y in graph.walk(data):
        values[layer.name] = y
        if isinstance(layer, Product):
            both = zip(layer.factors, layer.factor_values(values), strict=True)
            yield layer.name, [_moments(x, _cells(layer, factor)) for factor, x in both]
        for name in graph.spent[layer.name]:
            del values[name]


def _cells(layer: Product, factor: Factor) -> Array:
    """The factor's unit in each multiplication, `(positions, channels)`."""
    return np.broadcast_to(factor.cells, layer.pairs).reshape(layer.shape.positions, -1)


def _moments(x: Array, cells: Array) -> Moments:
    means, variances = x.mean(0, dtype=float)[cells], x.var(0, dtype=float)[cells]
    spread = np.sqrt(variances.mean(0) + means.var(0))
    typical = np.sqrt(np.mean(spread**2)) or abs(means).max() or 1.0
    return Moments(means.mean(0), spread.clip(_STEADIEST * typical))


def _expanded(
    network: Network, layer: Product, sums: Sequence[Affine], moments: Sequence[Moments]
) -> Affine:
    """Adds the layer of squares, and gives the product as a weighted sum."""
    depth = layer.pairs[-1]
    shape = layer.shape.repeated(depth)
    a, b = factors = [
        network.selected(x, _cells(layer, factor), shape)
        for x, factor in zip(sums, layer.factors, strict=True)
    ]
    (centre_a, spread_a), (centre_b, spread_b) = moments
    if _shared(a) and not _shared(b):  # reading b would cost the readers their shared kernels
        centre_a = np.zeros_like(centre_a)

    parts = []
    for x, centre, spread, signs in zip(
        factors, (centre_a, centre_b), (spread_a, spread_b), _SIGNS, strict=True
    ):
        x = replace(x, bias=x.bias - per_unit(centre, shape.size))
        copies = diagonal(np.array(1.0), shape).repeated(1, 4)
        gains = copies.target_of_weights(np.outer(1 / spread, signs).ravel())
        parts.append(
            network.mapped(x, copies.with_weights(copies.weights * gains), shape.repeated(4))
        )
    z, name = network.summed(parts), network.free_name(f"{layer.name}.squares")
    squares = network.add(Units(name, z.shape, z.terms, z.bias, HALF_SQUARE))

    quarters = np.outer(spread_a * spread_b, _QUARTERS).ravel()
    reads = [(squares, quarters), (a, centre_b), (b, centre_a)]
    value = network.summed(
        [network.mapped(x, _summing(g, layer.shape), layer.shape) for x, g in reads if g.any()]
    )
    constant = (centre_a * centre_b).reshape(-1, depth).sum(1)
    return replace(value, bias=value.bias - per_unit(constant, layer.shape.size))


def _shared(x: Affine) -> bool:
    return all(isinstance(term.map, Conv) for term in x.terms)


def _summing(gains: Array, shape: Shape) -> LinearMap:
    """The map that sums runs of adjacent channels, each times its gain, into those of `shape`."""
    ones = diagonal(np.array(1.0), shape).repeated(len(gains) // shape.channels, 1)
    return ones.with_weights(ones.weights * ones.source_of_weights(gains))


def _folds(graph: LayerGraph, layer: Product, value: Affine) -> bool:
    """Whether the product's readers should take its terms, in place of a layer that sums them."""
    readers = graph.readers(layer.name)
    if any(port.layer == layer.name for port in graph.outputs):
        return False
    if not all(isinstance(reader, Units | Product) for reader in readers):
        return False
    synapses = sum(
        cost(weights) * reader.breadth / target.size
        for reader in readers
        for (source, weights), target in zip(reader.terms, reader.targets, strict=True)
        if source == layer.name
    )
    fan_in = sum(cost(term.map) for term in value.terms) / layer.shape.size
    return (synapses - layer.shape.size) * (fan_in - 1) <= _FOLDED * layer.shape.size
