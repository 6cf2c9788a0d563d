"""Random graphs with recurrent nodes among the other operators, against onnxruntime."""

import math

import pytest
from sequences import GATES, Recurrent, whole
from test_import_random import Grower


class LoopGrower(Grower):
    def __init__(self, seed):
        super().__init__(seed)
        self.net = Recurrent(seed)
        self.rng, self.op = self.net.rng, self.net.op
        self.shapes["x"] = self.sample = self.pick((5, 3), (4, 4), (3, 2, 6))
        self.recurs_at = self.pick(1, 1, 2, 3)

    def pick(self, *options):
        """One step of the graph, and a few more by chance, take a cell for their operator."""
        if self.activation in options and len(self.shapes) in (self.recurs_at, self.pick(4, 5, 9)):
            return self.cell
        return super().pick(*options)

    def cell(self, x, shape):
        frames, inputs = min(shape[0], 12), math.prod(shape[1:])
        if frames < shape[0]:
            frames, inputs = 1, math.prod(shape)
        x = self.net.swap(self.op("Reshape", x, [0, frames, inputs]))
        direction = self.pick("forward", "forward", "forward", "reverse", "bidirectional")
        y, *last = self.net.cell(self.pick(*GATES), x, inputs, 3, direction=direction)
        if self.pick(True, False, False):
            return self.net.swap(self.pick(*last))
        return self.op("Reshape", self.op("Transpose", y, perm=[2, 0, 1, 3]), [0, frames, -1])


@pytest.mark.parametrize("seed", range(80))
def test_a_random_graph_with_recurrent_nodes_reproduces_onnxruntime(seed):
    whole(LoopGrower(seed).grow(steps=2 + seed % 5))
