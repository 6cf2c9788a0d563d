"""Stream samples through the network, one each period, and collect its spikes step by step."""

from __future__ import annotations

import math
import shutil
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from lava.magma.core.model.py.model import AbstractPyProcessModel
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2HwCfg, Loihi2SimCfg
from lava.proc.io.extractor import Extractor, PyLoihiExtractorModel
from lava.proc.io.injector import Injector, PyLoihiInjectorModel
from lava.proc.lif.process import LIF
from lava.proc.sparse.process import Sparse
from lava.utils import loihi
from scipy import sparse

from onespike.backends.lava.bundle.network import Network, Table, join
from onespike.backends.lava.bundle.watch import RunError, guarding, report, reserve_descriptors

Spikes = dict[int, Any]  # one step's spikes, by population

_PROBE = -1  # stands among the populations' indices for the neurons that time the adapters
_LONGEST_ECHO = 1024  # steps
_BUFFER = 4  # steps that a channel holds; Lava's 64 would take 16 times the shared memory
_SYNAPSES_PER_PROCESS = 500_000  # that slow Lava's CPU models about as much as one process
_MOST_SYNAPSES = 30_000_000  # in all copies together, to bound memory


def use_chip(partition: str | None, board: str | None) -> None:
    if not loihi.is_installed():
        raise RunError("--hardware needs Intel's Loihi extension for Lava, which is not installed")
    if partition or board or shutil.which("sinfo"):  # else the environment names the chip's host
        loihi.use_slurm_host(partition=partition, board=board)


