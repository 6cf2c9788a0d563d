"""Arrays as the bytes of an `.npz` file, for a bundle."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any

import numpy as np


def archive(arrays: Mapping[str, Any]) -> bytes:
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()
