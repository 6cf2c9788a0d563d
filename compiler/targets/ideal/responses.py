"""Shapes of response. Each is excitatory as it stands; an inhibitory synapse mirrors it.

Smooth shapes are followed by straight pieces to within `accuracy` times their peak.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from onespike.compiler.arguments import check_number
from onespike.compiler.errors import InputError
from onespike.compiler.ir.maps import Array
from onespike.compiler.targets.ideal.fitting import fit_knots
from onespike.compiler.targets.ideal.model import Piecewise

ACCURACY = 1e-5
_WITNESSES = 4097  # even points at which a function is tried, besides those that its bends draw


def piecewise(times: ArrayLike, values: ArrayLike) -> Piecewise:
    """Straight from point to point; it jumps from zero at the first, and to zero at the last."""
    at, level = np.atleast_2d(as_floats("times", times), as_floats("values", values))
    if not at.size or at.shape != level.shape or at.ndim != 2:
        raise InputError("a response needs one value for each of its times, and at least one")
    ends = ((0, 0), (int(level[:, 0].any()), int(level[:, -1].any())))
    return Piecewise(np.pad(at, ends, "edge"), np.pad(level, ends))


def linear(rise: float, hold: float = 0.0, fall: float | None = None) -> Piecewise:
    """The paper's linear onset: slope 1 for `rise` (its Δ), level for `hold`, then back to zero."""
    fall = rise if fall is None else fall
    check_number("rise", rise)
    check_number("hold", hold, zero=True)
    check_number("fall", fall, zero=True)
    return piecewise(np.cumsum([0, rise, hold, fall]), [0, rise, rise, 0])


def sampled(
    function: Callable[[Array], ArrayLike], duration: float, accuracy: float = ACCURACY
) -> Piecewise:
    """Your own shape: `function` of an array of times, from 0 to `duration`."""
    check_number("duration", duration)
    check_number("accuracy", accuracy)

    def column(t: Array) -> Array:
        values = evaluated("the response function", function, t)
        if values.shape != t.shape or not np.isfinite(values).all():
            raise InputError("the response function must give one finite value for each time")
        return values[:, None]

    first = np.linspace(0, duration, _WITNESSES)
    times = fit_knots(column, first[[0, -1]], first, accuracy * abs(column(first)).max())
    return piecewise(times, column(times)[:, 0])


def alpha(tau: float, accuracy: float = ACCURACY) -> Piecewise:
    """`(t/τ)·exp(1 − t/τ)`, which peaks at 1 after `tau`."""
    check_number("tau", tau)
    return sampled(lambda t: t / tau * np.exp(1 - t / tau), _faded(tau, accuracy), accuracy)


def double_exponential(rise: float, decay: float, accuracy: float = ACCURACY) -> Piecewise:
    """`exp(−t/decay) − exp(−t/rise)`, scaled to peak at 1."""
    check_number("rise", rise)
    check_number("decay", decay)
    if rise >= decay:
        raise InputError(f"rise ({rise}) must be shorter than decay ({decay}); if equal, use alpha")

    def shape(t: Array) -> Array:
        return np.asarray(np.exp(-t / decay) - np.exp(-t / rise))

    peak = shape(np.array(math.log(decay / rise) / (1 / rise - 1 / decay)))
    return sampled(lambda t: shape(t) / peak, _faded(decay, accuracy), accuracy)


def _faded(tau: float, accuracy: float) -> float:
    """A time by which an alpha function, the slowest to fade of either shape, is negligible."""
    check_number("accuracy", accuracy)
    lives = 1 + max(-math.log(accuracy), 1)
    return tau * (lives + math.log(2 * lives))


def evaluated(name: str, function: Callable[[Array], ArrayLike], x: Array) -> Array:
    """The result of a user's function, which is easily written for single numbers by mistake."""
    try:
        return np.array(function(x.copy()), np.float64)
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"{name} must take one array, here of {x.shape}, and give an array of numbers: {error}"
        ) from error


def as_floats(name: str, given: ArrayLike) -> Array:
    try:
        return np.array(given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error
