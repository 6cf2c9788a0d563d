"""Run a spiking graph on Lava's CPU models, through the very bundle that would go to a chip."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from onespike.backends.backend import Interpreter
from onespike.backends.lava.bundle.live import connect, exchange
from onespike.backends.lava.bundle.watch import PATIENCE, Child, RunError, watch
from onespike.backends.lava.emit import emit, for_live_use, network_files
from onespike.backends.lava.packing import scripts
from onespike.backends.recording import Recording
from onespike.compiler.errors import BackendError
from onespike.compiler.ir.maps import Array
from onespike.compiler.ir.spiking import SpikingGraph
from onespike.compiler.progress import Progress


def run(
    graph: SpikingGraph,
    given: Mapping[str, Array],
    *,
    python: Interpreter = None,
    progress: Callable[[float], None] | None = None,
) -> Recording:
    """Stream all samples through one run, in the interpreter `python`.

    `progress` is called with the samples, or the part of one, done since its last call.
    """
    samples, done = len(next(iter(given.values()))), 0.0

    def advance(share: float) -> None:
        nonlocal done
        (progress or bar)((share - done) * samples)
        done = share

    with _unpacked(emit(graph, given)) as script, Progress("Running Lava", samples) as bar:
        watch([str(python or sys.executable), str(script)], str(script.parent), PATIENCE, advance)
        with np.load(script.with_name("recording.npz")) as arrays:
            return Recording.from_arrays(arrays)


@dataclass(frozen=True)
class _Live:
    names: list[str]
    child: Child

    def step(self, given: Mapping[str, Array]) -> dict[str, Array]:
        with _as_backend_error():
            answer = exchange(self.child, {self.names.index(name): given[name] for name in given})
        return {self.names[index]: times for index, times in answer.items()}


@contextmanager
def live(graph: SpikingGraph, record: Collection[str], python: Interpreter) -> Iterator[_Live]:
    """One run that stays alive, and takes a sample at a time."""
    graph = for_live_use(graph, record)
    with (
        _unpacked(network_files("live", graph, record) | scripts("run")) as script,
        connect(script, (), str(python or sys.executable), str(script.parent)) as child,
    ):
        yield _Live(list(graph.columns), child)


@contextmanager
def _unpacked(files: Mapping[str, bytes]) -> Iterator[Path]:
    """The script of a bundle in a temporary folder."""
    with ExitStack() as stack:
        try:
            folder = Path(stack.enter_context(TemporaryDirectory()))
            for name, contents in files.items():
                (folder / name).write_bytes(contents)
        except OSError as error:
            raise BackendError(f"cannot run Lava from a temporary folder: {error}") from error
        with _as_backend_error():
            yield folder / "run.py"


@contextmanager
def _as_backend_error() -> Iterator[None]:
    try:
        yield
    except RunError as error:
        raise BackendError(str(error)) from None
