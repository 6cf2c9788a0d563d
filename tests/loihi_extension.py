"""A strict stand-in for `lava.proc.embedded_io.spike` of Intel's extension. It models no chip.

It has the adapters' documented names and ports, and lets `Loihi2HwCfg` choose Lava's bit-accurate
CPU models, with an input accumulator that wraps. It refuses what a chip is known to refuse, hang on
or get wrong. Spikes are held back for as many steps as $ADAPTER_LATENCY says ("in,out"), and
$FAULTS names ways in which this chip is to differ from the CPU models.
"""

import json
import os
from collections import deque
from pathlib import Path

import numpy as np
from lava.magma.compiler.compiler_graphs import find_processes
from lava.magma.compiler.subcompilers.constants import (
    COUNTERS_PER_EMBEDDED_CORE,
    MAX_EMBEDDED_CORES_PER_CHIP,
)
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.run_configs import Loihi2HwCfg
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from lava.utils.weightutils import SignMode
from scipy import sparse

INWARD, OUTWARD = map(int, os.environ["ADAPTER_LATENCY"].split(","))
FAULTS = os.environ.get("FAULTS", "").split(",")

NEURONS, SYNAPSES = {"LIF", "LIFReset"}, {"Dense", "Sparse", "DelaySparse", "Conv"}
FEEDS = {
    "Injector": {"PyToNxAdapter"},
    "PyToNxAdapter": SYNAPSES - {"Conv"},  # which has an adapter of its own
    **dict.fromkeys(SYNAPSES, NEURONS),
    **{name: SYNAPSES | {"NxToPyAdapter"} for name in NEURONS},
    "NxToPyAdapter": {"Extractor"},
    "Extractor": set(),
}
VARIABLES = "SLURM", "NOSLURM", "LOIHI_GEN", "PARTITION", "BOARD"


class Adapter(AbstractProcess):
    def __init__(self, shape):
        super().__init__(latency=self.latency)
        self.inp, self.out = InPort(shape), OutPort(shape)


class PyToNxAdapter(Adapter):
    latency = INWARD


class NxToPyAdapter(Adapter):
    latency = OUTWARD


class Queue(PyLoihiProcessModel):
    inp = LavaPyType(PyInPort.VEC_DENSE, np.int32)
    out = LavaPyType(PyOutPort.VEC_DENSE, np.int32)

    def __init__(self, parameters):
        super().__init__(parameters)
        self.held = deque()

    def run_spk(self):
        self.held.append(self.inp.recv())
        due = len(self.held) > self.proc_params["latency"]
        self.out.send(self.held.popleft() if due else np.zeros_like(self.held[0]))


@implements(proc=PyToNxAdapter, protocol=LoihiProtocol)
@requires(CPU)
class Inward(Queue):
    pass


@implements(proc=NxToPyAdapter, protocol=LoihiProtocol)
@requires(CPU)
class Outward(Queue):
    pass


def kind(process):
    return type(process).__name__


def readers(process):
    return [port.process for out in process.out_ports for port in out.get_dst_ports()]


def sources(process):
    return [port.process for into in process.in_ports for port in into.get_src_ports()]


def require(condition, what):
    if not condition:
        raise ValueError(f"a chip does not take {what}")


def within(values, low, high):
    return low <= np.min(values) and np.max(values) <= high


def check(processes):
    require(("SLURM" in os.environ) != ("NOSLURM" in os.environ), "a run without its host")
    require("LOIHI_GEN" in os.environ, "a run without its generation")
    adapters = [process for process in processes if isinstance(process, Adapter)]
    require(len(adapters) <= MAX_EMBEDDED_CORES_PER_CHIP, f"{len(adapters)} adapters")
    for adapter in adapters:
        require(adapter.inp.size <= COUNTERS_PER_EMBEDDED_CORE, f"{adapter.inp.size} lines")
        # Any two populations may come to lie on two chips.
        reached = sources(adapter)
        if isinstance(adapter, PyToNxAdapter):
            reached = [neurons for synapses in readers(adapter) for neurons in readers(synapses)]
        require(len(reached) == 1, "an adapter that may reach two chips")
    for process in processes:
        require(kind(process) in FEEDS, kind(process))
        for reader in readers(process):
            require(kind(reader) in FEEDS[kind(process)], f"{kind(process)} into {kind(reader)}")
        if kind(process) in NEURONS:
            check_neurons(process)
        elif kind(process) in SYNAPSES:
            check_synapses(process)


def check_neurons(process):
    require(within(process.vth.init, 0, 2**17 - 1), "this threshold")
    require(within([process.du.init, process.dv.init], 0, 4095), "these decays")
    require(within(process.bias_mant.init, -4096, 4095), "these biases")
    require(within(process.bias_exp.init, 0, 7), "these biases")
    require(within(process.v.init, 1 - 2**23, 2**23 - 1), "these potentials")
    if kind(process) == "LIFReset":
        interval = process.proc_params["reset_interval"]
        require(interval in 2 ** np.arange(11), f"a reset every {interval} steps")


def check_synapses(process):
    weights = (process.weight if kind(process) == "Conv" else process.weights).init
    weights = weights.data if sparse.issparse(weights) else weights
    require(weights.any(), "weights that are all zero")
    require(within(process.proc_params.get("weight_exp", 0), -8, 7), "this exponent")
    if kind(process) == "Conv" or process.proc_params.get("sign_mode") == SignMode.MIXED:
        require(within(weights, -256, 254) and not (weights % 2).any(), "these mixed weights")
    else:
        require(within(weights, 0, 255) or within(weights, -255, 0), "these weights of one sign")
    if kind(process) == "DelaySparse":
        require(process.delays.init.max() <= 62, "this delay")
    if kind(process) == "Conv":
        axes = zip(process.input_shape, process.kernel_size.init, process.stride.init, strict=False)
        require((58, 3, 2) not in axes, "this convolution: it hangs")
        require(max(process.input_shape[:2]) < 256, "this convolution: it drops spikes")


def plant_faults(process):
    name = kind(process)
    if "short biases" in FAULTS and name in NEURONS:
        process.bias_exp.init = np.minimum(process.bias_exp.init, 2)
    if "no negative exponent" in FAULTS and name in SYNAPSES:
        exponent = process.proc_params.get("weight_exp", 0)
        process.proc_params.overwrite("weight_exp", max(exponent, 0))
    if "Conv stands alone" in FAULTS and name == "Conv":
        require(len(sources(readers(process)[0])) == 1, "a Conv beside other synapses")


def compile_for_chip(process, config, *options, compile=AbstractProcess.compile):
    processes = find_processes(process)
    check(processes)
    for each in processes:
        plant_faults(each)
    seen = {name: os.environ[name] for name in VARIABLES if name in os.environ}
    with Path(os.environ["CHIP_LOG"]).open("a") as log:
        print(json.dumps({"processes": sorted(map(kind, processes)), "variables": seen}), file=log)
    return compile(process, config, *options)


def select(config, process, models, select=Loihi2HwCfg.select):
    model = select(config, process, models)
    if kind(process) not in NEURONS:
        return model

    class Wrapping(model):
        def subthr_dynamics(self, activation_in):
            super().subthr_dynamics(activation_in.astype(np.int16).astype(np.int32))

    return Wrapping


if Loihi2HwCfg.select.__module__ == Loihi2HwCfg.__module__:  # Lava runs this file many times
    AbstractProcess.compile = compile_for_chip
    Loihi2HwCfg.select = select
    Loihi2HwCfg._order_according_to_resources = lambda self, models: [
        k for k, model in enumerate(models) if "fixed_pt" in model.tags
    ]
