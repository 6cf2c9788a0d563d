"""Run a spiking graph on Lava's CPU models, through the very bundle that would go to a chip."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from onespike.backends.lava.bundle.watch import PATIENCE, RunError, watch
from onespike.backends.lava.emit import emit
from onespike.backends.recording import Recording
from onespike.compiler.errors import BackendError
from onespike.compiler.ir.maps import Array
from onespike.compiler.ir.spiking import SpikingGraph
from onespike.compiler.progress import Progress


def run(
    graph: SpikingGraph,
    given: Mapping[str, Array],
    *,
    python: str | os.PathLike[str] | None = None,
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

    try:
        with TemporaryDirectory() as folder, Progress("Running Lava", samples) as bar:
            for name, contents in emit(graph, given).items():
                Path(folder, name).write_bytes(contents)
            command = [str(python or sys.executable), str(Path(folder, "run.py"))]
            watch(command, folder, PATIENCE, advance)
            with np.load(Path(folder, "recording.npz")) as arrays:
                return Recording.from_arrays(arrays)
    except RunError as error:
        raise BackendError(str(error)) from None
    except OSError as error:
        raise BackendError(f"cannot run Lava from a temporary folder: {error}") from error