class Stream:
    """The network between the host's ends, compiled and started."""

    def __init__(
        self, network: Table, arrays: Table, inputs: Table, hardware: bool, copies: int | None
    ) -> None:
        self.period, self.populations = network["period"], network["populations"]
        self.hardware = hardware
        self.times = {int(key): times for key, times in inputs.items() if key != "digest"}
        self.samples = len(next(iter(self.times.values())))
        self.recorded = [i for i, p in enumerate(self.populations) if p["recorded"]]
        self.drain = max(self.populations[index]["frame"] for index in self.recorded) - 1
        if any(projection["conv"] for projection in network["projections"]):
            copies = 1  # a kernel would reach from one copy into the next
        self.copies = min(copies or (1 if hardware else self._fastest(network)), self.samples)
        self.rounds = math.ceil(self.samples / self.copies)
        self.step = 0

        # Lava's compiler and the writing of the recording are silent, for longer on a large job.
        spikes = self.samples * sum(self.populations[index]["size"] for index in self.recorded)
        report("slack", (network["synapses"] + spikes) / 1e6)
        built = Network(network, arrays, self.copies)
        report("progress", 0)
        exits = {i: built.neurons[i].s_out for i in self.recorded if i in built.neurons}
        entries = {index: ports for index, ports in built.entries.items() if ports}
        if hardware:
            exits[_PROBE] = _probe(next(iter(entries.values())))
        else:
            _store_by_source(built.synapses)
        ends = len(entries) + len(exits)
        reserve_descriptors(64 + 16 * (len(built.neurons) + len(built.synapses) + 2 * ends))
        self.sources = {index: self._source(ports) for index, ports in entries.items()}
        self.sinks = {index: self._sink(port) for index, port in exits.items()}

        self.root = next(iter(built.neurons.values()))
        self._start()
        # Asked of Lava, which falls back on its CPU models where it finds none for the chip.
        on_cpu = (issubclass(p.model_class, AbstractPyProcessModel) for p in built.neurons.values())
        self.device = "cpu" if any(on_cpu) else "loihi2"

    def _fastest(self, network: Table) -> int:
        """The copies that finish soonest: they save steps, but each makes a step dearer."""
        processes = len(self.populations) + len(network["projections"])
        synapses = network["synapses"] + 10 * sum(p["size"] for p in self.populations)
        copies = np.arange(1, max(1, min(self.samples, _MOST_SYNAPSES // synapses)) + 1)
        steps = np.ceil(self.samples / copies) * self.period + self.drain
        cost = steps * (processes + copies * synapses / _SYNAPSES_PER_PROCESS)
        return int(copies[cost.argmin()])

    def _source(self, ports: list[Any]) -> Any:
        injector = Injector(shape=ports[0].shape, buffer_size=_BUFFER)
        self._adapted(injector.out_port, "PyToNxAdapter").connect(ports)
        return injector

    def _sink(self, port: Any) -> Any:
        extractor = Extractor(shape=(port.size,), buffer_size=_BUFFER)
        join(self._adapted(port, "NxToPyAdapter"), extractor.in_port)
        return extractor

    def _adapted(self, port: Any, kind: str) -> Any:
        """Spikes cross between host and chip through the extension's adapters."""
        if not self.hardware:
            return port
        from lava.proc.embedded_io import spike

        adapter = getattr(spike, kind)(shape=port.shape)
        port.connect(adapter.inp)
        return adapter.out

    def _start(self) -> None:
        # The host's ends keep step with the network; Lava also has models of them that run free.
        in_step = {Injector: PyLoihiInjectorModel, Extractor: PyLoihiExtractorModel}
        if self.hardware:
            self.root.create_runtime(Loihi2HwCfg(exception_proc_model_map=in_step))
        else:
            config = Loihi2SimCfg(select_tag="fixed_pt", exception_proc_model_map=in_step)
            self.root.create_runtime(config, compile_config={"pypy_channel_size": _BUFFER})
        self.infrastructure = self.root.runtime._messaging_infrastructure  # has no public name
        for segment in self.infrastructure.smm._shared_memory_handles:
            report("segment", segment.name)

    def run(self) -> dict[int, Any]:
        """Each recorded population's `(step, neuron)` rows, as if from one copy with no latency."""
        rows = {index: bytearray() for index in self.recorded}
        with guarding(self.infrastructure.actors):
            inward, outward = self.latency = self._latencies() if self.hardware else (0, 0)
            # Resets and the clock are tied to the chip's count of steps, so inputs are sent early
            # by as much as they are delayed, to land at the start of a period.
            start = math.ceil((self.step + inward) / self.period) * self.period
            end = start + self.rounds * self.period + self.drain + outward
            for spikes in self._exchange(end, lambda: self._inputs(self.step + inward - start)):
                step = self.step - outward - start
                spikes.update(self._inputs(step))
                for index, kept in rows.items():
                    kept += self._rows(self.populations[index], step, spikes[index]).tobytes()
                report("progress", self.step / end)
        return {index: np.frombuffer(kept, np.int32).reshape(-1, 2) for index, kept in rows.items()}

    def stop(self) -> None:
        self.root.stop()

    def _exchange(self, end: int, inputs: Callable[[], Spikes]) -> Iterator[Spikes]:
        """Run up to step `end`, sending `inputs()` at each step and giving what came back."""
        self.root.run(RunSteps(end - self.step, blocking=False))
        while self.step < end:
            self.step += 1
            sent = inputs()
            for index, source in self.sources.items():
                source.send(sent[index])
            yield {index: sink.receive() for index, sink in self.sinks.items()}
        self.root.wait()

    def _inputs(self, step: int) -> Spikes:
        """The input spikes of `step`. Each copy takes `rounds` samples that follow each other."""
        turn, phase = divmod(step - 1, self.period)
        spikes = {}
        for index, times in self.times.items():
            firing = np.zeros((self.copies, times.shape[1]), bool)
            if 0 <= turn < self.rounds:
                due = times[turn :: self.rounds]
                firing[: len(due)] = due == phase + 1
            spikes[index] = firing.ravel()
        return spikes

    def _rows(self, population: Table, step: int, spikes: Any) -> Any:
        """The spikes that belong to a sample: what fires before the first or after it is idle."""
        copy, neuron = np.divmod(np.flatnonzero(spikes), population["size"])
        turn = (step - population["frame"]) // self.period
        kept = (0 <= turn < self.rounds) & (copy * self.rounds + turn < self.samples)
        steps = step + copy * self.rounds * self.period
        return np.column_stack([steps, neuron])[kept].astype(np.int32)

    def _latencies(self) -> tuple[int, int]:
        """The steps that a spike takes into the chip, and out of it."""

        def ping() -> Spikes:
            return {i: np.full(s.out_port.shape, self.step == 1) for i, s in self.sources.items()}

        heard: dict[int, int] = {}
        while len(heard) < 2:
            if self.step >= _LONGEST_ECHO:
                raise RunError(f"a spike sent to the chip did not return in {_LONGEST_ECHO} steps")
            for spikes in self._exchange(self.step + 8, ping):
                for neuron in np.flatnonzero(spikes[_PROBE]):
                    heard.setdefault(int(neuron), self.step)
            report("progress", 0)
        return heard[1] - heard[0] - 1, heard[0] - 1


def _store_by_source(synapses: list[Any]) -> None:
    """Lava's CPU model then reads the weights of the sources that fired, not all, at each step."""
    for process in synapses:
        if type(process) is Sparse:
            process.weights.init = process.weights.init.tocsc()


def _probe(entry: list[Any]) -> Any:
    """Two neurons on the chip: one fires at step 1, the other a step after `entry`'s first line."""
    echo = Sparse(weights=sparse.csr_matrix(([2], ([1], [0])), (2, entry[0].size)))
    neurons = LIF(shape=(2,), du=4095, dv=0, vth=1, v=np.array([128, 0]))
    entry.append(echo.s_in)
    echo.a_out.connect(neurons.a_in)
    return neurons.s_out
