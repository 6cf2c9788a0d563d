"""Spreading work: samples in chunks, and jobs over this machine's threads or any executor."""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import Any, Generic, TypeVar

J = TypeVar("J")
R = TypeVar("R")

_CHUNK_SPIKES = 1 << 20  # enough to outweigh a job's overhead, few enough to stay in the cache
_CHUNK_MULTIPLE = 4  # the simulator is fastest on samples in fours
_EXECUTOR_JOBS = 64  # kept in flight on an executor, which does not tell how many workers it has


def chunks(samples: int, neurons: int) -> Iterator[slice]:
    """Slices that cover the samples. They depend on no machine or executor."""
    size = max(1, _CHUNK_SPIKES // (neurons * _CHUNK_MULTIPLE)) * _CHUNK_MULTIPLE
    return (slice(start, min(start + size, samples)) for start in range(0, samples, size))


def spread(
    work: Callable[[J], R], jobs: Iterable[J], executor: Executor | None = None
) -> Iterator[R]:
    """`map(work, jobs)`, in order, with a bounded number of jobs in flight.

    Without an executor it uses a thread for each core, or `NUMBA_NUM_THREADS` of them. For an
    executor of other processes, `work` and the jobs must pickle.
    """
    if executor is not None:
        yield from _in_order(executor, _Parcel(work), jobs, _EXECUTOR_JOBS)
        return
    rest = iter(jobs)
    first = list(islice(rest, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    from numba import config  # slow to import

    with ThreadPoolExecutor(config.NUMBA_NUM_THREADS) as threads:
        yield from _in_order(threads, work, chain(first, rest), 2 * config.NUMBA_NUM_THREADS)


def _in_order(
    executor: Executor, work: Callable[[J], R], jobs: Iterable[J], in_flight: int
) -> Iterator[R]:
    pending: deque[Future[R]] = deque()
    try:
        for job in jobs:
            pending.append(executor.submit(work, job))
            if len(pending) > in_flight:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


class _Parcel(Generic[J, R]):
    """Work that is pickled once, and unpickled once in each worker, which so keeps its set-up."""

    def __init__(self, work: Callable[[J], R]) -> None:
        self.work = work

    def __call__(self, job: J) -> R:
        return self.work(job)

    @cached_property
    def pickled(self) -> bytes:
        return pickle.dumps(self.work)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self.pickled,)


@lru_cache(maxsize=2)
def _unpack(pickled: bytes) -> _Parcel[Any, Any]:
    parcel = _Parcel[Any, Any](pickle.loads(pickled))
    parcel.pickled = pickled
    return parcel
