"""Running samples through a circuit on a backend, a chunk at a time."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from onespike.backends.backend import Backend, Interpreter, Simulator
from onespike.backends.table import choose_backend
from onespike.compiler.analysis.samples import Samples, count, take
from onespike.compiler.ir.circuit import Circuit
from onespike.compiler.ir.layers import Values
from onespike.compiler.ir.maps import Array
from onespike.compiler.ir.ports import layer_values
from onespike.compiler.progress import Progress
from onespike.runtime.batches import in_batches
from onespike.runtime.spread import chunks, spread

R = TypeVar("R")


class Chunk(NamedTuple):
    """Some samples of a call, from its sample `first` on, with all their firing times."""

    first: int
    samples: Samples
    inputs: Values
    times: Array


@dataclass(frozen=True, eq=False)
class Simulation:
    """A circuit for the `target` of this name, set up on a backend when it is first used."""

    circuit: Circuit
    target: str
    backend: str = "cpu"
    python: Interpreter = None

    @cached_property
    def simulator(self) -> Simulator:
        assert self._backend.simulator
        return self._backend.simulator(self.circuit.graph, self.python)

    def run(
        self,
        samples: Samples,
        read: Callable[[Chunk], R],
        seed: int | None = None,
        executor: Executor | None = None,
    ) -> Iterator[R]:
        """What `read` makes of each chunk of the samples, in order. An executor pickles `read`."""
        total, neurons = count(samples), self.circuit.graph.neurons
        work = partial(self._chunk, read, secrets.randbits(62) if seed is None else seed)
        if not self._backend.threaded:
            yield from in_batches(work, samples, neurons, executor)
            return
        jobs = ((rows.start, take(samples, rows)) for rows in chunks(total, neurons))
        results = spread(work, jobs, executor, brief=True)
        with Progress("Simulating", total) as advance:
            for result, rows in zip(results, chunks(total, neurons), strict=True):
                advance(rows.stop - rows.start)
                yield result

    @cached_property
    def _backend(self) -> Backend:
        return choose_backend(self.backend, self.target, "simulator")

    def _chunk(self, read: Callable[[Chunk], R], seed: int, job: tuple[int, Samples]) -> R:
        first, samples = job
        inputs = layer_values(self.circuit.inputs, samples)
        times = self.simulator.run(self.circuit.encode(inputs), first_sample=first, seed=seed)
        return read(Chunk(first, samples, inputs, times))

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def output_values(target: str, circuit: Circuit) -> Callable[[Samples], Values]:
    """The function from samples to the values of the circuit's output layers, on the CPU."""
    simulation = Simulation(circuit, target)

    def run(samples: Samples) -> Values:
        parts = list(simulation.run(samples, lambda chunk: circuit.output_values(chunk.times), 0))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    return run
