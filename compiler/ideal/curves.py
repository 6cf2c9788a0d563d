"""An activation as straight pieces, which a clock's response can mirror."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onespike.compiler.activations import Activation
from onespike.compiler.bounds import Interval
from onespike.compiler.ideal.fitting import fit_knots
from onespike.compiler.maps import Array

_FEW = 8  # with more knots than this, channels share one range, and so one curve
_SCALES = np.outer([-1, 1], np.geomspace(1e-6, 1e9, 400)).ravel()  # where a bend may hide


class Curve(NamedTuple):
    """Knots `(rows, knots)`, rising; there is one row for each channel, or one for them all.

    Beyond its ends the curve is level.
    """

    sums: Array
    values: Array

    @classmethod
    def following(
        cls, activation: Activation, sums: Interval, absolute: float, relative: float = 0.0
    ) -> Curve:
        """The curve within `absolute + relative·|value|` of the activation, over these sums."""
        hull = sums.per_channel(1)
        least, most = map(activation, hull)
        # Knots at zero, and where the function starts and stops rising, make π and ReLU exact.
        rising = activation.inverse(np.stack([least, np.nextafter(most, -np.inf)]), *hull)
        corners = np.unique(np.r_[hull.low, rising.ravel(), 0, hull.high].clip(*hull))
        knots = fit_knots(lambda z: activation(z[:, None]), corners, _SCALES, absolute, relative)
        points = np.r_[knots, knots[-1]][:, None].clip(*(sums if len(knots) <= _FEW else hull))
        points, values = np.broadcast_arrays(points, np.maximum.accumulate(activation(points)))
        if (points == points[:, :1]).all() and (values == values[:, :1]).all():
            points, values = points[:, :1], values[:, :1]
        return cls(points.T, values.T)

    @property
    def steepest(self) -> Array:
        """Each row's Lipschitz constant. Rises as small as rounding say nothing of a slope."""
        rises, runs = np.diff(self.values), np.diff(self.sums)
        real = rises > 64 * np.spacing(abs(self.values).max(1, keepdims=True))
        return np.asarray(np.divide(rises, runs, out=np.zeros_like(rises), where=real).max(1))
