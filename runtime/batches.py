"""Runs in Lava, as batches of samples that bound memory and that an executor can share out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import TypeVar

from onespike.compiler.analysis.samples import Samples, count, take
from onespike.compiler.progress import Progress
from onespike.runtime.spread import spread

R = TypeVar("R")

_SPIKES = 1 << 23  # of one batch, which pays once for Lava's start and the network's latency
_SHARE = 64  # the most samples in a batch for an executor


def in_batches(
    work: Callable[[tuple[int, Samples]], R],
    samples: Samples,
    neurons: int,
    executor: Executor | None,
) -> Iterator[R]:
    """`work((first sample, samples))` for each batch, in order."""
    total, size = count(samples), max(1, _SPIKES // neurons)
    if executor is not None:
        size = min(size, _SHARE)
    starts = range(0, total, size)
    jobs = ((start, take(samples, slice(start, start + size))) for start in starts)
    # One run's processes already keep this machine's cores busy, so there are no threads here.
    results = map(work, jobs) if executor is None else spread(work, jobs, executor)
    with Progress("Running batches", total) as advance:
        for start, result in zip(starts, results, strict=True):
            advance(min(size, total - start))
            yield result
