"""The layer graph: the network as sums, activations and maxima, in real numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onespike.compiler.activations import Activation
from onespike.compiler.errors import GraphError
from onespike.compiler.maps import Array, Conv, LinearMap, Shape
from onespike.compiler.ports import InputPort, OutputPort

Values = Mapping[str, Array]  # by layer, `(samples, units)`


class Term(NamedTuple):
    source: str
    map: LinearMap


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    shape: Shape
    terms: tuple[Term, ...]

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(term.source for term in self.terms)

    def activate(self, z: Array) -> Array:
        """The layer's values, given its sums."""
        return z


Override = Callable[[Layer, Array], Array]


@dataclass(frozen=True, eq=False)
class Input(Layer):
    """Units whose values are given. It has no terms."""


@dataclass(frozen=True, eq=False)
class Units(Layer):
    """`activation(Σ map(source) + bias)`, with one bias for each unit and at least one term."""

    bias: Array
    activation: Activation

    def sums(self, values: Values) -> Array:
        z = self.bias.astype(values[self.sources[0]].dtype)
        for term in self.terms:
            z = z + term.map.apply(values[term.source])
        return z

    def activate(self, z: Array) -> Array:
        return self.activation(z.reshape(-1, self.shape.channels)).reshape(z.shape)


@dataclass(frozen=True, eq=False)
class Max(Layer):
    """The largest value in each window. Its one term is a `Conv` of ones, a group per channel."""

    @property
    def windows(self) -> Conv:
        windows = self.terms[0].map
        if not isinstance(windows, Conv):
            raise GraphError(f'layer "{self.name}": the windows of a max must be a Conv')
        return windows

    def pool(self, x: Array) -> Array:
        images = x.reshape(len(x), -1, self.shape.channels)
        taps = self.windows.taps()
        taps = np.where(taps < 0, taps.max(1, keepdims=True), taps)  # an absent tap repeats one
        largest = images.take(taps[:, 0], axis=1)
        for tap in taps.T[1:]:
            np.maximum(largest, images.take(tap, axis=1), out=largest)
        return largest.reshape(len(x), -1)


@dataclass(frozen=True, eq=False)
class LayerGraph:
    """Layers, each after its sources, and the ports through which the model's tensors pass."""

    layers: tuple[Layer, ...]
    inputs: tuple[InputPort, ...]
    outputs: tuple[OutputPort, ...]

    def __post_init__(self) -> None:
        shapes: dict[str, Shape] = {}
        for layer in self.layers:
            if layer.name in shapes:
                raise GraphError(f'two layers are named "{layer.name}"')
            for source, weights in layer.terms:
                if source not in shapes:
                    raise GraphError(f'layer "{layer.name}" comes before its source "{source}"')
                fits = weights.size == (shapes[source].size, layer.shape.size)
                if isinstance(weights, Conv):
                    fits = (weights.source, weights.target) == (shapes[source], layer.shape)
                if not fits:
                    raise GraphError(f'the map from "{source}" to "{layer.name}" fits neither')
            shapes[layer.name] = layer.shape

    def __getitem__(self, name: str) -> Layer:
        return next(layer for layer in self.layers if layer.name == name)

    def readers(self, name: str) -> list[Layer]:
        return [layer for layer in self.layers if name in layer.sources]

    def spent(self) -> dict[str, list[str]]:
        """For each layer, the layers whose values nothing needs once it is computed."""
        last = {source: layer.name for layer in self.layers for source in layer.sources}
        for port in self.outputs:
            last.pop(port.layer, None)
        spent: dict[str, list[str]] = {layer.name: [] for layer in self.layers}
        for source, reader in last.items():
            spent[reader].append(source)
        return spent

    def walk(
        self, inputs: Values, instead: Mapping[str, Override] | None = None
    ) -> Iterator[tuple[Layer, Array, Array]]:
        """Each layer in turn, with its sums and its values, for the input layers' values.

        The layers named in `instead` get their values from their sums by those functions.
        """
        values, spent = dict(inputs), self.spent()
        for layer in self.layers:
            if isinstance(layer, Units):
                z = layer.sums(values)
            elif isinstance(layer, Max):
                z = layer.pool(values[layer.sources[0]])
            else:
                z = values[layer.name]
            if instead and layer.name in instead:
                values[layer.name] = instead[layer.name](layer, z)
            else:
                values[layer.name] = layer.activate(z)
            yield layer, z, values[layer.name]
            for name in spent[layer.name]:
                del values[name]

    def scores(self, inputs: Values, instead: Mapping[str, Override] | None = None) -> Values:
        """Each output's scores, with arguments as for `walk`."""
        return {
            port.name: port.scores(values)
            for layer, _, values in self.walk(inputs, instead)
            for port in self.outputs
            if port.layer == layer.name
        }

    @cached_property
    def multiply_adds(self) -> int:
        return sum(term.map.synapses for layer in self.layers for term in layer.terms)
