"""The operators that have no single-spike form, and why."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import onnx

from onespike.compiler.errors import printable
from onespike.compiler.frontend.expressions import Refusal

_DOMAINS = ("", "ai.onnx.ml")
_RANDOM = "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
_CONTROL = "If Loop Scan SequenceMap"
_FLOAT_MODEL = "export the model as it was before quantization, since onespike does its own"
_KINDS = {
    _RANDOM: (
        "a random operator has no fixed answer to compile",
        "leave it out of the export",
    ),
    _CONTROL: ("only a Loop or Scan over the input, or an If on a constant, can be compiled", ""),
    "ConvInteger DequantizeLinear DynamicQuantizeLinear MatMulInteger QLinearConv QLinearMatMul "
    "QuantizeLinear": ("it belongs to a quantized model", _FLOAT_MODEL),
}
_WHY = {operator: why for operators, why in _KINDS.items() for operator in operators.split()}


class Refused(NamedTuple):
    """A node that cannot be compiled; or an output, which has no `operator`."""

    node: str
    operator: str
    reason: str
    way_on: str

    def __str__(self) -> str:
        where = (
            f'node "{self.node}" ({self.operator})' if self.operator else f'output "{self.node}"'
        )
        return printable(f"{where}: {self.reason}; {self.way_on}")


def check_operator(node: onnx.NodeProto, supported: bool) -> None:
    """Refuses a node whatever its attributes. Some cannot even be folded into constants."""
    if node.domain not in _DOMAINS:
        raise Refusal(f'operators of the domain "{node.domain}" are not supported')
    if not supported or node.op_type in f"{_RANDOM} {_CONTROL}".split():
        raise Refusal(*_WHY.get(node.op_type, ("this operator is not supported", "")))


def listed(refused: Sequence[Refused]) -> str:
    if len(refused) == 1:
        return str(refused[0])
    return "\n  ".join(
        [f"{len(refused)} parts of the model cannot be compiled:", *map(str, refused)]
    )
