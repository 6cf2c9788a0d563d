"""Arrays in the format of an `.npz` file, whose bytes depend on the arrays alone."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np


def write_archive(file: BinaryIO, arrays: Mapping[str, Any], compress: bool) -> None:
    """At zip's lightest compression, since numpy's own is several times slower on spikes."""
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(file, "w", method, compresslevel=1) as zipped:
        for key, array in arrays.items():
            with zipped.open(f"{key}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, np.asarray(array), allow_pickle=False)


def archive(arrays: Mapping[str, Any]) -> bytes:
    """The compressed bytes, for a bundle."""
    file = io.BytesIO()
    write_archive(file, arrays, compress=True)
    return file.getvalue()
