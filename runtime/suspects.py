"""Judging samples that are unlike the calibration data.

The source model is consulted only to judge them; results never come from it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from onespike.compiler.errors import SaturationError
from onespike.compiler.maps import Array
from onespike.runtime.accuracy import USELESS, Accuracy, Scores, Tally
from onespike.runtime.samples import Samples, count, take

if TYPE_CHECKING:
    from onespike.runtime.program import Chunk, Program

_SOME = 8  # samples; fewer cannot show that a call's data is of another kind
_LOOKED_AT = 64  # samples of a call, evenly spaced, that stand for its kind
_OR_ACCEPT = "saturate=True (--saturate) accepts the results as they are"
_WAYS_ON = f"Scale the inputs as the calibration's were, or compile with such samples; {_OR_ACCEPT}"


@dataclass(frozen=True, eq=False)
class Usual:
    """What ordinary samples are like.

    `clipped` holds, by layer, how many neurons they leave at an open end of their range, and
    `means`, by input, limits for the mean of a sample's values.
    """

    clipped: Mapping[str, int]
    means: Mapping[str, tuple[float, float]]


def mean_limits(samples: Samples) -> dict[str, tuple[float, float]]:
    """Limits twice as far apart as the extremes of these samples' means."""
    extremes = {name: (float(m.min()), float(m.max())) for name, m in _means(samples).items()}
    return {name: (1.5 * a - 0.5 * b, 1.5 * b - 0.5 * a) for name, (a, b) in extremes.items()}


def _means(samples: Samples) -> Scores:
    return {name: x.reshape(len(x), -1).mean(1, dtype=float) for name, x in samples.items()}


def check_kind(program: Program, samples: Samples, seed: int | None) -> None:
    """Refuse data of a kind that nothing was measured on, if the program does it no justice.

    Such data need not clip anywhere. Where it is plainly unlike the calibration data, inverted
    images say, it must meet the pass mark outright, and its samples' results must be told apart.
    For a program that was compiled from bounds, all real data is new, and is judged as in `verify`.
    """
    if count(samples) < _SOME or program.guarantee:
        return
    rows = np.arange(0, count(samples), -(-count(samples) // _LOOKED_AT))
    some, accuracy = take(samples, rows), program.accuracy
    strange = _strangeness(program, some, rows)
    if accuracy.real and not strange:
        return
    got, want = program.score(some, seed), program.source.scores(some)
    tally, own = accuracy.tally(got, want), _against_own_spread(got, want)
    if strange and (tally.error > accuracy.mark or own > max(accuracy.mark, USELESS)):
        raise SaturationError(
            f"most samples are unlike the calibration data: {strange}. Their error is "
            f"{tally.error:.3g}, or {own:.3g} of their own spread, and the pass mark is "
            f"{accuracy.mark:.3g}. {_WAYS_ON}"
        )
    if accuracy.lower_bound(tally) > accuracy.mark:
        worst = rows[accuracy.squared_errors(got, want).max(1).argmax()]
        layers = ", ".join(f'"{port.layer}"' for port in program.circuit.inputs)
        raise SaturationError(
            f"the error on these samples is {tally.error:.3g}, past the pass mark of "
            f"{accuracy.mark:.3g}, and worst for sample {worst}. The program was measured only "
            f"on points spread over the range of layer {layers}, which does not suit them. "
            f"Compile with the inputs' true range, or with such samples; {_OR_ACCEPT}"
        )


def _strangeness(program: Program, samples: Samples, rows: Array) -> str:
    """If most samples' means are unusual, the first such in words."""
    for name, means in _means(samples).items():
        low, high = program.usual.means[name]
        strange = (means < low) | (means > high)
        if strange.mean() > 0.5:
            return (
                f'in layer "{name}", sample {rows[strange][0]} has a mean of '
                f"{means[strange][0]:.3g}, outside {low:.3g} to {high:.3g}"
            )
    return ""


def _against_own_spread(got: Scores, want: Scores) -> float:
    varying = [name for name, y in want.items() if np.ptp(y, axis=0).any()]
    squares = [
        np.mean((got[name] - want[name]) ** 2) / want[name].var(0).mean() for name in varying
    ]
    return float(np.sqrt(max(squares, default=0)))


class Suspects(NamedTuple):
    """The samples of a chunk that clip more than usual: their errors, and the worst of them."""

    tally: Tally
    error: float
    sample: int
    layer: str
    clipped: int


def find_suspects(program: Program, chunk: Chunk) -> Suspects | None:
    counts = program.clipping.count(chunk.inputs, chunk.times)
    unusual = counts > program.usual_counts
    if not np.count_nonzero(unusual):
        return None
    rows = np.flatnonzero(unusual.any(1))
    got, want = program.scores(chunk.times[rows]), program.source.scores(take(chunk.samples, rows))
    errors = program.accuracy.squared_errors(got, want).max(1)
    row = rows[errors.argmax()]
    place = unusual[row].argmax()
    layer, clipped = program.clipping.layers[place], counts[row, place]
    return Suspects(
        program.accuracy.tally(got, want), errors.max(), chunk.first + row, layer, clipped
    )


def judge_suspects(accuracy: Accuracy, suspects: Sequence[Suspects], samples: int) -> None:
    """Refuse a call of so many `samples` if the suspects alone put it clearly past the mark."""
    tally = sum((found.tally for found in suspects[1:]), suspects[0].tally)
    if accuracy.lower_bound(tally, among=samples) <= accuracy.mark:
        return
    worst = max(suspects, key=lambda found: found.error)
    error = tally.error * (tally.samples / samples) ** 0.5
    raise SaturationError(
        f"{tally.samples} of {samples} samples lie outside the ranges that the program was "
        f"compiled for, and put the error at {error:.3g} or more, past the pass mark of "
        f"{accuracy.mark:.3g}. The worst is sample {worst.sample}, with {worst.clipped} of its "
        f'values clipped in layer "{worst.layer}". {_WAYS_ON}'
    )
