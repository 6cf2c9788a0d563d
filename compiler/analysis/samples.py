"""Samples as users hold them, checked and laid out as the model's inputs."""

from __future__ import annotations

import math
import mmap
import os
import reprlib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from onespike.compiler.errors import InputError
from onespike.compiler.ir.layers import LayerGraph
from onespike.compiler.ir.maps import Array
from onespike.compiler.ir.ports import InputPort

Samples = dict[str, Array]  # by input, `(samples, *shape)`

_LARGEST = np.finfo(np.float32).max
_BLOCK = 1 << 18  # values checked at a time


def as_samples(ports: Sequence[InputPort], x: Any) -> Samples:
    """`x` by input: at least one sample, all finite. Arrays keep their type and are not copied.

    `x` is an array, list, data frame or tensor with one row per sample; a dict of these by input;
    or an iterable of batches of either, such as a data loader.
    """
    samples = _gather(ports, x, first=0)
    if not count(samples):
        raise InputError("there are no samples; give at least one")
    for name, values in samples.items():
        _check_finite(name, values)
    return samples


def count(samples: Mapping[str, Array]) -> int:
    return len(next(iter(samples.values())))


def take(samples: Mapping[str, Array], rows: slice | Array) -> Samples:
    """Some of the samples, as `float32`."""
    return {name: np.asarray(_rows(values, rows), np.float32) for name, values in samples.items()}


def name_features(graph: LayerGraph, calibration: Any) -> tuple[LayerGraph, Samples | None]:
    """The graph, keeping the calibration's column names for later tables; and its samples."""
    graph = replace(graph, inputs=_with_features(graph.inputs, calibration))
    return graph, None if calibration is None else as_samples(graph.inputs, calibration)


def _with_features(ports: tuple[InputPort, ...], calibration: Any) -> tuple[InputPort, ...]:
    if isinstance(calibration, Mapping):
        calibration = calibration.get(ports[0].name)
    if isinstance(calibration, list | tuple) and calibration:
        calibration = calibration[0]
    names = tuple(getattr(calibration, "columns", ()))
    named = all(isinstance(name, str) and name for name in names) and len(set(names)) == len(names)
    if named and len(ports) == 1 and len(names) == math.prod(ports[0].shape):
        return (replace(ports[0], features=names),)
    return ports


def find_column(columns: Sequence[object], name: str, table: object = "the table") -> int:
    """The place of the column `name`. An exact match comes before a `folded` one."""
    found = [i for i, column in enumerate(columns) if str(column) == name] or [
        i for i, column in enumerate(columns) if folded(column) == folded(name)
    ]
    if len(found) != 1:
        raise InputError(
            f'{table} needs one column named "{name}", and has {len(found)} among '
            f"{reprlib.repr(list(columns))}; check the name, and that no title is above the header"
        )
    return found[0]


def folded(name: object) -> object:
    """A name, without what people vary in typing it: case, outer spaces and Unicode form."""
    return unicodedata.normalize("NFKC", name).strip().casefold() if isinstance(name, str) else name


def as_array(x: Any) -> Array:
    """A tensor, sparse matrix, masked array or anything that numpy takes, as a plain array."""
    if hasattr(x, "detach"):
        x = x.detach().cpu()
    elif hasattr(x, "toarray"):
        x = x.toarray()
    elif hasattr(x, "filled"):
        x = x.astype(float).filled(np.nan)
    try:
        return np.asarray(x)
    except TypeError as error:
        raise InputError(f"numpy cannot read the values ({error}); convert them first") from None


def _gather(ports: Sequence[InputPort], x: Any, first: int) -> Samples:
    """`x` by input, where `first` is the number that messages give to its first sample."""
    if type(x) is np.ndarray and len(ports) == 1:
        return {ports[0].name: _shaped(ports[0], x, first)}
    if isinstance(x, str | bytes | os.PathLike):
        raise InputError(f"expected samples, not the text {x!r:.80}; load a file first")
    if hasattr(x, "columns"):
        x = _columns(ports, x)
    if isinstance(x, Mapping):
        return _by_name(ports, x, first)
    if isinstance(x, Iterable) and not hasattr(x, "shape"):
        return _joined(ports, x, first)
    if len(ports) > 1:
        raise InputError(f"the model has the inputs {_names(ports)}; give a dict of them by name")
    return {ports[0].name: _shaped(ports[0], as_array(x), first)}


def _columns(ports: Sequence[InputPort], frame: Any) -> Any:
    """A frame's columns in the model's order, wherever their names tell it."""
    columns = list(frame.columns)
    if len(ports) > 1:
        return {p.name: as_array(frame[[columns[find_column(columns, p.name)]]]) for p in ports}
    features = ports[0].features
    if set(map(folded, features)).isdisjoint(map(folded, columns)):
        if frame.shape[1] != math.prod(ports[0].shape):
            raise InputError(
                f'each sample has {frame.shape[1]} columns, but input "{ports[0].name}" takes '
                f"{math.prod(ports[0].shape)}; keep only its columns (on the command line, name "
                "the labels with --label-column, or the inputs as FILE:COLUMN,COLUMN,…)"
            )
        return as_array(frame)
    return as_array(frame[[columns[find_column(columns, name)] for name in features]])


