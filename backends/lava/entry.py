"""Lava, as an entry in the table of backends."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from onespike.backends.backend import Backend, Given, Interpreter
from onespike.backends.lava import runner
from onespike.backends.lava.emit import emit
from onespike.compiler.ir.maps import Array
from onespike.compiler.ir.spiking import SpikingGraph
from onespike.compiler.targets.loihi.target import LOIHI


@dataclass(frozen=True)
class _Simulator:
    graph: SpikingGraph
    python: Interpreter

    def run(self, given: Given, *, first_sample: int = 0, seed: int = 0) -> Array:
        return runner.run(self.graph, given, python=self.python).times(self.graph, first_sample)


def _bundle(
    graph: SpikingGraph, given: Given, record: Collection[str], **options: object
) -> dict[str, bytes]:
    return emit(graph, given, record)


LAVA = Backend("lava", LOIHI, _Simulator, threaded=False, bundle=_bundle)
