"""The search behind `Ladder`, which every value of every sample passes through."""

from __future__ import annotations

import numpy as np

from onespike.compiler.ir.maps import Array
from onespike.compiler.jit import inlined, jit


@jit
def search_tables(rungs: Array) -> tuple[Array, Array]:
    """The rungs, ending in infinity, and how many are reached by even fractions from 0 to 1.

    With those hints, seldom more than one rung is left to compare with. A single row, as inputs
    have, can afford so many hints that seldom any is left.
    """
    rows, count = rungs.shape
    cells = 4  # a power of two, so that fractions scale exactly
    while cells < max(4 * count, min(128 * count, 1 << 13) * (rows == 1)):
        cells *= 2
    ended, hints = np.full((rows, count + 1), np.inf), np.empty((rows, cells + 2), np.uint32)
    for row in range(rows):
        reached = 0
        for rung in range(count):
            ended[row, rung] = rungs[row, rung]
        for cell in range(cells + 2):
            while cell / cells >= ended[row, reached]:
                reached += 1
            hints[row, cell] = reached
    return ended, hints


@jit
def find_levels(
    values: Array,
    low: Array,
    per_span: Array,
    rungs: Array,
    hints: Array,
    copies: int,
    first: int,
) -> Array:
    """See `Ladder.climb`. The loops over units are apart so that the first and last vectorise."""
    (samples, units), cells = values.shape, hints.shape[1] - 2
    lows, scales, fractions, channel = np.empty(units), np.empty(units), np.empty(units), 0
    for unit in range(units):
        lows[unit], scales[unit] = low[channel], per_span[channel]
        channel = channel + 1 if channel + 1 < len(low) else 0
    reached, steps = np.empty(units, np.uint32), np.empty((samples, units * copies), np.int16)
    for sample in range(samples):
        for unit in range(units):
            fraction = (values[sample, unit] - lows[unit]) * scales[unit]
            fractions[unit] = min(fraction, 1.0) if fraction > 0 else 0.0
            reached[unit] = np.int32(fractions[unit] * cells)
        if len(rungs) == 1:
            for unit in range(units):
                count, beyond = hints[0, reached[unit]], hints[0, reached[unit] + np.uint32(1)]
                reached[unit] = (
                    count if count == beyond else _count(fractions[unit], rungs, 0, count)
                )
        else:
            row = 0
            for unit in range(units):
                reached[unit] = _count(fractions[unit], rungs, row, hints[row, reached[unit]])
                row = row + 1 if row + 1 < len(rungs) else 0
        if copies == 1:
            for unit in range(units):
                steps[sample, unit] = first + reached[unit]
            continue
        for unit in range(units):  # the first copies are a level ahead, if the rungs do not divide
            level, ahead = divmod(reached[unit], np.uint32(copies))
            for copy in range(copies):
                steps[sample, np.uint64(unit * copies + copy)] = first + level + (copy < ahead)
    return steps


@inlined
def _count(fraction: float, rungs: Array, row: int, count: np.uint32) -> np.uint32:
    """The rungs of a row that `fraction` has reached, of which there are at least `count`."""
    count += np.uint32(fraction >= rungs[row, count])
    while fraction >= rungs[row, count]:
        count += np.uint32(1)
    return count
