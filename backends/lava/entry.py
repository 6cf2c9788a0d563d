"""Lava, as an entry in the table of backends."""

from __future__ import annotations

import json
import warnings
from collections.abc import Collection
from dataclasses import dataclass, replace

from onespike.backends.backend import Backend, Given, Interpreter
from onespike.backends.lava import runner
from onespike.backends.lava.bundle.adapters import Table, adapted
from onespike.backends.lava.bundle.watch import RunError
from onespike.backends.lava.emit import emit, for_live_use, manifest, network_files
from onespike.backends.lava.packing import coding_files, scripts
from onespike.compiler.ir.circuit import Circuit
from onespike.compiler.ir.maps import Array
from onespike.compiler.ir.spiking import SpikingGraph
from onespike.compiler.targets.loihi.target import LOIHI

_FEW_RUNS = 4  # on a chip, which need no warning
_ADAPTER_STEPS = 32  # that live loops leave for the way into a chip and out, which is not known


@dataclass(frozen=True)
class _Simulator:
    graph: SpikingGraph
    python: Interpreter

    def run(self, given: Given, *, first_sample: int = 0, seed: int = 0) -> Array:
        return runner.run(self.graph, given, python=self.python).times(self.graph, first_sample)


def _bundle(
    graph: SpikingGraph, given: Given, record: Collection[str], circuit: Circuit, **_: object
) -> dict[str, bytes]:
    """The files that record a run, and those that stream `circuit` live."""
    files = emit(graph, given, record)
    network, outputs = json.loads(files["network.json"]), {port.layer for port in circuit.outputs}
    _check_adapters(network)
    live = for_live_use(graph, outputs, _ADAPTER_STEPS)
    if live is graph:
        files["live.json"] = manifest(network, outputs)
    else:
        files |= network_files("live", live, outputs)
    return files | coding_files(replace(circuit, graph=live)) | scripts("live")


def _check_adapters(network: Table) -> None:
    """Warn, and do not refuse, since the bundle runs on Lava's CPU models all the same."""
    try:
        runs = len(adapted(network).runs)
    except RunError as error:
        warnings.warn(f"this bundle cannot run on a chip: {error}", stacklevel=4)
        return
    if runs > _FEW_RUNS:
        warnings.warn(
            f"a chip's adapters need {runs} runs to record these neurons, each of all the "
            "samples; outputs_only=True (--outputs-only) records the outputs alone",
            stacklevel=4,
        )


LAVA = Backend("lava", LOIHI, _Simulator, threaded=False, live=runner.live, bundle=_bundle)
