"""What a user may ask of a compile, checked once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from onespike.compiler.arguments import check_number
from onespike.compiler.targets.ideal.model import Noise, check_noise


@dataclass(frozen=True)
class Options:
    """Each is None where it was not given. A target says which of them it takes."""

    input_range: Any = None
    tolerance: float | None = None
    absolute_tolerance: float | None = None
    period: int | None = None
    noise: Noise | None = None
    epsilon: float | None = None
    delta: float | None = None

    def __post_init__(self) -> None:
        if self.tolerance is not None:
            check_number("tolerance", self.tolerance)
        if self.absolute_tolerance is not None:
            check_number("absolute_tolerance", self.absolute_tolerance, zero=True)
        if self.noise is not None:
            check_noise(self.noise)
