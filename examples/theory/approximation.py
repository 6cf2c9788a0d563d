"""Theorem 3.1: a function of two variables from one hidden layer, in two temporal codes."""

import numpy as np
from matplotlib.figure import Figure

import onespike


def f(x):
    return 2 + np.sin(2 * x[:, 0]) * np.cos(x[:, 1])


axis = np.linspace(0.5, 3, 100)
grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
noise = onespike.Noise(potential=0.1, threshold=0.1, temperature=0.01)
log = onespike.Coding(np.log, np.exp)

figure = Figure(figsize=(12, 3.5), layout="constrained")
panels = {"f": f(grid)}
for name, codes in {"linear": {}, "logarithmic": {"input_code": log, "output_code": log}}.items():
    network = onespike.approximate(f, ([0.5, 0.5], [3, 3]), epsilon=0.02, noise=noise, **codes)
    title = f"{name} code, {network.hidden} hidden neurons"
    panels[f"error: {title}"] = network.run(grid, seed=0)[:, 0] - f(grid)
    print(f"{title}: largest error {network.error:.3f}")
for axes, (title, values) in zip(figure.subplots(1, 3), panels.items(), strict=True):
    figure.colorbar(axes.pcolormesh(axis, axis, values.reshape(100, 100)))
    axes.set_title(title, fontsize=10)
figure.savefig("approximation.png")
