"""A compiled network as one process in a Lava system of your own: python examples/lava_process.py

Ring buffers stand in for the rest of the system. The model is the demo's digit classifier.
"""

from importlib import resources

import numpy as np

import onespike

demo = resources.files("onespike.demo")
digits = np.load(demo / "digits.npz")
program = onespike.compile(demo / "digits.onnx", calibration=digits["calibration"], period=16)
x = digits["test"][:3]

# Made before Lava is imported below, since this repairs that import on Python 3.11 and later.
network = onespike.lava_process(program)

from lava.magma.core.run_conditions import RunSteps  # noqa: E402
from lava.magma.core.run_configs import Loihi2SimCfg  # noqa: E402
from lava.proc.io import sink, source  # noqa: E402

raster = onespike.encode_spikes(program, x)["pixels"]
steps = raster.shape[1]
camera = source.RingBuffer(data=raster)
reader = sink.RingBuffer(shape=network.outputs["logits"].shape, buffer=steps)
camera.s_out.connect(network.inputs["pixels"])
network.outputs["logits"].connect(reader.a_in)

with network:  # stops Lava's processes at the end
    network.run(RunSteps(steps), Loihi2SimCfg(select_tag="fixed_pt"))
    logits = onespike.decode_spikes(program, {"logits": reader.data.get()})

print(f"read {logits.argmax(1)}, labelled {digits['labels'][:3]}")
print(f"the same as the CPU backend's: {np.array_equal(logits, program.run(x))}")
