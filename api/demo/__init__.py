"""The demonstration: a small digit classifier, compiled, run and verified.

examples/train_demo.py makes the model. The images are from "Optical Recognition of Handwritten
Digits" by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, CC BY 4.0).
"""

from pathlib import Path

import numpy as np

import onespike

_HERE = Path(__file__).parent
_SHOWN = 20


def run_demo(lava_python: Path | None = None) -> onespike.Report:
    """Prints each step as it is taken."""
    data = dict(np.load(_HERE / "digits.npz"))
    print("Compiling a 64-48-24-10 sigmoid network for handwritten digits.", flush=True)
    print("The first time, this also builds the simulator for this machine.\n", flush=True)
    program = onespike.compile(_HERE / "digits.onnx", calibration=data["calibration"])
    print(program)
    print("\nRunning test images as spikes.")
    print("  Written  ", *data["labels"][:_SHOWN])
    print("  Read     ", *program.run(data["test"][:_SHOWN]).argmax(1))
    print("\nVerifying against onnxruntime and, if it is installed, Lava.\n", flush=True)
    return onespike.verify(program, data["test"], data["labels"], lava_python=lava_python)
