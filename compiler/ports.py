"""Ports: how a model's input and output tensors lie on the units of layers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from onespike.compiler.maps import Array


@dataclass(frozen=True, eq=False)
class InputPort:
    """The model's input `name`. Unit `i` of the layer of that name is a sample's `order[i]`."""

    name: str
    shape: tuple[int, ...]  # of one sample
    order: Array

    def units(self, x: Array) -> Array:
        """The layer's values for samples of `(samples, *shape)`."""
        return x.reshape(len(x), -1).take(self.order, axis=1)


@dataclass(frozen=True, eq=False)
class OutputPort:
    """The model's output `name`, read from the units of `layer`.

    Element `i` of a sample is `scale[i] * unit[order[i]] + offset[i]`, and `heads` name what the
    host then computes (Softmax, say).
    """

    name: str
    shape: tuple[int, ...]  # of one sample, before the heads
    layer: str
    order: Array
    scale: Array
    offset: Array
    heads: tuple[str, ...] = ()

    def scores(self, units: Array) -> Array:
        """The float rows on which error is measured: the output, short of any choice of label."""
        return np.asarray(units.take(self.order, axis=1) * self.scale + self.offset)

    def tensor(self, units: Array) -> Array:
        """The output as the model gives it, `(samples, ...)`."""
        return self.scores(units).reshape(len(units), *self.shape).astype(np.float32)
