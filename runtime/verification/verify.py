"""Verification: the spikes' accuracy against onnxruntime, and Lava's spikes against the CPU's."""

from __future__ import annotations

import math
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from onespike.compiler.errors import InputError
from onespike.compiler.ideal.model import check_count
from onespike.compiler.maps import Array
from onespike.runtime.accuracy import Tally
from onespike.runtime.formats.files import PathLike
from onespike.runtime.program import Chunk, Program, check_is_program
from onespike.runtime.samples import Samples, as_samples, count, take
from onespike.runtime.verification.labels import Classifier
from onespike.runtime.verification.layer_errors import layer_errors
from onespike.runtime.verification.recording import Comparison, compare
from onespike.runtime.verification.trials import Trials, run_trials

LAVA_SAMPLES = 20
_EXAMPLES = 200  # samples that are kept, for the plots and the error of each layer


class LayerReport(NamedTuple):
    """`error` is relative to the layer's own spread, and None where the samples give it none.

    `saturation` is the share of its values that lay at or past an open end of their range.
    """

    name: str
    neurons: int
    error: float | None
    saturation: float


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """Two verdicts: on accuracy, over all `samples`, and on `spikes`, if they were compared.

    `errors` has each part of the outputs that is judged, and `error` is the worst. `agreement`
    is the share of samples for which the program chooses the source's class, and `accuracy` the
    share for which it chooses the label. A program's ε–δ guarantee is put to `trials` as well.
    """

    program: Program
    samples: int
    errors: Mapping[str, float]
    error: float
    lower_bound: float
    agreement: float | None
    accuracy: float | None
    source_accuracy: float | None
    spikes: Comparison | None
    trials: Trials | None
    saturation: Mapping[str, float]
    examples: Samples  # evenly spaced among the samples, the first included
    mismatched: Samples | None  # the sample of the first mismatch
    seed: int

    @property
    def worst(self) -> str:
        return max(self.errors, key=self.errors.__getitem__)

    @property
    def pass_mark(self) -> float:
        return self.program.accuracy.mark

    @property
    def accurate(self) -> bool:
        """False only if the error is past the pass mark by more than chance explains."""
        return self.lower_bound <= self.pass_mark

    @property
    def spike_mismatches(self) -> int | None:
        return self.spikes.mismatches if self.spikes else None

    @property
    def passed(self) -> bool:
        claim_stands = self.trials is None or self.trials.passed
        return self.accurate and claim_stands and not self.spike_mismatches

    def __bool__(self) -> bool:
        """So that `assert verify(...)` can fail."""
        return self.passed

    @cached_property
    def layers(self) -> tuple[LayerReport, ...]:
        graph = self.program.circuit.graph
        return tuple(
            LayerReport(name, graph[name].size, error, self.saturation[name])
            for name, error in layer_errors(self.program, self.examples, self.seed).items()
        )

    def as_dict(self) -> dict[str, Any]:
        """Plain values for JSON, under keys that later releases keep."""
        first, trials = self.spikes and self.spikes.first, self.trials
        return {
            "passed": self.passed,
            "accurate": self.accurate,
            "samples": self.samples,
            "error": _finite(self.error),
            "lower_bound": _finite(self.lower_bound),
            "pass_mark": self.pass_mark,
            "errors": {part: _finite(error) for part, error in self.errors.items()},
            "agreement": self.agreement,
            "accuracy": self.accuracy,
            "source_accuracy": self.source_accuracy,
            "spike_mismatches": self.spike_mismatches,
            "spike_samples": self.spikes.samples if self.spikes else 0,
            "spikes_compared": self.spikes.spikes if self.spikes else 0,
            "device": self.spikes.device if self.spikes else None,
            "first_mismatch": asdict(first) | {"step": first.step} if first else None,
            "trials": trials and asdict(trials) | {"passed": trials.passed},
            "layers": [layer._asdict() for layer in self.layers],
        }

    def save(self, path: PathLike) -> None:
        """Write the report as one HTML page that needs no other file and no network."""
        from onespike.runtime.report.page import save_page

        save_page(self, path)

    def __repr__(self) -> str:
        from onespike.runtime.report.summary import of_report

        return str(of_report(self))

    def _repr_html_(self) -> str:
        from onespike.runtime.report.summary import of_report

        return of_report(self).html()


def verify(
    program: Program,
    x: Any,
    labels: Any = None,
    backend: str | None = None,
    *,
    recording: PathLike | None = None,
    lava_samples: int = LAVA_SAMPLES,
    seed: int = 0,
    executor: Executor | None = None,
    lava_python: PathLike | None = None,
) -> Report:
    """Measure the program's error on all samples `x`, and compare its spikes with Lava's.

    With the `backend` "lava", the first `lava_samples` samples run there; with a `recording`, its
    spikes are compared instead; with "cpu", none are. The default is "lava" where that can run.
    """
    check_is_program(program)
    if backend is None:
        can_run = program.target == "loihi" and (lava_python or find_spec("lava"))
        backend = "lava" if can_run and recording is None else "cpu"
    if backend not in ("cpu", "lava"):
        raise InputError(f'there is no backend {backend!r}; choose "cpu" or "lava"')
    if backend == "lava" and recording is not None:
        raise InputError("compare with a run in Lava or with a recording, not both; leave one out")
    check_count("lava_samples", lava_samples)
    samples, classifier = as_samples(program.circuit.inputs, x), Classifier.of(program.circuit)
    total = count(samples)
    truth = None if labels is None else classifier.as_labels(labels, total)

    spikes = None
    if backend == "lava" or recording is not None:
        compared = take(samples, slice(lava_samples)) if recording is None else samples
        spikes = compare(program, compared, recording, executor=executor, lava_python=lava_python)
    parts = program.simulate(samples, partial(_measure, classifier), seed=seed, executor=executor)
    tally, clipped, *choices = zip(*parts, strict=True)
    whole, (chosen, wanted) = sum(tally[1:], tally[0]), map(np.concatenate, choices)

    errors = np.sqrt(whole.errors / total).tolist()
    values = [total * program.circuit.units(layer) for layer in program.clipping.layers]
    shares = (np.sum(clipped, axis=0) / values).tolist()
    first = spikes and spikes.first
    return Report(
        program,
        samples=total,
        errors=dict(zip(program.accuracy.parts, errors, strict=True)),
        error=whole.error,
        lower_bound=program.accuracy.lower_bound(whole),
        agreement=_share(chosen, wanted if classifier.scores > 1 or truth is not None else None),
        accuracy=_share(chosen, truth),
        source_accuracy=_share(wanted, truth),
        spikes=spikes,
        trials=run_trials(program, samples, None, seed, executor) if program.guarantee else None,
        saturation=dict(zip(program.clipping.layers, shares, strict=True)),
        examples=take(samples, np.linspace(0, total - 1, min(total, _EXAMPLES)).astype(int)),
        mismatched=take(samples, np.array([first.sample])) if first else None,
        seed=seed,
    )


def _measure(
    classifier: Classifier, program: Program, chunk: Chunk
) -> tuple[Tally, Array, Array, Array]:
    got, want = program.scores(chunk.times), program.source.scores(chunk.samples)
    clipped = program.clipping.count(chunk.inputs, chunk.times).sum(0)
    tally = program.accuracy.tally(got, want)
    return tally, clipped, classifier.choose(got), classifier.choose(want)


def _share(chosen: Array, right: Array | None) -> float | None:
    return None if right is None else float(np.mean(chosen == right))


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
