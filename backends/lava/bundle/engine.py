"""A network that is running in Lava, with the ends through which the host gives and takes spikes.

On a chip, each end is one adapter and one core of relays. That lets any populations share an
adapter, and keeps it from reaching neurons on two chips, which Lava refuses:

    host > adapter > relays > input neurons > ... > recorded neurons > relays > adapter > host
"""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from lava.magma.core.model.py.model import AbstractPyProcessModel
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2HwCfg, Loihi2SimCfg
from lava.proc.io.extractor import Extractor, PyLoihiExtractorModel
from lava.proc.io.injector import Injector, PyLoihiInjectorModel
from lava.proc.lif.process import LIF
from lava.proc.sparse.process import Sparse
from scipy import sparse

from onespike.backends.lava.bundle.adapters import PROBE, End, Plan, Table, adapted, direct
from onespike.backends.lava.bundle.network import Network, join
from onespike.backends.lava.bundle.watch import RunError, guarding, report, reserve_descriptors

Sent = Mapping[int, Any]  # by input population, whether each neuron fires; absent ones are silent
Heard = dict[int, Any]  # by recorded population, the neurons that fired

_RELAY_STEPS = 2, 1  # that the relays add on the way in, and on the way out
_LONGEST_ECHO = 1024  # steps
_BUFFER = 4  # steps that a channel holds; Lava's 64 would take 16 times the shared memory


def plan_ends(network: Table, options: Namespace, copies: int = 1) -> Plan:
    if options.hardware:
        return adapted(network, copies, options.adapter_inputs)
    return direct(network, copies)


def engines(network: Table, arrays: Table, options: Namespace, copies: int = 1) -> Iterator[Engine]:
    """An engine for each run that the recorded neurons need, stopped when the next is asked for."""
    inward, runs = plan_ends(network, options, copies)
    for outward in runs:
        built = Network(network, arrays, copies, options.write_out, options.plain_exponents)
        report("progress", None)
        engine = Engine(built, inward, outward, options.hardware)
        with guarding(engine.actors):
            if options.hardware:
                engine.get_in_phase(network["period"])
            yield engine
        engine.stop()


