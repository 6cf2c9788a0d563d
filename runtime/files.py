"""Files that users hand over or ask for: read with suspicion, written whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from onespike.backends.archives import write_archive
from onespike.compiler.arguments import check_path
from onespike.compiler.errors import InputError, OnespikeError
from onespike.compiler.ir.maps import Array
from onespike.runtime.signals import unwinding

PathLike = str | os.PathLike[str]

MAX_UNPACKED = 4 << 30  # bytes in all the arrays of one archive


@contextmanager
def reading(path: PathLike, what: str) -> Iterator[None]:
    """Report a failure to parse `path`, which should be `what` ("a recording"), as bad input."""
    check_path(path)
    try:
        yield
    except OnespikeError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot read it as {what}: {error.strerror or error}") from error
    except Exception as error:  # zipfile, zlib and numpy raise a dozen kinds on damaged bytes
        cause = str(error) or type(error).__name__
        if "pickle" in cause or "Python objects" in cause:
            cause = "it holds pickled objects, which could run code and are never loaded"
        raise InputError(f"{path}: damaged, or not {what} ({cause}); write it again") from error


def read_arrays(
    path: PathLike, what: str, wanted: Callable[[str], bool] = lambda key: True
) -> dict[str, Array]:
    """The arrays of an `.npz`-style archive by key, with their checksums verified."""
    arrays = {}
    with reading(path, what), zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > MAX_UNPACKED:
            raise InputError(
                f"{path}: unpacks to {unpacked / 2**30:.1f} GiB, past the limit of "
                f"{MAX_UNPACKED >> 30} GiB for an archive; use fewer samples or a smaller model"
            )
        for member in archive.infolist():
            key = member.filename.removesuffix(".npy")
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("its compression is not zip's usual one")  # so it has no bound
            if wanted(key):
                with archive.open(member) as stream:
                    arrays[key] = np.lib.format.read_array(stream, allow_pickle=False)
                    if stream.read(1):  # the checksum is tested only at a member's end
                        raise ValueError(f'"{key}" is longer than its header says')
    return arrays


def write_arrays(path: PathLike, arrays: Mapping[str, Array], compress: bool = False) -> None:
    with writing(path) as file:
        write_archive(file, arrays, compress)


def check_writable(path: Path, sources: Iterable[Path]) -> None:
    """Refuse, before the work is done, a `path` that cannot be written or is among `sources`."""
    if not os.access(path, os.F_OK):
        if not os.access(path.parent, os.W_OK):
            raise InputError(f"{path}: its folder is missing or read-only; choose another place")
    elif path.is_dir():
        raise InputError(f"{path}: it is a folder; give the name of a file")
    elif any(map(path.samefile, sources)):
        raise InputError(f"{path}: it is also an input, which would be lost; choose another name")


@contextmanager
def writing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that replaces `path` once it is complete. After a failure, `path` is as it was."""
    check_path(path)
    try:
        if Path(path).exists() and not Path(path).is_file():  # never replace a pipe or a device
            with Path(path).open("wb") as file:
                yield file
            return
        target = Path(path).resolve()
        draft = target.with_name(f".onespike-{secrets.token_hex(8)}")
        with unwinding():
            try:
                with draft.open("xb") as file:
                    if target.exists():
                        shutil.copymode(target, draft)
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{path}: cannot write it: {error.strerror or error}; choose another place"
        ) from error
