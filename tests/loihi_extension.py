"""A stand-in for `lava.proc.embedded_io.spike` of Intel's extension. It is no model of a chip.

It has the adapters' documented names and ports, holds spikes back for as many steps as
$ADAPTER_LATENCY says ("in,out"), and lets `Loihi2HwCfg` choose Lava's bit-accurate CPU models.
"""

import os
from collections import deque

import numpy as np
from lava.magma.core import run_configs
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

INWARD, OUTWARD = map(int, os.environ["ADAPTER_LATENCY"].split(","))

run_configs.Loihi2HwCfg._order_according_to_resources = lambda self, models: [
    k for k, model in enumerate(models) if "fixed_pt" in model.tags
]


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
