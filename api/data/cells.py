"""Numbers as tables spell them. A comma is read only where the table shows what it means."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np

from onespike.compiler.ir.maps import Array

_SWAPPED = str.maketrans(",.", ".,")
_GROUPED = re.compile(r"[-+]?\d{1,3}(,\d{3})+(\.\d+)?")
_SPACED = re.compile(r"[-+−]?\d{1,3}([^\S\t\n]\d{3})+([.,]\d+)?")  # by a space of any kind
_SURELY_DECIMAL = re.compile(r"[-+−]?((0|\d{4,}),\d+|\d+,(\d\d?|\d{4,}))([eE][-+]?\d+)?")
_NO_LETTERS = re.compile(r"\W*\d[\W\d]*([eE][-+]?\d+)?")


class Spelling(NamedTuple):
    """Whether a comma is the decimal mark, and whether the other mark groups thousands."""

    decimal_comma: bool
    grouped: bool

    @classmethod
    def of(cls, cells: Sequence[str], decimal_comma: bool) -> Spelling:
        """What `cells` show: 1,200.5 and 1.200,5 do, as does 1,5 with no 1.5 beside it."""
        cells = list(map(_unspaced, cells))
        if not decimal_comma and _shows_groups(cells):
            return cls(decimal_comma=False, grouped=True)
        if _shows_groups([cell.translate(_SWAPPED) for cell in cells]):
            return cls(decimal_comma=True, grouped=True)
        points = any("." in cell and is_number(cell) for cell in cells)
        shown = not points and any(map(_SURELY_DECIMAL.fullmatch, cells))
        return cls(decimal_comma or shown, grouped=False)

    def numbers(self, cells: Sequence[str]) -> Array:
        """The cells as numbers, with NaN for any that is none."""
        if self.decimal_comma:
            swapped = "\0".join(cells).translate(_SWAPPED).split("\0")  # faster than one by one
            cells = (
                swapped if len(swapped) == len(cells) else [c.translate(_SWAPPED) for c in cells]
            )
        with suppress(msgspec.ValidationError):  # the fastest parser takes only JSON's spelling
            return np.fromiter(msgspec.convert(cells, list[float], strict=False), float, len(cells))
        try:
            return np.fromiter(map(float, cells), float, len(cells))
        except ValueError:
            return np.array([self._number(cell.strip().replace("−", "-")) for cell in cells])

    def _number(self, cell: str) -> float:
        cell = _unspaced(cell)
        if self.grouped and _GROUPED.fullmatch(cell):
            cell = cell.replace(",", "")
        try:
            return float(cell)
        except ValueError:
            return np.nan


def spell_floats(values: Array) -> list[str]:
    """Each value in the fewest digits that give it back, several times faster than by `str`.

    A narrow float is rounded to those digits as a wide one, which JSON's encoder then spells.
    """
    wide = shortest = values.astype(float)
    ordinary = (abs(wide) >= 1e-14) & (abs(wide) < 1e6)  # so that each scale below is exact
    if values.dtype != wide.dtype:
        wide = np.where(ordinary, wide, 1)
        scale = (10.0 ** np.arange(23))[8 - np.floor(np.log10(abs(wide))).astype(int)]
        for _digits in 9, 8, 7, 6:
            rounded = np.rint(wide * scale) / scale
            shortest = np.where(rounded.astype(values.dtype) == values, rounded, shortest)
            scale /= 10
    texts = msgspec.json.encode(shortest.tolist())[1:-1].decode().split(",")
    for at in np.flatnonzero(~ordinary & (values != 0)):
        texts[at] = str(values[at])
    return texts


def is_number(cell: str) -> bool:
    with suppress(ValueError):
        float(cell)
        return True
    return False


def looks_numeric(cell: str) -> bool:
    """Whether `cell` is a number in some spelling, even one that is refused."""
    return is_number(cell) or bool(_NO_LETTERS.fullmatch(cell))


def _shows_groups(cells: Sequence[str]) -> bool:
    return any("." in cell and _GROUPED.fullmatch(cell) for cell in cells)


def _unspaced(cell: str) -> str:
    """A number without the spaces that split its thousands. Any other cell is left as it is."""
    return "".join(cell.split()) if _SPACED.fullmatch(cell) else cell
