"""Sequences as rows of frames, one sequence after another, with a flag on each first frame."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from onespike.compiler.ir.maps import Array


def starts_and_lengths(first: Array) -> tuple[Array, Array]:
    """The first row of each sequence, and its number of frames. Row 0 always starts one."""
    starts = np.union1d([0], np.flatnonzero(first))
    return starts, np.diff(starts, append=len(first))


def frame_by_frame(first: Array) -> Iterator[tuple[Array, Array]]:
    """The rows of all first frames, then of all second ones, and so on; and which have a next."""
    starts, lengths = starts_and_lengths(first)
    for frame in range(lengths.max()):
        running = lengths > frame
        yield starts[running] + frame, lengths[running] > frame + 1
