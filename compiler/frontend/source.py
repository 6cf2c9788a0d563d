"""The source model, as a program carries it, and onnxruntime's answer to it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onespike.compiler.errors import ModelError
from onespike.compiler.ir.maps import Array

if TYPE_CHECKING:
    from onespike.compiler.frontend.sessions import Session

_RUN_ELEMENTS = 1 << 19  # input elements in one call, which bounds onnxruntime's memory
_RUN_SAMPLES = 1024


class Feed(NamedTuple):
    """An input of the model."""

    name: str
    shape: tuple[int, ...]  # of one sample
    dtype: str
    batched: bool  # a plain vector has no axis for the samples


@dataclass(frozen=True)
class Source:
    """An ONNX model in one piece, cut down to what its `outputs` need.

    All its floats are float32. `batch` is the number of samples that the model takes at a time,
    or 0 where it declares none.
    """

    model: bytes
    inputs: tuple[Feed, ...]
    outputs: tuple[str, ...]
    scored: tuple[str, ...]  # for each output, the tensor of its scores
    batch: int

    def __repr__(self) -> str:
        return f"Source({len(self.model):,} bytes, outputs={self.outputs})"

    def __reduce__(self) -> tuple[type[Source], tuple[Any, ...]]:
        """The fields alone, since a session cannot be pickled."""
        return Source, tuple(getattr(self, field.name) for field in fields(self))

    def cast(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The samples in the number types that the model takes."""
        cast = {}
        for name, shape, dtype, _ in self.inputs:
            x = np.reshape(inputs[name], (-1, *shape))
            if np.dtype(dtype).kind in "iu":
                x = np.rint(x.astype(float)).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
            elif dtype == "bool":
                x = np.rint(x.astype(float))
            cast[name] = np.ascontiguousarray(x, dtype)
        return cast

    def scores(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """onnxruntime's scores `(samples, n)` of each output, for inputs `(samples, *shape)`."""
        inputs = self.cast(inputs)
        samples = len(inputs[self.inputs[0].name])
        if self.batch or not self.takes_batches:
            step = self.batch or 1
            filled = np.minimum(np.arange(samples + -samples % step), samples - 1)
            inputs = {name: x[filled] for name, x in inputs.items()}
        else:
            elements = sum(math.prod(feed.shape) for feed in self.inputs)
            step = min(max(1, _RUN_ELEMENTS // elements), _RUN_SAMPLES)
        runs = [self._run(inputs, slice(start, start + step)) for start in range(0, samples, step)]
        scores = {}
        for name, parts in zip(self.outputs, zip(*runs, strict=True), strict=True):
            scores[name] = np.concatenate(parts)[:samples].astype(np.float32, copy=False)
        return scores

    @cached_property
    def takes_batches(self) -> bool:
        """Whether two samples run at once: some models declare any batch size, yet assume 1."""
        zeros = {feed.name: np.zeros((2, *feed.shape), feed.dtype) for feed in self.inputs}
        try:
            self._session.run(self.scored, zeros)
        except ModelError:
            return False
        return True

    @cached_property
    def _session(self) -> Session:
        from onespike.compiler.frontend.cutting import cut, parsed  # onnx is slow to import
        from onespike.compiler.frontend.sessions import Session

        return Session(cut(parsed(self.model), self.scored))

    def _run(self, inputs: Mapping[str, Array], part: slice) -> list[Array]:
        feeds = {
            name: inputs[name][part] if batched else inputs[name][part.start, ...]
            for name, _, _, batched in self.inputs
        }
        samples = len(inputs[self.inputs[0].name][part])
        return [y.reshape(samples, -1) for y in self._session.run(self.scored, feeds)]
