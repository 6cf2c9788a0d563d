"""The formal model of spiking neurons in continuous time, for networks that are built by hand.

net = Network()
net.inputs("a", 2)
net.neurons("v", 1, threshold=1.5, refractory=2.0)
net.connect("a", "v", weights=1.0, response=alpha(2.0), delay=1.0)
spikes = net.run({"a": [[0.0, 0.5]]}, duration=20.0)["v"]
"""

from onespike.compiler.targets.ideal import inm
from onespike.compiler.targets.ideal.model import Noise
from onespike.compiler.targets.ideal.responses import (
    alpha,
    double_exponential,
    linear,
    piecewise,
    sampled,
)
from onespike.runtime.theory.distinctness import ElementDistinctness
from onespike.runtime.theory.hopfield import Hopfield
from onespike.runtime.theory.network import Network

__all__ = [
    "ElementDistinctness",
    "Hopfield",
    "Network",
    "Noise",
    "alpha",
    "double_exponential",
    "inm",
    "linear",
    "piecewise",
    "sampled",
]
