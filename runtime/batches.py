"""Runs in Lava, as batches of samples that bound memory and that an executor can share out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import partial
from typing import TypeVar

from onespike.runtime.progress import Progress
from onespike.runtime.samples import Samples, count, take
from onespike.runtime.spread import spread

R = TypeVar("R")
Advance = Callable[[float], None] | None

_SPIKES = 1 << 23  # of one batch, which pays once for Lava's start and the network's latency
_SHARE = 64  # the most samples in a batch for an executor


def in_batches(
    work: Callable[[Advance, tuple[int, Samples]], R],
    samples: Samples,
    neurons: int,
    executor: Executor | None,
) -> Iterator[R]:
    """`work(progress, (first sample, samples))` for each batch, in order."""
    total, size = count(samples), max(1, _SPIKES // neurons)
    if executor is not None:
        size = min(size, _SHARE)
    starts = range(0, total, size)
    jobs = ((start, take(samples, slice(start, start + size))) for start in starts)
    with Progress("Running Lava", total) as advance:
        if executor is None:  # one run's processes already keep this machine's cores busy
            yield from map(partial(work, advance), jobs)
            return
        for start, result in zip(starts, spread(partial(work, None), jobs, executor), strict=True):
            advance(min(size, total - start))
            yield result
