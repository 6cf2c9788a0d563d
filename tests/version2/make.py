"""How the files here were made. Once version 2 is released, they must never be made again.

PYTHONPATH=tests python tests/version2/make.py
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import cells
import networks
import numpy as np

import onespike

here = Path(__file__).parent
image, whole = networks.resnet(), cells.over_sequences("GRU")
image.graph.node[-1].op_type = "Softmax"
cell, state = cells.streaming("RNN")
noise = onespike.Noise(potential=0.1, threshold=0.1)
sequences = np.array(cells.sequences(*[20] * 40))
cases = {
    "pruned": (image, networks.uniform(image, 600), {"max_drop": 2}),
    "ideal": (image, networks.uniform(image, 600), {"target": "ideal", "noise": noise}),
    "sequence": (whole, networks.uniform(whole, 300), {"period": 32}),
    "state": (cell, sequences, {"state": state, "period": 16}),
}
for name, (model, calibration, options) in cases.items():
    program, x = onespike.compile(model, calibration, **options), calibration[:2]
    program.save(here / f"{name}.spk")
    times = {f"times of {population}": t for population, t in program.trace(x, seed=0).items()}
    np.savez_compressed(here / f"{name}.npz", x=x, y=program.run(x, seed=0), **times)

with TemporaryDirectory() as folder:
    subprocess.run([sys.executable, onespike.deploy(program, x, folder)], check=True)
    (here / "recording.npz").write_bytes(Path(folder, "recording.npz").read_bytes())
