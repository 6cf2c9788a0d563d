"""Theorem 2.1: three layers of noisy neurons stay within ε of a network of π units."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from onnx import numpy_helper, parser

import onespike

rng = np.random.default_rng(0)
weights = rng.normal(0, 0.4, (3, 8, 8)).astype(np.float32)
model = parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17]>
    pi (float[N, 8] x) => (float[N, 8] y) <float zero = {0}, float one = {1}> {
        z0 = MatMul(x, w0)   h0 = Clip(z0, zero, one)
        z1 = MatMul(h0, w1)  h1 = Clip(z1, zero, one)
        z2 = MatMul(h1, w2)  y = Clip(z2, zero, one)
    }""")
model.graph.initializer.extend(numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(weights))
x = want = rng.random((2000, 8))
for layer in weights:
    want = (want @ layer).clip(0, 1)

figure = Figure(figsize=(6, 4), layout="constrained")
axes = figure.subplots()
noise = onespike.Noise(potential=0.1, threshold=0.1, temperature=0.01)
for kind in ("random", "early", "late"):
    program = onespike.compile(
        model,
        input_range=(0, 1),
        target="ideal",
        noise=replace(noise, kind=kind),
        epsilon=0.01,
        delta=0.01,
    )
    errors = abs(program.run(x, seed=0) - want).max(1)
    axes.hist(errors, np.geomspace(1e-6, 0.02, 80), histtype="step", label=f"{kind} noise")
    print(f"{kind}: largest error {errors.max():.2g}, latency {program.stats.latency:g}")
axes.axvline(0.01, color="black", label="ε")
axes.set(xscale="log", xlabel="a trial's largest error", ylabel="trials")
axes.legend()
figure.savefig("guarantee.png")
