"""Tables of numbers as people save them: read exactly, or refused with the line and the cause."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, dropwhile, islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from onespike.compiler.analysis.samples import find_column
from onespike.compiler.errors import InputError
from onespike.compiler.ir.maps import Array
from onespike.data.cells import Spelling, is_number, looks_numeric
from onespike.runtime.files import reading, writing

_SEPARATORS = "\t;,"  # a tie goes to the first, as commas also stand inside cells
_COMMENT = "# "  # as numpy.savetxt marks its header
_HEAD = 20  # rows from which a table's layout is judged
_MISSING = {"", "-", "?", "na", "n/a", "#n/a", "null", "none"}  # a row of these is no header
_FORMULA_STARTS = tuple("=+-@\t\r")


@dataclass(frozen=True)
class Layout:
    """What a table cannot tell of itself. A `header` of None is judged from the first line."""

    label_column: str | None = None
    header: bool | None = None
    decimal_comma: bool = False


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True, eq=False)
class Table:
    """As much of a data frame as samples need. A bad cell is an error once its column is used."""

    path: Path
    columns: tuple[str | int, ...]  # names or, without a header, numbers from 1
    values: Array
    faults: tuple[str, ...]  # for each column, what is wrong with its first bad cell
    labels: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __getitem__(self, names: Sequence[str]) -> Table:
        return self._only([find_column(self.columns, name, self.path) for name in names])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if fault := next(filter(None, self.faults), None):
            raise InputError(f"{self.path}, {fault}")
        return np.asarray(self.values, dtype)

    def _only(self, kept: Sequence[int]) -> Table:
        return replace(
            self,
            columns=tuple(self.columns[i] for i in kept),
            values=self.values[:, list(kept)],
            faults=tuple(self.faults[i] for i in kept),
        )


def read_table(path: Path, layout: Layout) -> Table:
    """The columns other than the label's, a row index and empty ones; the labels as text."""
    with _opened(path) as rows:
        head = list(islice(rows, _HEAD))
        if not head:
            raise InputError(f"{path}: the file is empty; export the table again")
        columns: Sequence[str | int] = range(1, len(head[0].cells) + 1)
        if _is_header(path, head, layout):
            columns = _stripped(head.pop(0).cells)
        if not head:
            raise InputError(f"{path}: the table has no rows of data")
        label = find_column(columns, layout.label_column, path) if layout.label_column else None
        spelling = Spelling.of([c.strip() for row in head for c in row.cells], layout.decimal_comma)
        numbers, labels = [], []
        faults, filled = [""] * len(columns), np.zeros(len(columns), bool)
        for line, cells in chain(head, rows):
            if label is not None:
                labels.append(cells[label].strip())
                cells[label] = "0"
            numbers.append(spelling.numbers(cells))
            finite = np.isfinite(numbers[-1])
            filled |= finite
            for i in np.flatnonzero(~finite):
                cell = cells[i].strip()
                filled[i] |= bool(cell)
                if not faults[i]:
                    faults[i] = _fault(line, columns[i], cell, len(numbers) == 1, spelling)
    table = Table(path, tuple(columns), np.stack(numbers), tuple(faults))
    row_index = 0 if has_row_index(columns) else None
    kept = [
        i
        for i, name in enumerate(columns)
        if i not in (label, row_index) and (filled[i] or (name and isinstance(name, str)))
    ]
    return replace(table._only(kept), labels=np.array(labels) if labels else None)


def read_cells(path: Path) -> list[list[str]]:
    """Every row of a table, as text."""
    with _opened(path) as rows:
        return [_stripped(row.cells) for row in rows]


def write_table(path: Path, outputs: Mapping[str, Array], separator: str) -> None:
    """A header, then one row a sample, with a column for each element of each output."""
    flat = {name: values.reshape(len(values), -1) for name, values in outputs.items()}
    header = [
        _inert(name if values.shape[1] == 1 else f"{name}[{i}]")
        for name, values in flat.items()
        for i in range(values.shape[1])
    ]
    with writing(path) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        writer = csv.writer(text, delimiter=separator)
        writer.writerow(header)
        for row in zip(*flat.values(), strict=True):
            writer.writerow(_inert(c) if isinstance(c, str) else str(c) for c in chain(*row))
        text.detach()


def has_row_index(header: Sequence[str | int]) -> bool:
    """Whether the first column is the index of a data frame, which pandas writes with no name."""
    return header[0] in ("", "Unnamed: 0") and any(header[1:])


def _inert(text: str) -> str:
    """`text`, so that a spreadsheet shows it rather than runs it as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


@contextmanager
def _opened(path: Path) -> Iterator[Iterator[Row]]:
    with reading(path, "a table"), path.open(encoding="utf-8-sig", errors="replace") as file:
        yield _rows(path, file)


def _rows(path: Path, file: TextIO) -> Iterator[Row]:
    """Each row that is not blank, from the header on. All are equally wide."""
    comments = sum(1 for _ in takewhile(lambda line: line.startswith(_COMMENT), file))
    file.seek(0)
    head = [line.strip(" \n") for line in islice(file, comments, comments + _HEAD) if line.strip()]
    if any("\0" in line for line in head):
        raise InputError(f"{path}: not UTF-8 text (UTF-16, or binary); save it as CSV UTF-8")
    file.seek(0)
    lines = (
        line[len(_COMMENT) if number < comments else 0 :].strip(" \n") + "\n"
        for number, line in enumerate(file)
    )
    reader = csv.reader(lines, delimiter=_separator(head), skipinitialspace=True, strict=True)
    rows = (Row(reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    start = _without_preamble(list(islice(rows, comments + _HEAD)), comments)
    for row in chain(start, rows):
        if len(row.cells) != len(start[0].cells):
            raise InputError(
                f"{path}: line {start[0].line} has {len(start[0].cells)} cells but line {row.line} "
                f"has {len(row.cells)}; remove any title or note, leaving one header and equal rows"
            )
        yield row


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


def _is_header(path: Path, head: Sequence[Row], layout: Layout) -> bool:
    if layout.header is not None or not (layout.label_column or "1").isdigit():
        return layout.header is not False
    cells = _stripped(head[0].cells)
    numbers = list(filter(looks_numeric, cells))
    if len(numbers) < 2 or numbers != [str(i) for i in range(len(numbers))]:
        names = {cell.casefold() for cell in cells}
        return not numbers and not names <= _MISSING and (len(cells) == 1 or len(names) > 1)
    if has_row_index(cells) and [row.cells[0] for row in head[1:2]] == ["0"]:
        return True
    raise InputError(
        f"{path}: the first line, which counts 0, 1, …, may be a header as pandas writes it or "
        "a sample; say which with --header or --no-header"
    )


def _stripped(cells: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in cells]


def _are_names(cells: Sequence[str]) -> bool:
    return not any(map(looks_numeric, cells))


def _fault(line: int, column: str | int, cell: str, first: bool, spelling: Spelling) -> str:
    where = f"line {line}, column " + (f'"{column}"' if isinstance(column, str) else str(column))
    if not cell:
        return f"{where} is empty; fill it or drop the row"
    if spelling.decimal_comma:
        way_on = "write it as in -1234,5, with the table's decimal comma, or drop the row"
    elif "," in cell:
        way_on = "remove thousands separators; if 1,234 means 1.234, pass --decimal-comma"
    elif first and not any(map(str.isdigit, cell)) and not is_number(cell):
        way_on = "correct it, keep one header line at most, or name labels with --label-column"
    else:
        way_on = "write it as in -1234.5, or drop the row"
    return f"{where}: {cell!r:.40} is not a finite number; {way_on}"
