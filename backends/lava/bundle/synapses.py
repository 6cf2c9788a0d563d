"""A projection's weights, written out as a matrix."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from onespike.backends.lava.bundle.adapters import Table


def own(arrays: Table, prefix: str) -> Table:
    """The arrays of one population or projection, such as "projection3."."""
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def written_out(network: Table, arrays: Table, index: int) -> Any:
    """The weights of a projection, as a sparse matrix of `(targets, sources)`."""
    projection, arrays = network["projections"][index], own(arrays, f"projection{index}.")
    source, target = (network["populations"][projection[end]] for end in ("source", "target"))
    size = target["size"], source["size"]
    if "matrix" in arrays:
        return sparse.csr_matrix(arrays["matrix"])
    if "weights" in arrays:
        return sparse.csr_matrix((arrays["weights"], (arrays["targets"], arrays["sources"])), size)
    kernel, conv = arrays["kernel"], projection["conv"]
    taps = _taps(source["shape"], target["shape"], kernel.shape, **conv) if conv else arrays["taps"]
    # Each tap of a kernel joins all channels of an output position to those of one input position.
    outputs, inputs = kernel.shape[2:]
    matrix = sparse.csr_matrix(size, dtype=np.int32)
    for reads, tap in zip(taps.T, kernel.reshape(-1, outputs, inputs), strict=True):
        present = np.flatnonzero(reads >= 0)
        positions = sparse.csr_matrix(
            (np.ones(len(present), np.int32), (present, reads[present])),
            (size[0] // outputs, size[1] // inputs),
        )
        matrix += sparse.kron(positions, sparse.csr_matrix(tap), format="csr").astype(np.int32)
    return matrix


def _taps(source: Any, target: Any, kernel: Any, stride: Any, padding: Any) -> Any:
    """The input position that each tap of a `Conv` reads, `(output positions, taps)`, or -1."""
    places = np.arange(source[0] * source[1]).reshape(source[:2])
    padded = np.pad(places, [(pad, pad) for pad in padding], constant_values=-1)
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel[:2])
    return windows[:: stride[0], :: stride[1]].reshape(target[0] * target[1], -1)
