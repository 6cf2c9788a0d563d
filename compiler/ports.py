"""Ports: how a model's input and output tensors lie on the units of layers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onespike.compiler.maps import Array
from onespike.compiler.spiking import CLOCK


def _softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(1, keepdims=True))
    return np.asarray(powers / powers.sum(1, keepdims=True))


def _log_softmax(x: Array) -> Array:
    x = x - x.max(1, keepdims=True)
    return np.asarray(x - np.log(np.exp(x).sum(1, keepdims=True)))


def _over(x: Array, norm: Array) -> Array:
    return np.asarray(x / np.where(norm == 0, 1, norm)[:, None])


# Each works along the middle one of three axes.
_ALONG: dict[str, Callable[[Array], Array]] = {
    "Softmax": _softmax,
    "LogSoftmax": _log_softmax,
    "L1 norm": lambda x: _over(x, abs(x).sum(1)),
    "L2 norm": lambda x: _over(x, np.linalg.norm(x, axis=1)),
    "MAX norm": lambda x: _over(x, x.max(1)),
    "Exp": np.exp,
    "Log": lambda x: np.log(np.maximum(x, np.finfo(x.dtype).tiny)),
    "ZipMap": lambda x: x,
}


@dataclass(frozen=True, eq=False)
class Head:
    """A step that the host computes after decoding, on groups of `width` elements `stride` apart.

    "ArgMax" and "ArgMin" give the chosen element's label from `table`. With a `table` that runs
    from the last element to the first, `stride` is negative and ties go to the last. "Gather"
    gives the elements that `table` numbers.
    """

    operator: str
    width: int = 1
    stride: int = 1
    table: Array | None = None

    @property
    def chooses(self) -> bool:
        return self.operator in ("ArgMax", "ArgMin")

    def __call__(self, rows: Array) -> Array:
        if self.operator == "Gather":
            return np.asarray(rows[:, self.table])
        groups = rows.reshape(-1, self.width, abs(self.stride))
        if self.table is None:
            groups = _ALONG[self.operator](groups)
        else:
            groups = groups[:, :: np.sign(self.stride)]
            groups = self.table[groups.argmax(1) if self.operator == "ArgMax" else groups.argmin(1)]
        return groups.reshape(len(rows), rows.shape[1] // (self.width if self.chooses else 1))


def input_layer(name: str) -> str:
    """The name of an input's layer: the input's own, unless that is the clock's."""
    return "clock input" if name == CLOCK else name


@dataclass(frozen=True, eq=False)
class InputPort:
    """The model's input `name`. Unit `i` of its layer is a sample's element `order[i]`."""

    name: str
    shape: tuple[int, ...]  # of one sample
    order: Array
    features: tuple[str, ...] = ()  # the calibration table's column names, if it had any

    @property
    def layer(self) -> str:
        return input_layer(self.name)

    def units(self, x: Array) -> Array:
        """The layer's values for samples of `(samples, *shape)`."""
        rows = x.reshape(len(x), len(self.order))
        return rows.copy() if self._in_order else rows.take(self.order, axis=1)

    @cached_property
    def _in_order(self) -> bool:
        return np.array_equal(self.order, np.arange(len(self.order)))


@dataclass(frozen=True, eq=False)
class OutputPort:
    """The model's output `name`, read from the units of `layer`.

    Element `i` of a sample is `scale[i] * unit[order[i]] + offset[i]`; the host then computes the
    `heads` in turn.
    """

    name: str
    shape: tuple[int, ...]  # of one sample, after the heads
    layer: str
    order: Array
    scale: Array
    offset: Array
    heads: tuple[Head, ...] = ()

    @property
    def chooses(self) -> bool:
        """Whether `tensor` gives labels."""
        return any(head.chooses for head in self.heads)

    @property
    def pooled(self) -> bool:
        """Whether a head weighs the elements against each other, so that they share one scale."""
        return any(head.width > 1 for head in self.heads)

    def scores(self, units: Array) -> Array:
        """The float rows on which error is measured: the output, short of any choice of label."""
        return self._through(units, choosing=False)

    def tensor(self, units: Array) -> Array:
        """The output as the model gives it, `(samples, ...)`."""
        rows = self._through(units, choosing=True).reshape(len(units), *self.shape)
        return rows if self.chooses else rows.astype(np.float32)

    def _through(self, units: Array, choosing: bool) -> Array:
        rows: Array = units.take(self.order, axis=1) * self.scale + self.offset
        for head in self.heads:
            if head.chooses and not choosing:
                break
            rows = head(rows)
        return rows


def layer_values(ports: Sequence[InputPort], samples: Mapping[str, Array]) -> dict[str, Array]:
    """The input layers' values, for samples by input."""
    return {port.layer: port.units(samples[port.name]) for port in ports}
