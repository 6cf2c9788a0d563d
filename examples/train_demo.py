"""Train the digit classifier that `onespike demo` compiles: python examples/train_demo.py FOLDER

The images are scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin
and C. Kaynak (UCI Machine Learning Repository, CC BY 4.0): 8 x 8 pixels, from 0 to 16.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

BRIGHTEST = 16


def export(network: MLPClassifier) -> onnx.ModelProto:
    """Pixels, through sigmoid layers, to the ten logits."""
    constants = {"brightest": np.array(BRIGHTEST)}
    nodes = [helper.make_node("Div", ["pixels", "brightest"], ["hidden_0"])]
    for i, (weights, bias) in enumerate(zip(network.coefs_, network.intercepts_, strict=True), 1):
        constants |= {f"weights_{i}": weights, f"bias_{i}": bias}
        sums = "logits" if i == len(network.coefs_) else f"sums_{i}"
        reads = [f"hidden_{i - 1}", f"weights_{i}", f"bias_{i}"]
        nodes.append(helper.make_node("Gemm", reads, [sums], sums))
        if sums != "logits":
            nodes.append(helper.make_node("Sigmoid", [sums], [f"hidden_{i}"], f"hidden_{i}"))
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["samples", 64])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["samples", 10])],
        [numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def main(folder: Path) -> None:
    pixels, digits = load_digits(return_X_y=True)
    train, test, train_digits, labels = train_test_split(
        pixels.astype(np.uint8), digits.astype(np.uint8), test_size=500, random_state=0
    )
    network = MLPClassifier(
        (48, 24), "logistic", alpha=0.01, learning_rate_init=0.01, max_iter=500, random_state=0
    ).fit(train / BRIGHTEST, train_digits)
    print(f"test accuracy {network.score(test / BRIGHTEST, labels):.1%}")
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(export(network), folder / "digits.onnx")
    np.savez_compressed(folder / "digits.npz", calibration=train, test=test, labels=labels)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