def _by_name(ports: Sequence[InputPort], x: Any, first: int) -> Samples:
    if missing := [port for port in ports if port.name not in x]:
        raise InputError(
            f"there are no samples for the input {_names(missing)}, only for {list(x)}; "
            "use the model's names (on the command line, or pick one array as FILE:KEY)"
        )
    samples = {port.name: _gather([port], x[port.name], first)[port.name] for port in ports}
    counts = {name: len(values) for name, values in samples.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"each input needs the same number of samples, but they have {counts}")
    return samples


def _joined(ports: Sequence[InputPort], items: Iterable[Any], first: int) -> Samples:
    """Items that are each one sample or a batch of them, end to end."""
    parts = []
    for item in items:
        if _is_labelled_batch(ports, item):
            item = item[0]
        if len(ports) == 1 and not (isinstance(item, Mapping) or hasattr(item, "columns")):
            may_be_batch = hasattr(item, "shape")  # a nested list is always one sample
            try:
                item = as_array(item)
            except ValueError:
                raise InputError(f"sample {first}: its rows differ in length") from None
            is_batch = may_be_batch and item.ndim and _fits(ports[0], item.shape[1:])
            if _fits(ports[0], item.shape) or not is_batch:
                item = item[None]
        parts.append(_gather(ports, item, first))
        first += count(parts[-1])
    return {
        port.name: np.concatenate([part[port.name] for part in parts] or [np.empty(0)])
        for port in ports
    }


def _is_labelled_batch(ports: Sequence[InputPort], item: Any) -> bool:
    """Whether `item` is an `(inputs, labels)` pair, as data loaders yield."""
    return (
        len(ports) == 1
        and isinstance(item, tuple | list)
        and len(item) == 2
        and hasattr(item[0], "shape")
        and tuple(item[0].shape) != tuple(np.shape(item[1]))
        and _fits(ports[0], tuple(item[0].shape[1:]))
        and len(item[0].shape) > 1
        and tuple(np.shape(item[1])[:1]) == tuple(item[0].shape[:1])
    )


def _fits(port: InputPort, shape: tuple[int, ...]) -> bool:
    """Whether a sample is flat or has the port's shape, axes of length 1 aside."""
    axes = [n for n in shape if n != 1]
    return axes in ([n for n in port.shape if n != 1], [math.prod(port.shape)])


def _shaped(port: InputPort, x: Array, first: int) -> Array:
    if x.dtype.kind not in "fiub":
        if x.ndim == 1 and len(x) and isinstance(x[0], list | np.ndarray):  # a column of samples
            return _joined([port], x, first)[port.name]
        x = _numbers(port, x, first)
    if x.ndim and x.shape[1:] == port.shape:
        return x
    if x.ndim and _fits(port, x.shape[1:]):
        return x.reshape(len(x), *port.shape)
    way_on = f"give an array of {('samples', *port.shape)}, or flat rows".replace("'", "")
    if _fits(port, x.shape):
        way_on = "for a single sample, add a first axis: x[None]"
    elif sorted(x.shape[1:]) == sorted(port.shape):
        way_on = "transpose the axes to the model's order"
    raise InputError(
        f'sample {first} has the shape {x.shape[1:]}, but input "{port.name}" takes {port.shape}; '
        + way_on
    )


def _numbers(port: InputPort, x: Array, first: int) -> Array:
    """Floats for an array of objects, as a data frame of mixed types gives."""
    numbers = np.empty(x.shape)
    for index, value in np.ndenumerate(x):
        if x.dtype.kind == "O" and hasattr(value, "__float__") and not isinstance(value, complex):
            with suppress(TypeError, ValueError, OverflowError):
                numbers[index] = value
                continue
        raise InputError(
            f'sample {first + sum(index[:1])} of input "{port.name}" holds '
            f"{str(value)!r:.60}, which is not a real number; convert or drop it"
        )
    return numbers


def _rows(x: Array, rows: slice | Array) -> Array:
    """`x[rows]`. A file that is mapped for reading gives back the pages that were read before."""
    if not x.flags.writeable:
        owner: Any = x
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if isinstance(owner, mmap.mmap) and memoryview(owner).readonly:
            owner.madvise(mmap.MADV_DONTNEED)
    return x[rows]


def _check_finite(name: str, x: Array) -> None:
    if x.dtype.kind != "f":
        return
    step = _BLOCK * len(x) // x.size + 1
    for start in range(0, len(x), step):
        usable = np.abs(_rows(x, slice(start, start + step))) <= _LARGEST
        if not usable.all():
            sample, *place = np.argwhere(~usable)[0].tolist()
            raise InputError(
                f'sample {start + sample} of input "{name}" holds {x[start + sample][tuple(place)]}'
                f" at {place}; every value must be a finite float32, so fill it or drop the sample"
            )


def _names(ports: Sequence[InputPort]) -> str:
    return ", ".join(f'"{port.name}"' for port in ports)
