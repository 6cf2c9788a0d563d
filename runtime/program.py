"""A compiled program, and running it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from onespike.compiler.circuit import Circuit
from onespike.compiler.errors import InputError
from onespike.compiler.ideal.guarantee import Guarantee
from onespike.compiler.layers import Values
from onespike.compiler.loihi.code import GridCode
from onespike.compiler.maps import Array
from onespike.compiler.ports import layer_values
from onespike.compiler.source import Source
from onespike.runtime.accuracy import Accuracy, Scores
from onespike.runtime.arguments import check_type
from onespike.runtime.batches import Advance, in_batches
from onespike.runtime.formats.files import PathLike
from onespike.runtime.progress import Progress
from onespike.runtime.samples import Samples, as_samples, count, take
from onespike.runtime.spread import chunks, spread
from onespike.runtime.stats import Stats
from onespike.runtime.suspects import Suspects, Usual, check_kind, find_suspects, judge_suspects

if TYPE_CHECKING:
    from onespike.runtime.saturation import Clipping

R = TypeVar("R")


class Chunk(NamedTuple):
    """Some samples of a call, from its sample `first` on, with all their firing times."""

    first: int
    samples: Samples
    inputs: Values
    times: Array


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A network of single spikes, with the source model that it stands for.

    An ideal program that was compiled with `epsilon` has a `guarantee`.
    """

    circuit: Circuit
    source: Source
    accuracy: Accuracy
    usual: Usual
    guarantee: Guarantee | None = None

    @cached_property
    def target(self) -> str:
        on_grid = isinstance(next(iter(self.circuit.codes.values())), GridCode)
        return "loihi" if on_grid else "ideal"

    @cached_property
    def stats(self) -> Stats:
        return Stats.of(self.circuit.graph)

    def run(
        self,
        x: Any,
        backend: str = "cpu",
        *,
        seed: int | None = None,
        saturate: bool = False,
        executor: Executor | None = None,
        lava_python: PathLike | None = None,
    ) -> Any:
        """The outputs for samples `x`, decoded from spikes; a dict by name if there are several.

        Raises `SaturationError` if samples outside the compiled ranges put the error clearly past
        the pass mark, unless `saturate` accepts their clipped results.
        """
        samples = as_samples(self.circuit.inputs, x)
        if not saturate:
            check_kind(self, samples, seed)
        read = Program._outputs if saturate else Program._checked_outputs
        results: dict[str, Array] = {}
        suspects, done = [], 0
        for outputs, found in self.simulate(samples, read, backend, seed, executor, lava_python):
            done = _fill(results, outputs, done, count(samples))
            if found:
                suspects.append(found)
        if suspects:
            judge_suspects(self.accuracy, suspects, done)
        return results if len(results) > 1 else next(iter(results.values()))

    def trace(
        self,
        x: Any,
        backend: str = "cpu",
        *,
        seed: int | None = None,
        executor: Executor | None = None,
        lava_python: PathLike | None = None,
    ) -> dict[str, Array]:
        """Each population's firing times, `(samples, neurons)`, on each sample's own clock."""
        samples = as_samples(self.circuit.inputs, x)
        results: dict[str, Array] = {}
        done = 0
        for times in self.simulate(samples, Program._times, backend, seed, executor, lava_python):
            done = _fill(results, times, done, count(samples))
        return results

    def save(self, path: PathLike) -> None:
        """Write the program, with its source model, to a `.spk` file."""
        from onespike.runtime.formats.storage import save

        save(self, path)

    def encode(self, x: Any) -> dict[str, Array]:
        """The input populations' firing times for samples `x`."""
        samples = as_samples(self.circuit.inputs, x)
        return self._spikes(layer_values(self.circuit.inputs, take(samples, slice(None))))

    def decode(self, times: Array, layer: str) -> Array:
        """A layer's values, from all firing times `(samples, neurons)`."""
        return self.circuit.codes[layer].decode(times[:, self.circuit.graph.columns[layer]])

    def scores(self, times: Array) -> Scores:
        """The floats on which error is measured, from all firing times."""
        return {p.name: p.scores(self.decode(times, p.layer)) for p in self.circuit.outputs}

    def score(self, samples: Samples, seed: int | None = None) -> Scores:
        """The scores of samples, simulated on the CPU."""
        parts = list(self.simulate(samples, Program._scores, seed=seed))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def simulate(
        self,
        samples: Samples,
        read: Callable[[Program, Chunk], R],
        backend: str = "cpu",
        seed: int | None = None,
        executor: Executor | None = None,
        lava_python: PathLike | None = None,
    ) -> Iterator[R]:
        """What `read` makes of each chunk of the samples, in order. An executor pickles `read`."""
        total, graph = count(samples), self.circuit.graph
        if backend == "lava" and self.target == "loihi":
            work = partial(self._in_lava, read, lava_python)
            yield from in_batches(work, samples, graph.neurons, executor)
        elif backend == "cpu":
            if seed is None and self.target == "ideal":
                seed = int(np.random.default_rng().integers(2**62))
            jobs = ((rows.start, take(samples, rows)) for rows in chunks(total, graph.neurons))
            results = spread(partial(self._on_cpu, read, seed), jobs, executor, brief=True)
            with Progress("Simulating", total) as advance:
                for result, rows in zip(results, chunks(total, graph.neurons), strict=True):
                    advance(rows.stop - rows.start)
                    yield result
        else:
            choices = '"cpu" or "lava"' if self.target == "loihi" else '"cpu"'
            raise InputError(f"a program for {self.target} runs on {choices}, not {backend!r}")

    @cached_property
    def simulator(self) -> Any:
        if self.target == "loihi":
            from onespike.backends import cpu

            return cpu.Simulator(self.circuit.graph)
        from onespike.backends import formal

        return formal.Simulator(self.circuit.graph)

    @cached_property
    def clipping(self) -> Clipping:
        from onespike.runtime.saturation import Clipping  # numba is slow to import

        return Clipping(self.circuit)

    @cached_property
    def usual_counts(self) -> Array:
        return np.array([self.usual.clipped.get(layer, 0) for layer in self.clipping.layers])

    def __repr__(self) -> str:
        from onespike.runtime.report.summary import of_program

        return str(of_program(self))

    def _repr_html_(self) -> str:
        from onespike.runtime.report.summary import of_program

        return of_program(self).html()

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _spikes(self, inputs: Values) -> dict[str, Array]:
        return {name: self.circuit.codes[name].encode(values) for name, values in inputs.items()}

    def _on_cpu(
        self, read: Callable[[Program, Chunk], R], seed: int | None, job: tuple[int, Samples]
    ) -> R:
        first, samples = job
        inputs = layer_values(self.circuit.inputs, samples)
        noise = {"seed": seed} if self.target == "ideal" else {}
        times = self.simulator.run(self._spikes(inputs), first_sample=first, **noise)
        return read(self, Chunk(first, samples, inputs, times))

    def _in_lava(
        self,
        read: Callable[[Program, Chunk], R],
        python: PathLike | None,
        progress: Advance,
        job: tuple[int, Samples],
    ) -> R:
        from onespike.backends import lava

        first, samples = job
        inputs, graph = layer_values(self.circuit.inputs, samples), self.circuit.graph
        recording = lava.run(graph, self._spikes(inputs), python=python, progress=progress)
        return read(self, Chunk(first, samples, inputs, recording.times(graph, first)))

    def _times(self, chunk: Chunk) -> dict[str, Array]:
        return {name: chunk.times[:, at] for name, at in self.circuit.graph.columns.items()}

    def _scores(self, chunk: Chunk) -> Scores:
        return self.scores(chunk.times)

    def _outputs(self, chunk: Chunk) -> tuple[dict[str, Array], Suspects | None]:
        ports = self.circuit.outputs
        return {p.name: p.tensor(self.decode(chunk.times, p.layer)) for p in ports}, None

    def _checked_outputs(self, chunk: Chunk) -> tuple[dict[str, Array], Suspects | None]:
        return self._outputs(chunk)[0], find_suspects(self, chunk)


def check_is_program(value: object) -> None:
    check_type(value, Program, "a program, as onespike.compile and onespike.load give")


def _fill(whole: dict[str, Array], part: Mapping[str, Array], start: int, total: int) -> int:
    """Put a chunk's rows in their place, and tell where the next chunk's begin."""
    for name, rows in part.items():
        if len(rows) == total:
            whole[name] = rows
            continue
        if name not in whole:
            whole[name] = np.empty((total, *rows.shape[1:]), rows.dtype)
        whole[name][start : start + len(rows)] = rows
    return start + len(rows)
