"""Streaming samples through the network: all those of a file, or each as it comes."""

from __future__ import annotations

import math
from argparse import Namespace
from typing import Any

import numpy as np

from onespike.backends.lava.bundle.adapters import Table
from onespike.backends.lava.bundle.engine import Engine, Sent, engines, plan_ends
from onespike.backends.lava.bundle.watch import RunError, report, requests

_SYNAPSES_PER_PROCESS = 500_000  # that slow Lava's CPU models about as much as one process
_MOST_SYNAPSES = 30_000_000  # in all copies together, to bound memory


class Recorder:
    """Runs all samples, one each period. Each copy takes `rounds` of them, one after another."""

    def __init__(self, network: Table, inputs: Table, options: Namespace) -> None:
        self.network, self.options = network, options
        self.period, self.populations = network["period"], network["populations"]
        self.times = {int(key): times for key, times in inputs.items() if key != "digest"}
        self.samples = len(next(iter(self.times.values())))
        self.recorded = [i for i, p in enumerate(self.populations) if p["recorded"]]
        self.drain = max(self.populations[index]["frame"] for index in self.recorded) - 1
        copies = options.copies or (1 if options.hardware else self._fastest())
        # In a network with loops, each sample needs what an earlier one has left in its copy.
        self.copies = 1 if network["lanes"] else min(copies, self.samples)
        self.rounds = math.ceil(self.samples / self.copies)

    def _fastest(self) -> int:
        """The copies that finish soonest: they save steps, but each makes a step dearer."""
        processes = len(self.populations) + len(self.network["projections"])
        synapses = self.network["synapses"] + 10 * sum(p["size"] for p in self.populations)
        copies = np.arange(1, max(1, min(self.samples, _MOST_SYNAPSES // synapses)) + 1)
        steps = np.ceil(self.samples / copies) * self.period + self.drain
        cost = steps * (processes + copies * synapses / _SYNAPSES_PER_PROCESS)
        return int(copies[cost.argmin()])

    def run(self, arrays: Table) -> dict[int, Any]:
        """Each recorded population's `(step, neuron)` rows, as if from one copy with no latency."""
        # Lava's compiler and the writing of the recording are silent, for longer on a large job.
        spikes = self.samples * sum(self.populations[index]["size"] for index in self.recorded)
        report("slack", (self.network["synapses"] + spikes) / 1e6)
        rows = {index: bytearray() for index in self.recorded}
        runs = len(plan_ends(self.network, self.options, self.copies).runs)
        steps = self.rounds * self.period + self.drain
        for run, engine in enumerate(engines(self.network, arrays, self.options, self.copies)):
            self.device, self.latency = engine.device, engine.latency
            for step, heard in engine.run(steps + engine.delay, self._inputs):
                if not run:  # the host knows the inputs' spikes
                    heard |= {i: np.flatnonzero(sent) for i, sent in self._inputs(step).items()}
                for index in heard.keys() & rows.keys():
                    rows[index] += self._rows(self.populations[index], step, heard[index]).tobytes()
                report("progress", (run + max(step, 0) / steps) / runs)
        return {index: np.frombuffer(kept, np.int32).reshape(-1, 2) for index, kept in rows.items()}

    def _inputs(self, step: int) -> Sent:
        turn, phase = divmod(step - 1, self.period)
        spikes = {}
        for index, times in self.times.items():
            firing = np.zeros((self.copies, times.shape[1]), bool)
            if 0 <= turn < self.rounds:
                due = times[turn :: self.rounds]
                firing[: len(due)] = due == phase + 1
            spikes[index] = firing.ravel()
        return spikes

    def _rows(self, population: Table, step: int, fired: Any) -> Any:
        """The spikes that belong to a sample: what fires before the first or after it is idle."""
        copy, neuron = np.divmod(fired, population["size"])
        turn = (step - population["frame"]) // self.period
        kept = (0 <= turn < self.rounds) & (copy * self.rounds + turn < self.samples)
        steps = step + copy * self.rounds * self.period
        return np.column_stack([steps, neuron])[kept].astype(np.int32)


def answer_samples(network: Table, arrays: Table, options: Namespace) -> None:
    """Answer each request, the inputs' firing steps for one sample, with the recorded ones."""
    if len(plan_ends(network, options).runs) > 1:
        raise RunError(
            "the outputs have more neurons than a chip's adapters take beside the inputs, so "
            "they cannot be read live; compile a model with fewer, or at a longer --period"
        )
    report("slack", network["synapses"] / 1e6)
    for engine in engines(network, arrays, options):
        steps = _steps_of_a_sample(network, engine.delay)
        for request in requests():
            given = {int(index): np.array(times) for index, times in request.items()}
            report("done", _one_sample(network, engine, steps, given))


def _steps_of_a_sample(network: Table, delay: int) -> int:
    """Whole periods, in which the last spike is heard; with loops, exactly their round."""
    period, lanes = network["period"], network["lanes"]
    last = delay + max(p["window"][1] for p in network["populations"] if p["recorded"])
    if lanes and last > lanes * period:
        raise RunError(
            f"a frame's answer takes {last} steps, {delay} of them in the adapters, and the next "
            f"frame is due after {lanes * period}; record whole sequences instead"
        )
    return int((lanes or math.ceil(last / period)) * period)


def _one_sample(network: Table, engine: Engine, steps: int, given: Sent) -> dict[int, list[int]]:
    """The sample is sent in every period, so that no neuron goes without its inputs."""
    period, populations = network["period"], network["populations"]
    spikes: dict[int, list[tuple[int, int]]] = {
        piece.population: [] for end in engine.outward for piece in end if piece.population >= 0
    }

    def inputs(step: int) -> Sent:
        return {index: times == 1 + (step - 1) % period for index, times in given.items()}

    for step, heard in engine.run(steps, inputs):
        for index, fired in spikes.items():
            if 0 <= step - populations[index]["frame"] < period:
                fired += [(int(neuron), step) for neuron in heard[index]]
        report("progress", None)
    answer = {i: times.tolist() for i, times in given.items() if populations[i]["recorded"]}
    return answer | {i: _firing_steps(populations[i], fired) for i, fired in spikes.items()}


def _firing_steps(population: Table, spikes: list[tuple[int, int]]) -> list[int]:
    first, last = population["window"]
    if [neuron for neuron, _ in sorted(spikes)] != list(range(population["size"])) or not all(
        first <= step <= last for _, step in spikes
    ):
        raise RunError(
            f"the neurons of {population['name']!r} did not each fire once in steps {first} to "
            f"{last}; record a run, and `onespike verify` finds the first spike that differs"
        )
    return [step for _, step in sorted(spikes)]
