"""Samples on which a classifier is in doubt, for calibration data that holds too few."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from onespike.compiler.analysis.calibration import Calibration
from onespike.compiler.analysis.samples import count, take
from onespike.compiler.frontend.source import Source
from onespike.compiler.ir.maps import Array

_SURE = 0.9  # a probability beyond this, or as near to 0, leaves no doubt
_DOUBTFUL = 0.05  # the share of new samples that is assumed to be in doubt
_ROUNDED = 1e-5  # onnxruntime's sigmoid and tanh may pass their limits by a rounding error
_LOOKED_AT = 400


def add_boundary_samples(source: Source, calibration: Calibration) -> Calibration:
    """The calibration, with blends of its samples added until enough of those judged are in doubt.

    A classifier is sure of the samples that it was trained on, and a sure probability hides
    nearly any error in its logit. New samples do not.
    """
    judged, samples = calibration.judged, count(calibration.judged)
    scores = source.scores(take(judged, slice(_LOOKED_AT)))
    floors = {name: floor for name, y in scores.items() if (floor := _floor(y)) is not None}
    shares = {name: _in_doubt(scores[name], floor).mean() for name, floor in floors.items()}
    wanted = int(samples * (_DOUBTFUL - min(shares.values(), default=1)))
    if wanted <= 0 or not calibration.real:
        return calibration
    rng = np.random.default_rng(0)
    first, second = (take(judged, rng.permutation(samples)) for _ in range(2))
    weights = rng.random(samples, np.float32)
    blends = source.cast({n: (x.T + weights * (second[n].T - x.T)).T for n, x in first.items()})
    surest = min(shares, key=shares.__getitem__)
    rows = np.flatnonzero(_in_doubt(source.scores(blends)[surest], floors[surest]))[:wanted]
    more = {
        name: np.concatenate([x, blends[name][rows]], dtype=x.dtype) for name, x in judged.items()
    }
    return replace(calibration, judged=more)


def _floor(scores: Array) -> int | None:
    """0 for scores that span the range of a probability, -1 for that of a tanh; else None."""
    floor = -1 if scores.min() < -_ROUNDED else 0
    least, most = (np.array([scores.min(), scores.max()]) - floor) / (1 - floor)
    return floor if -_ROUNDED <= least < 1 - _SURE and _SURE < most <= 1 + _ROUNDED else None


def _in_doubt(scores: Array, floor: int) -> Array:
    chances = (scores - floor) / (1 - floor)
    return np.asarray((np.maximum(chances, 1 - chances) < _SURE).any(1))
