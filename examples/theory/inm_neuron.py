"""The INM neuron, with the default stages and with a synapse of our own."""

import numpy as np
from matplotlib.figure import Figure

from onespike.formal import Network, inm

responses = {
    "default stages": inm.response(),
    "long axon, saturating synapse": inm.response(
        axon=inm.axon(compartments=4), synapse=lambda signal: np.tanh(inm.synapse(0.3)(signal))
    ),
}
trains = [[0, 10, 20, 22, 24, 26, 28], [5, 11, 21, 23, 25, 27], [12, 20, 24, 28]]

figure = Figure(figsize=(9, 3), layout="constrained")
shapes, raster = figure.subplots(1, 2, width_ratios=[1, 2])
raster.eventplot(trains, colors="grey", linelengths=0.6)
for row, (name, response) in enumerate(responses.items()):
    net = Network()
    net.inputs("in", 3)
    net.inm_neurons("out", 1, threshold=0.6)
    net.connect("in", "out", 1, response)
    spikes = net.run({"in": [trains]}, duration=45)["out"][0, 0]
    print(f"{name}: fires in cycles {spikes}")
    shapes.plot(response(np.arange(16)), "o-", label=name)
    raster.eventplot(spikes, colors=f"C{row}", lineoffsets=3 + row, linelengths=0.6)
shapes.set(xlabel="cycles since a spike", ylabel="response")
raster.set(xlabel="cycle", yticks=range(5), yticklabels=["in"] * 3 + ["out"] * 2)
figure.legend(loc="outside upper center", ncols=2)
figure.savefig("inm_neuron.png")
