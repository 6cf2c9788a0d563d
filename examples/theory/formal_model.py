"""A recurrent network of excitatory and inhibitory neurons, without noise and with it."""

import numpy as np
from matplotlib.figure import Figure

from onespike.formal import Network, Noise, alpha, double_exponential, piecewise

rng = np.random.default_rng(0)
drive = rng.uniform(0, 60, (1, 10, 6))  # one sample, in which each of ten inputs fires six times
forward, back = rng.random((10, 20)) / 2, rng.random((20, 20)) / 6
delays = rng.uniform(1, 4, (20, 20))
inhibitory = np.arange(20)[:, None] >= 12  # by source

figure = Figure(figsize=(8, 4), layout="constrained")
axes = figure.subplots()
for label, noise, marker in [("no noise", Noise(), "|"), ("noise", Noise(0.1, 0.1, 0.02), ".")]:
    net = Network()
    net.inputs("drive", 10)
    recovery = piecewise([0, 8], [2, 0])  # the relative refractory period
    net.neurons("cells", 20, threshold=1.5, refractory=2, recovery=recovery, noise=noise)
    net.connect("drive", "cells", forward, alpha(2))
    net.connect("cells", "cells", back, double_exponential(0.5, 3), delays, inhibitory)
    spikes = net.run({"drive": drive}, duration=80, seed=0)["cells"][0]
    fired = np.isfinite(spikes)
    axes.plot(spikes[fired], fired.nonzero()[0], marker, label=label)
    print(f"{label}: {fired.sum()} spikes")
axes.set(xlabel="time (ms)", ylabel="neuron", yticks=range(0, 20, 5))
axes.legend()
figure.savefig("formal_model.png")
