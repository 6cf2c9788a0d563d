"""A recording: the spikes of one run of a bundle, and what they were made from."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from onespike.compiler.errors import MisfireError
from onespike.compiler.ir.maps import Array
from onespike.compiler.ir.spiking import Population, SpikingGraph
from onespike.compiler.targets.loihi.lif import frame, step_type
from onespike.compiler.versioning import Migration, migrated

FORMAT = "onespike recording"
MIGRATIONS: tuple[Migration, ...] = ()  # each leads from one version of the header to the next
DEVICES = {
    "cpu": "Lava's CPU models",
    "loihi2": "Loihi 2",
    "nest": "NEST",
    "brian2": "Brian2",
    "spinnaker": "SpiNNaker",
}


class Header(msgspec.Struct):
    """The schema of a recording's header, in its newest version. Other keys are for people."""

    device: str
    network: str
    inputs: str
    samples: int
    populations: list[str]
    missed_resets: Annotated[int, msgspec.Meta(ge=0)] = 0


@dataclass(frozen=True, eq=False)
class Recording:
    """`spikes` holds a `(step, neuron)` row for each spike of each recorded population.

    Steps count as if one copy of the network had taken all `samples`, one each period, with no
    latency to or from the host. `network` and `inputs` are the digests of what was deployed.
    A device that resets its neurons by a forced spike leaves those out, and counts any it missed.
    """

    device: str
    network: str
    inputs: str
    samples: int
    spikes: Mapping[str, Array]
    missed_resets: int = 0

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Recording:
        """Read the contents of a recording.npz. Raises ValueError for what is not one."""
        if "header" not in arrays or arrays["header"].shape or arrays["header"].dtype.kind != "U":
            raise ValueError("it has no header")
        document = migrated(json.loads(str(arrays["header"])), FORMAT, MIGRATIONS)
        header = msgspec.convert(document, Header)
        if header.device not in DEVICES:
            raise ValueError("it names no known device")
        names = header.populations
        spikes = {name: arrays.get(f"spikes{k}", np.empty(0)) for k, name in enumerate(names)}
        if not names or list(spikes) != names:
            raise ValueError("its populations are not a list of distinct names")
        for k, rows in enumerate(spikes.values()):
            if rows.shape[1:] != (2,) or rows.dtype.kind != "i":
                raise ValueError(f'"spikes{k}" is missing, or is not rows of a step and a neuron')
        origin = header.device, header.network, header.inputs, header.samples
        return cls(*origin, spikes, header.missed_resets)

    def times(self, graph: SpikingGraph, first_sample: int = 0) -> Array:
        """The firing steps of all populations, as the CPU backend lays them out."""
        return np.hstack(
            [
                firing_steps(p, int(graph.period), self.samples, self.spikes[p.name], first_sample)
                for p in graph.populations
            ]
        )


def counts_and_steps(
    population: Population, period: int, samples: int, rows: Array
) -> tuple[Array, Array]:
    """From `(step, neuron)` rows, how often each neuron fired for each sample, and one such step.

    Both are `(samples, neurons)`, and steps are on each sample's own clock.
    """
    steps, neurons = rows.astype(np.int64).T
    turns = ((steps - frame(population)) // period).clip(0, samples - 1)
    slots, shape = turns * population.size + neurons, (samples, population.size)
    counts = np.bincount(slots, minlength=samples * population.size)
    times = np.zeros(len(counts), np.int64)
    times[slots] = steps - turns * period
    return counts.reshape(shape), times.reshape(shape)


def firing_steps(
    population: Population, period: int, samples: int, rows: Array, first_sample: int = 0
) -> Array:
    """`(samples, neurons)`, each on its sample's own clock, from `(step, neuron)` rows."""
    assert population.window
    counts, times = counts_and_steps(population, period, samples, rows)
    first, last = population.window
    wrong = (counts != 1) | (times < first) | (times > last)
    if wrong.any():
        sample, neuron = slot = divmod(int(wrong.argmax()), population.size)
        what = f"at step {times[slot]}" if counts[slot] == 1 else f"{counts[slot]} times"
        raise MisfireError(
            f'in Lava, neuron {neuron} of "{population.name}" fired {what} for sample '
            f"{first_sample + sample}, not once in steps {first} to {last}; "
            "`onespike verify` finds the first spike that differs from the CPU's"
        )
    return times.astype(step_type(last))
