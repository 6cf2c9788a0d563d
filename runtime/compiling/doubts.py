"""Samples on which a classifier is in doubt, for calibration data that holds too few."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from onespike.compiler.maps import Array
from onespike.compiler.source import Source
from onespike.runtime.compiling.evidence import Evidence
from onespike.runtime.samples import count, take

_SURE = 0.9  # a probability beyond this, or as near to 0, leaves no doubt
_DOUBTFUL = 0.05  # the share of new samples that is assumed to be in doubt
_ROUNDED = 1e-5  # onnxruntime's sigmoid and tanh may pass their limits by a rounding error
_LOOKED_AT = 400


def with_doubts(source: Source, evidence: Evidence) -> Evidence:
    """The evidence, with blends of its samples added until enough of those judged are in doubt.

    A classifier is sure of the samples that it was trained on, and a sure probability hides
    nearly any error in its logit. New samples do not.
    """
    judged, samples = evidence.judged, count(evidence.judged)
    scores = source.scores(take(judged, slice(_LOOKED_AT)))
    floors = {name: floor for name, y in scores.items() if (floor := _floor(y)) is not None}
    shares = {name: _in_doubt(scores[name], floor).mean() for name, floor in floors.items()}
    wanted = int(samples * (_DOUBTFUL - min(shares.values(), default=1)))
    if wanted <= 0 or not evidence.real:
        return evidence
    rng = np.random.default_rng(0)
    first, second = (take(judged, rng.permutation(samples)) for _ in range(2))
    weights = rng.random(samples, np.float32)
    blends = source.cast({n: (x.T + weights * (second[n].T - x.T)).T for n, x in first.items()})
    surest = min(shares, key=shares.__getitem__)
    rows = np.flatnonzero(_in_doubt(source.scores(blends)[surest], floors[surest]))[:wanted]
    more = {
        name: np.concatenate([x, blends[name][rows]], dtype=x.dtype) for name, x in judged.items()
    }
    return replace(evidence, judged=more)


def _floor(scores: Array) -> int | None:
    """0 for scores that span the range of a probability, -1 for that of a tanh; else None."""
    floor = -1 if scores.min() < -_ROUNDED else 0
    least, most = (np.array([scores.min(), scores.max()]) - floor) / (1 - floor)
    return floor if -_ROUNDED <= least < 1 - _SURE and _SURE < most <= 1 + _ROUNDED else None


def _in_doubt(scores: Array, floor: int) -> Array:
    chances = (scores - floor) / (1 - floor)
    return np.asarray((np.maximum(chances, 1 - chances) < _SURE).any(1))
