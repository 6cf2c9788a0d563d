"""The network as Lava's stock processes, each of which has a model for the chip."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from lava.proc.dense.process import Dense
from lava.proc.lif.process import LIF, LIFReset
from lava.proc.sparse.process import DelaySparse, Sparse
from lava.utils.weightutils import SignMode
from scipy import sparse

Table = Mapping[str, Any]  # an entry of network.json, or the arrays of an .npz file


class Network:
    """`copies` of a network side by side in one set of processes. Populations go by their index.

    `neurons` holds each population's process, and `entries` the ports that each input must reach.
    """

    def __init__(self, network: Table, arrays: Table, copies: int = 1) -> None:
        self.neurons: dict[int, Any] = {}
        self.entries: dict[int, list[Any]] = {}
        self.synapses: list[Any] = []
        populations = network["populations"]
        for index, population in enumerate(populations):
            if population["neuron"]:
                own = _own(arrays, f"population{index}.")
                self.neurons[index] = _neurons(population, own, copies)
            else:
                self.entries[index] = []
        for index, projection in enumerate(network["projections"]):
            source, target = projection["source"], projection["target"]
            own = _own(arrays, f"projection{index}.")
            if projection["conv"]:
                synapses = _conv(projection["conv"], own["kernel"], populations[source]["shape"])
            else:
                size = populations[target]["size"], populations[source]["size"]
                synapses = _synapses(projection, own, size, copies)
            if source in self.entries:
                self.entries[source].append(synapses.s_in)
            else:
                join(self.neurons[source].s_out, synapses.s_in)
            join(synapses.a_out, self.neurons[target].a_in)
            self.synapses.append(synapses)


def join(source: Any, target: Any) -> None:
    """Connect two ports of one size."""
    (source if source.shape == target.shape else source.reshape(target.shape)).connect(target)


def _own(arrays: Table, prefix: str) -> Table:
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def _neurons(population: Table, arrays: Table, copies: int) -> Any:
    shape = (population["shape"][0] * copies, *population["shape"][1:])
    each = {key: np.tile(values, copies).reshape(shape) for key, values in arrays.items()}
    kind = LIFReset if "reset_interval" in population["neuron"] else LIF
    return kind(shape=shape, **population["neuron"], **each)


def _conv(conv: Table, kernel: Any, shape: list[int]) -> Any:
    """Lava convolves where ONNX correlates, so the kernel is flipped."""
    from lava.proc.conv.process import Conv  # takes a second to import

    weight = kernel[::-1, ::-1].transpose(2, 0, 1, 3).astype(np.int32)
    return Conv(weight=weight, input_shape=tuple(shape), **conv)


def _synapses(projection: Table, arrays: Table, size: tuple[int, int], copies: int) -> Any:
    # Left to guess the signs, Lava would clip -256 in a matrix with no positive weight.
    number_format = {"weight_exp": projection["exponent"], "sign_mode": SignMode.MIXED}
    if "matrix" in arrays and copies == 1 and not projection["delay"]:
        return Dense(weights=arrays["matrix"].astype(np.int32), **number_format)
    weights = sparse.block_diag([_matrix(arrays, size)] * copies, format="csr", dtype=np.int32)
    if not projection["delay"]:
        return Sparse(weights=weights, **number_format)
    delays = weights.astype(bool).astype(int) * projection["delay"]
    return DelaySparse(weights=weights, delays=delays, **number_format)


def _matrix(arrays: Table, size: tuple[int, int]) -> Any:
    """A projection's weights as a sparse matrix of `(targets, sources)`."""
    if "matrix" in arrays:
        return sparse.csr_matrix(arrays["matrix"])
    if "weights" in arrays:
        return sparse.csr_matrix((arrays["weights"], (arrays["targets"], arrays["sources"])), size)
    # Each tap of a kernel joins all channels of an output position to those of one input position.
    outputs, inputs = arrays["kernel"].shape[2:]
    matrix = sparse.csr_matrix(size, dtype=np.int32)
    for reads, tap in zip(
        arrays["taps"].T, arrays["kernel"].reshape(-1, outputs, inputs), strict=True
    ):
        present = np.flatnonzero(reads >= 0)
        positions = sparse.csr_matrix(
            (np.ones(len(present), np.int32), (present, reads[present])),
            (size[0] // outputs, size[1] // inputs),
        )
        matrix += sparse.kron(positions, sparse.csr_matrix(tap), format="csr").astype(np.int32)
    return matrix
