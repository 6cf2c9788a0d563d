"""A Hopfield network recalls a pattern as the phases of neurons that fire at one frequency."""

import numpy as np
from matplotlib.figure import Figure

from onespike.formal import Hopfield, Noise

rng = np.random.default_rng(0)
patterns = rng.choice([-1, 1], (3, 48))
patterns = patterns[:, patterns[0].argsort()]  # so that the first is two blocks of neurons
cue = 0.3 * patterns[0] * np.where(rng.permutation(48) < 10, -1, 1)  # faint, with ten signs wrong

network = Hopfield.storing(patterns, gain=2, noise=Noise(0.1, 0.1, 0.01))
spikes = network.spikes([cue], cycles=8, seed=0)
states = network.states(spikes)[0]
for name, state in [("cue", cue), ("last cycle", states[:, -1])]:
    print(f"{name}: {np.sum(np.sign(state) != patterns[0])} of 48 signs wrong")

figure = Figure(figsize=(9, 4), layout="constrained")
raster, phases = figure.subplots(1, 2, width_ratios=[2, 1])
colours = np.where(patterns[0] > 0, "C1", "C0")
raster.eventplot(spikes[0], colors=colours)
raster.set(xlabel="time", ylabel="neuron")
for train, colour in zip(spikes[0], colours, strict=True):
    phases.plot(train % network.period, color=colour, linewidth=0.5)
phases.set(xlabel="cycle", ylabel="phase")
figure.savefig("hopfield.png")
