"""The search behind `GridCode.encode`, which every value of every sample passes through."""

from __future__ import annotations

import numpy as np

from onespike.compiler.jit import jit
from onespike.compiler.maps import Array


@jit
def firing_steps(
    values: Array,
    low: Array,
    per_span: Array,
    thresholds: Array,
    hints: Array,
    copies: int,
    first: int,
) -> Array:
    """The steps `(samples, units * copies)` for values, by the thresholds that they have reached.

    The copies' `thresholds` interleave, so one search serves all. They rise from above 0 and end
    in infinity. `hints` counts those reached by evenly spaced fractions from 0 to 1, so that
    seldom more than one is left to compare with. The other loops are apart so that they vectorise.
    """
    (samples, units), cells = values.shape, len(hints) - 1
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
        for unit in range(units):
            count = hints[reached[unit]]
            count += np.uint32(fractions[unit] >= thresholds[count])
            while fractions[unit] >= thresholds[count]:
                count += np.uint32(1)
            reached[unit] = count
        for copy in range(copies):
            ahead, share = copies - copy - 0.5, 1 / copies
            for unit in range(units):
                level = np.int32((reached[unit] + ahead) * share)
                steps[sample, np.uint64(unit * copies + copy)] = first + level
    return steps
