"""One noisy neuron tells whether n numbers all differ. A sigmoidal network needs about n/2."""

import numpy as np
from matplotlib.figure import Figure

from onespike.formal import ElementDistinctness, Noise

rng = np.random.default_rng(0)
sizes, sigmoidal = [10, 100, 1000, 10_000], []
for n in sizes:
    neuron = ElementDistinctness(n, largest=n, noise=Noise(0.1, 0.1, 0.01))
    distinct = rng.permuted(np.tile(np.arange(n), (20, 1)), axis=1)
    repeated = np.c_[distinct[:, :-1], distinct[:, 0]]
    right = np.r_[~neuron.run(distinct, seed=0), neuron.run(repeated, seed=1)]
    sigmoidal.append(neuron.sigmoidal_units)
    print(
        f"n = {n}: {right.sum()} of {len(right)} right; Theorem 4.1: {sigmoidal[-1]} hidden units"
    )

figure = Figure(figsize=(6, 4), layout="constrained")
axes = figure.subplots()
axes.loglog(sizes, sigmoidal, "o-", label="sigmoidal hidden units, at least (Theorem 4.1)")
axes.loglog(sizes, np.ones(len(sizes)), "o-", label="noisy spiking neurons")
axes.set(xlabel="n", ylabel="units")
axes.legend()
figure.savefig("distinctness.png")
