"""Which populations can leap through their frame, and the bounds that keep a leap exact.

A leaky neuron that cannot fire while it listens has one number left when the listening ends: its
potential in the next phase, the *landing*. But for truncation, that is a sum in which each spike
counts by what the leak leaves of it. So the sum gives the landing to within a few raw units.

From there on only the clock acts, and a higher landing never fires later. Each phase thus has a
*crossing*, the least landing that has fired by then. Unless a crossing lies within the few units of
doubt, the firing step is certain. Otherwise the neuron is stepped like any other.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from onespike.backends.cpu.frames import Frame
from onespike.backends.cpu.tables import PHASE_BITS, STRIP, WHOLE
from onespike.compiler.ir.maps import Array
from onespike.compiler.jit import jit
from onespike.compiler.targets.loihi.lif import DECAY_ONE, FORGETFUL, RAW

# What is left of a spike is rounded to a `WHOLE`th, after up to 8 products of single floats.
_ROUNDING = 0.65 / WHOLE


class Landings(NamedTuple):
    """A neuron's sum plus its `offset` is at least its landing, and at most `doubt` above it."""

    offsets: Array
    doubt: int


def can_leap(frame: Frame) -> bool:
    """Whether all that this module assumes is so, but for what `crossings` checks."""
    return (
        frame.lif.du == FORGETFUL
        and frame.lif.dv > 0
        and frame.window.start <= frame.listens < frame.window.stop
        and max(frame.listens, frame.window.stop - frame.listens) <= 1 << PHASE_BITS
        and frame.silent == frame.listens > 0
        and not frame.can_overflow
    )


def landings(frame: Frame) -> Landings:
    """Each step's truncation takes up to a raw unit from a positive potential, or adds one."""
    up, down = frame.reach
    left = (1 - frame.lif.dv / DECAY_ONE) ** np.arange(frame.listens + 1)
    negative = (frame.bias.min() - 1) * left[:-1].cumsum() < RAW * down.max()  # in each phase
    taken, added = left[:-1].sum(), left[-2::-1] @ negative
    rounding = RAW * _ROUNDING * (up + down).max()
    pulse = frame.drive[frame.pulses == frame.listens].sum(0)
    rest = frame.bias * left.sum() + RAW * (pulse + frame.totals / 2)  # sums count from a half
    # The sum is rounded down to raw units and the offset up, which adds a unit of doubt for each.
    offsets = np.ceil(rest + added + rounding).astype(np.int64) + 1
    return Landings(offsets, math.ceil(taken + added + 2 * rounding) + 2)


@jit
def crossings(drives: Array, schedule: Array, dv: int, threshold: int, phases: int) -> Array:
    """`(strips, phases, STRIP)`, from the landing on; or none, if a neuron could fire twice.

    `drives` are `(strips, rows, STRIP)`, and `schedule` has their row for each later phase.
    """
    kept = 1 - dv / DECAY_ONE
    found = np.empty((len(drives), phases, STRIP), np.int64)
    least = np.empty(STRIP)
    for strip in range(len(drives)):
        for lane in range(STRIP):
            restarted = 0.0  # the most that a neuron can have since a spike
            for row in schedule:
                restarted = np.floor(max(restarted, 0.0) * kept) + drives[strip, row, lane]
                if restarted > threshold:
                    return found[:0]
        for phase in range(phases):
            for lane in range(STRIP):
                least[lane] = threshold + 1
            for before in range(phase - 1, -1, -1):  # each step is undone, truncation included
                drive = drives[strip, schedule[before]]
                for lane in range(STRIP):
                    need = least[lane] - drive[lane]
                    exact = (need - (need <= 0)) / kept
                    least[lane] = np.floor(exact) + 1 if need <= 0 else np.ceil(exact)
            for lane in range(STRIP):
                sooner = found[strip, phase - 1, lane] if phase else threshold + 1
                found[strip, phase, lane] = max(min(least[lane], sooner), -(2.0**23))
    return found
