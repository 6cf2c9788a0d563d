"""The rows of a table's file: its separator, and the titles and units that are no data."""

from __future__ import annotations

import csv
import re
import reprlib
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, dropwhile, islice, starmap, takewhile
from pathlib import Path
from typing import NamedTuple, TextIO

from onespike.compiler.errors import InputError
from onespike.data.cells import is_number, looks_numeric
from onespike.runtime.files import reading

HEAD = 20  # rows from which a table's layout is judged
MISSING = {"", "-", "?", "na", "n/a", "#n/a", "null", "none"}  # a row of these is no header

_SEPARATORS = "\t;,"  # a tie goes to the first, as commas also stand inside cells
_COMMENT = "# "  # as numpy.savetxt marks its header
_NUMERIC_UNIT = re.compile(r"\[[^a-z]*\]", re.IGNORECASE)  # such as [1] or [0-100]
_NO_VALUE = re.compile(r"#\w|[<>]|(err|error|missing|unknown)$", re.IGNORECASE)  # #DIV/0!, <LOD


class Row(NamedTuple):
    line: int
    cells: list[str]


@contextmanager
def open_rows(path: Path) -> Iterator[Iterator[tuple[int, list[str]]]]:
    with reading(path, "a table"), path.open(encoding="utf-8-sig", errors="replace") as file:
        yield _rows(path, file)


def _rows(path: Path, file: TextIO) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, from the header on, but for one of units. All are equally wide.

    They are plain tuples of a `Row`'s fields, which are far quicker to make.
    """
    comments = sum(1 for _ in takewhile(lambda line: line.startswith(_COMMENT), file))
    file.seek(0)
    head = [line.strip(" \n") for line in islice(file, comments, comments + HEAD) if line.strip()]
    if any("\0" in line for line in head):
        raise InputError(f"{path}: not UTF-8 text (UTF-16, or binary); save it as CSV UTF-8")
    file.seek(0)
    lines = (
        line[len(_COMMENT) if number < comments else 0 :].strip(" \n") + "\n"
        for number, line in enumerate(file)
    )
    reader = csv.reader(lines, delimiter=_separator(head), skipinitialspace=True, strict=True)
    rows = ((reader.line_num, cells) for cells in reader if "".join(cells).strip())
    start = _without_preamble(list(starmap(Row, islice(rows, comments + HEAD))), comments)
    if not start:
        return
    if _has_units(start):
        line, units = start.pop(1)
        message = f"{path}: line {line} is taken for the columns' units, and skipped"
        warnings.warn(f"{message}: {reprlib.repr(units)}", stacklevel=1)
    width = len(start[0].cells)
    for row in chain(start, rows):
        if len(row[1]) != width:
            raise InputError(
                f"{path}: line {start[0].line} has {width} cells but line {row[0]} has "
                f"{len(row[1])}; remove any title or note, leaving one header and equal rows"
            )
        yield row


def _has_units(head: Sequence[Row]) -> bool:
    """Whether names are followed by a row such as `cm,kg`, and not by a sample that lacks values.

    A row of units has no number, some word above a column of numbers, and no sample's label.
    """
    if len(head) < 3 or len({len(row.cells) for row in head}) > 1:
        return False
    names, units, *samples = ([cell.strip() for cell in row.cells] for row in head)
    if not _are_names(names):
        return False
    found = False
    for unit, *below in zip(units, *samples, strict=True):
        if unit.casefold() in MISSING or _NUMERIC_UNIT.fullmatch(unit):
            continue
        if looks_numeric(unit) or unit in below or _NO_VALUE.match(unit):
            return False
        found |= all(looks_numeric(cell) or cell.casefold() in MISSING for cell in below)
    return found


def _without_preamble(head: list[Row], comments: int) -> list[Row]:
    """The rows below the comments and titles, but for a comment that is numpy.savetxt's header.

    A title is a lone cell of text. Only a header below it shows that it is no damaged sample.
    """
    notes = [row for row in head if row.line <= comments]
    rows = head[len(notes) :]
    if notes and rows and not _are_names(rows[0].cells):
        is_header = _are_names(notes[-1].cells) and len(notes[-1].cells) == len(rows[0].cells)
        return [notes[-1], *rows] if is_header else rows
    below = list(dropwhile(lambda row: _are_names(row.cells) and not any(row.cells[1:]), rows))
    return below if below and _are_names(below[0].cells) else rows


def _separator(lines: Sequence[str]) -> str:
    """The one in most lines. Spaces separate only numbers, since names and labels hold them too."""
    votes = {separator: sum(separator in line for line in lines) for separator in _SEPARATORS}
    votes[" "] = sum(" " in line and all(map(is_number, line.split())) for line in lines)
    best = max(votes, key=votes.__getitem__)
    return best if votes[best] and 2 * votes[best] >= len(lines) else ","


def _are_names(cells: Sequence[str]) -> bool:
    return not any(map(looks_numeric, cells))
