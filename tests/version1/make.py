"""How the files here were made. Once version 1 is released, they must never be made again.

PYTHONPATH=tests python tests/version1/make.py
"""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import networks
import numpy as np

import onespike

here = Path(__file__).parent
model = networks.resnet()
model.graph.node[-1].op_type = "Softmax"
calibration, x = networks.uniform(model, 600), networks.uniform(model, 3, seed=1)
np.save(here / "x.npy", x)

noise = onespike.Noise(potential=0.1, threshold=0.1)
programs = {
    "loihi": onespike.compile(model, calibration, period=32),
    "ideal": onespike.compile(model, input_range=(-1, 1), target="ideal", epsilon=0.1, noise=noise),
}
for target, program in programs.items():
    program.save(here / f"{target}.spk")
    np.savez_compressed(
        here / f"{target}.npz", y=program.run(x, seed=0), **program.trace(x, seed=0)
    )

with TemporaryDirectory() as folder:
    subprocess.run([sys.executable, onespike.deploy(programs["loihi"], x, folder)], check=True)
    shutil.copy(Path(folder, "recording.npz"), here)