class Engine:
    """`latency` holds the steps that the adapters take, in and out.

    The network's first sample begins after step `start` of Lava's own count. A spike is heard
    `delay` steps after the one at which the host sent the inputs of its step.
    """

    def __init__(self, built: Network, inward: list[End], outward: list[End], hardware: bool):
        self.inward, self.outward = inward, outward
        self.latency, self.start, self.delay, self._steps = (0, 0), 0, 0, 0
        self._sources = [Injector(shape=(_size(end),), buffer_size=_BUFFER) for end in inward]
        self._sinks = [Extractor(shape=(_size(end),), buffer_size=_BUFFER) for end in outward]
        # The host's ends keep step with the network; Lava also has models of them that run free.
        in_step = {Injector: PyLoihiInjectorModel, Extractor: PyLoihiExtractorModel}
        self._root = next(iter(built.neurons.values()))
        pieces = sum(map(len, inward + outward))
        reserve_descriptors(64 + 16 * (len(built.neurons) + len(built.synapses) + 6 * pieces))
        if hardware:
            self._wire_adapters(built)
            self._root.create_runtime(Loihi2HwCfg(exception_proc_model_map=in_step))
        else:
            self._wire_directly(built)
            config = Loihi2SimCfg(select_tag="fixed_pt", exception_proc_model_map=in_step)
            self._root.create_runtime(config, compile_config={"pypy_channel_size": _BUFFER})
        infrastructure = self._root.runtime._messaging_infrastructure  # has no public name
        self.actors = infrastructure.actors
        for segment in infrastructure.smm._shared_memory_handles:
            report("segment", segment.name)
        # Asked of Lava, which falls back on its CPU models where it finds none for the chip.
        on_cpu = (issubclass(p.model_class, AbstractPyProcessModel) for p in built.neurons.values())
        self.device = "cpu" if any(on_cpu) else "loihi2"

    def run(self, steps: int, inputs: Callable[[int], Sent]) -> Iterator[tuple[int, Heard]]:
        """Go on for `steps`, which count from 1, sending `inputs(step)` at each.

        With what is heard comes the step at which it fired, which is `delay` earlier.
        """
        self._root.run(RunSteps(steps, blocking=False))
        for step in range(1, steps + 1):
            sent = inputs(step)
            for end, source in zip(self.inward, self._sources, strict=True):
                lines = [
                    sent[index][start:stop] if index in sent else np.zeros(stop - start, bool)
                    for index, start, stop in end
                ]
                source.send(np.concatenate(lines))
            heard: Heard = {}
            for end, sink in zip(self.outward, self._sinks, strict=True):
                spikes = sink.receive()
                for (index, start, stop), line in zip(end, _first_lines(end), strict=True):
                    fired = start + np.flatnonzero(spikes[line : line + stop - start])
                    heard[index] = np.append(heard[index], fired) if index in heard else fired
            self._steps += 1
            yield step - self.delay, heard
        self._root.wait()

    def stop(self) -> None:
        self._root.stop()

    def get_in_phase(self, period: int) -> None:
        """Time the adapters, and wait until inputs that are sent land at the start of a period.

        Resets and the clock are tied to the chip's count of steps. Of two probe neurons, one fires
        at step 1, and the other echoes a spike that the host sends then.
        """
        heard: dict[int, int] = {}
        while len(heard) < 2:
            if self._steps >= _LONGEST_ECHO:
                raise RunError(f"a spike sent to the chip did not return in {_LONGEST_ECHO} steps")
            for _, spikes in self.run(8, lambda _: {PROBE: np.array([self._steps == 0])}):
                for neuron in spikes[PROBE]:
                    heard.setdefault(int(neuron), self._steps)
            report("progress", None)
        self.latency = heard[1] - heard[0] - 2, heard[0] - 1  # the echo has passed two synapses
        lead, lag = map(sum, zip(self.latency, _RELAY_STEPS, strict=True))
        self.start = math.ceil((self._steps + lead) / period) * period
        if idle := self.start - lead - self._steps:
            for _ in self.run(idle, lambda _: {}):
                report("progress", None)
        self.delay = lead + lag

    def _wire_directly(self, built: Network) -> None:
        for (piece,), source in zip(self.inward, self._sources, strict=True):
            for entry in built.entries[piece.population]:
                join(source.out_port, entry)
        for (piece,), sink in zip(self.outward, self._sinks, strict=True):
            join(built.neurons[piece.population].s_out, sink.in_port)
        # Lava's CPU model then reads the weights of the sources that fired, not all, at each step.
        for process in built.synapses:
            if type(process) is Sparse:
                process.weights.init = process.weights.init.tocsc()

    def _wire_adapters(self, built: Network) -> None:
        from lava.proc.embedded_io.spike import NxToPyAdapter, PyToNxAdapter

        given = {i: _relays(built.shapes[i]) for i, ports in built.entries.items() if ports}
        for index, neurons in given.items():
            for entry in built.entries[index]:
                join(neurons.s_out, entry)
        inlets = [_relays((_size(end),)) for end in self.inward]
        for end, source, inlet in zip(self.inward, self._sources, inlets, strict=True):
            adapter = PyToNxAdapter(shape=inlet.a_in.shape)
            source.out_port.connect(adapter.inp)
            _pass_on(adapter.out, 0, inlet.a_in, 0, _size(end))
            for (index, start, stop), line in zip(end, _first_lines(end), strict=True):
                if index != PROBE:
                    _pass_on(inlet.s_out, line, given[index].a_in, start, stop - start)
        for end, sink in zip(self.outward, self._sinks, strict=True):
            outlet = _relays((_size(end),), first_fires=end[0].population == PROBE)
            for (index, start, stop), line in zip(end, _first_lines(end), strict=True):
                if index == PROBE:
                    _pass_on(inlets[0].s_out, 0, outlet.a_in, 1, 1)
                else:
                    _pass_on(built.neurons[index].s_out, start, outlet.a_in, line, stop - start)
            adapter = NxToPyAdapter(shape=outlet.s_out.shape)
            outlet.s_out.connect(adapter.inp)
            adapter.out.connect(sink.in_port)


def _size(end: End) -> int:
    return sum(piece.size for piece in end)


def _first_lines(end: End) -> list[int]:
    return [_size(end[:place]) for place in range(len(end))]


def _relays(shape: tuple[int, ...], first_fires: bool = False) -> Any:
    """Neurons that fire whenever a spike arrives; the first may also fire at step 1."""
    v = np.zeros(shape, np.int32)
    v.flat[0] = 128 * first_fires
    return LIF(shape=shape, du=4095, dv=0, vth=1, v=v)


def _pass_on(source: Any, first: int, target: Any, first_target: int, count: int) -> None:
    """Join `count` adjacent lines of one port to as many relays, one to one."""
    lines = np.arange(count)
    places = first_target + lines, first + lines
    weights = sparse.csr_matrix((np.full(count, 2), places), (target.size, source.size))
    synapses = Sparse(weights=weights)
    join(source, synapses.s_in)
    join(synapses.a_out, target)
