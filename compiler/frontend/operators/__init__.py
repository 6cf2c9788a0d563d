"""What each ONNX operator does to tensors that vary. A new operator is one entry in one table."""

from onespike.compiler.frontend.operators import (
    elementwise,
    heads,
    linear,
    movement,
    norms,
    softmax,
    windows,
)

OPERATORS = {
    **elementwise.OPERATORS,
    **heads.OPERATORS,
    **linear.OPERATORS,
    **movement.OPERATORS,
    **norms.OPERATORS,
    **softmax.OPERATORS,
    **windows.OPERATORS,
}
