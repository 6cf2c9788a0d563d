"""Tables of numbers as people save them: read exactly, or refused with the line and the cause."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from onespike.compiler.errors import InputError
from onespike.compiler.maps import Array
from onespike.runtime.formats.files import reading, writing
from onespike.runtime.samples import find_column

_SEPARATORS = "\t;,"  # a tie goes to the first, as commas also stand inside cells
_DECIMAL_COMMA = str.maketrans(",.", ".,")
_FORMULA_STARTS = tuple("=+-@\t\r")


@dataclass(frozen=True)
class Layout:
    """What a table cannot tell of itself. A `header` of None is judged from the first line."""

    label_column: str | None = None
    header: bool | None = None
    decimal_comma: bool = False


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
        line, first = next(rows, (0, []))
        if not first:
            raise InputError(f"{path}: the file is empty; export the table again")
        columns: list[str | int] = list(range(1, len(first) + 1))
        if _is_header(path, first, layout):
            columns = [cell.removeprefix("# ") for cell in first]  # as numpy.savetxt marks it
        else:
            rows = chain([(line, first)], rows)
        label = find_column(columns, layout.label_column, path) if layout.label_column else None
        numbers, labels = [], []
        faults, filled = [""] * len(columns), np.zeros(len(columns), bool)
        for line, cells in rows:
            if label is not None:
                labels.append(cells[label])
                cells[label] = "0"
            numbers.append(_numbers(cells, layout))
            filled |= np.isfinite(numbers[-1])
            for i in np.flatnonzero(~np.isfinite(numbers[-1])):
                filled[i] |= bool(cells[i])
                faults[i] = faults[i] or _fault(line, columns[i], cells[i], not numbers[1:])
    if not numbers:
        raise InputError(f"{path}: the table has no rows of data")
    table = Table(path, tuple(columns), np.stack(numbers), tuple(faults))
    row_index = 0 if columns[0] in ("", "Unnamed: 0") and any(columns[1:]) else None
    kept = [
        i
        for i, name in enumerate(columns)
        if i not in (label, row_index) and (filled[i] or (name and isinstance(name, str)))
    ]
    return replace(table._only(kept), labels=np.array(labels) if labels else None)


def read_cells(path: Path) -> list[list[str]]:
    """Every row of a table, as text."""
    with _opened(path) as rows:
        return [cells for _, cells in rows]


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


def is_number(cell: str) -> bool:
    with suppress(ValueError):
        float(cell)
        return True
    return False


def _inert(text: str) -> str:
    """`text`, so that a spreadsheet shows it rather than runs it as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


@contextmanager
def _opened(path: Path) -> Iterator[Iterator[tuple[int, list[str]]]]:
    with reading(path, "a table"), path.open(encoding="utf-8-sig", errors="replace") as file:
        yield _rows(path, file)


def _rows(path: Path, file: TextIO) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the number of its line. All are equally wide."""
    head = [line.strip(" \n") for line in islice(file, 20) if line.strip()]
    if any("\0" in line for line in head):
        raise InputError(f"{path}: not UTF-8 text (UTF-16, or binary); save it as CSV UTF-8")
    file.seek(0)
    lines = (line.strip(" \n") for line in file)
    reader = csv.reader(lines, delimiter=_separator(head), skipinitialspace=True, strict=True)
    first_line = width = 0
    for row in reader:
        cells = [cell.strip() for cell in row]
        if not any(cells):
            continue
        first_line, width = first_line or reader.line_num, width or len(cells)
        if len(cells) != width:
            raise InputError(
                f"{path}: line {first_line} has {width} cells but line {reader.line_num} has "
                f"{len(cells)}; remove any title or note, leaving one header and equal rows"
            )
        yield reader.line_num, cells


def _separator(lines: Sequence[str]) -> str:
    """The one in most lines. Spaces separate only numbers, since names and labels hold them too."""
    votes = {separator: sum(separator in line for line in lines) for separator in _SEPARATORS}
    votes[" "] = sum(" " in line and all(map(is_number, line.split())) for line in lines)
    best = max(votes, key=votes.__getitem__)
    return best if votes[best] and 2 * votes[best] >= len(lines) else ","


def _is_header(path: Path, cells: Sequence[str], layout: Layout) -> bool:
    if layout.header is not None or not (layout.label_column or "1").isdigit():
        return layout.header is not False
    numbers = [cell for cell in cells if is_number(cell.replace(",", "."))]
    if len(numbers) < 2 or numbers != [str(i) for i in range(len(numbers))]:
        return not numbers and (len(cells) == 1 or len(set(cells)) > 1)  # not "n/a" throughout
    raise InputError(
        f"{path}: the first line, which counts 0, 1, …, may be a header as pandas writes it or "
        "a sample; say which with --header or --no-header"
    )


def _numbers(cells: Sequence[str], layout: Layout) -> Array:
    """The cells as numbers, with NaN for any that is none."""
    if layout.decimal_comma:
        cells = [cell.translate(_DECIMAL_COMMA) for cell in cells]
    try:
        return np.array(list(map(float, cells)))
    except ValueError:
        return np.array([float(cell) if is_number(cell) else np.nan for cell in cells])


def _fault(line: int, column: str | int, cell: str, first: bool) -> str:
    where = f"line {line}, column " + (f'"{column}"' if isinstance(column, str) else str(column))
    if not cell:
        return f"{where} is empty; fill it or drop the row"
    if "," in cell:
        way_on = "remove thousands separators; if 1,5 means 1.5, pass --decimal-comma"
    elif first and not any(map(str.isdigit, cell)) and not is_number(cell):
        way_on = "correct it, keep one header line at most, or name labels with --label-column"
    else:
        way_on = "write it as in -1234.5, or drop the row"
    return f"{where}: {cell!r:.40} is not a finite number; {way_on}"
