"""`run_nir.py FOLDER...`: each folder's model.nir and inputs.npy, in the frameworks that read NIR.

It runs where onespike is absent, and writes FRAMEWORK.npz with the Output and each layer's spikes.
"""

import sys
from pathlib import Path

import nir
import norse.torch
import numpy as np
import torch
from snntorch.import_nir import import_from_nir
from spikingjelly.activation_based import nir_exchange

IMPORTERS = {
    "snntorch": import_from_nir,
    "norse": lambda graph: norse.torch.from_nir(graph, dt=1e-4),
    "spikingjelly": nir_exchange.import_from_nir,
}


@torch.no_grad()
def run(importer, graph, inputs):
    network = importer(graph)
    layers = {name: [] for name in graph.nodes if name.startswith("lif")}
    for name, kept in layers.items():
        network.get_submodule(name).register_forward_hook(
            lambda _, __, out, kept=kept: kept.append(out[0] if isinstance(out, tuple) else out)
        )
    state, outputs = None, []
    for step in torch.from_numpy(inputs):
        spikes, state = network(step, state)
        outputs.append(spikes)
    return {
        name: torch.stack(s).bool().numpy() for name, s in {"output": outputs, **layers}.items()
    }


for folder in map(Path, sys.argv[1:]):
    for framework, importer in IMPORTERS.items():
        spikes = run(importer, nir.read(folder / "model.nir"), np.load(folder / "inputs.npy"))
        np.savez(folder / f"{framework}.npz", **spikes)
