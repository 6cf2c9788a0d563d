"""The paper's closing remarks: biological response shapes, and the same weights under rate coding.

Both networks compute `relu(x @ inner) @ outer`, whose units all stay between 0 and 1.
"""

import numpy as np
from matplotlib.figure import Figure

from onespike.formal import Network, alpha, double_exponential, piecewise

rng = np.random.default_rng(0)
inner, outer = rng.normal(0.15, 0.3, (4, 6)), 2 * rng.dirichlet(np.ones(6))[:, None]
x = rng.random((20, 4))
want = np.maximum(x @ inner, 0) @ outer
LAYERS = [("x", "hidden", inner), ("hidden", "y", outer)]
SYNAPSE, RISE = 1.0, 3.0  # ms: a synapse's delay, and how long after it a neuron fires for a 0
HELD = piecewise([0, 2000], [1, 1])  # a charge that does not leak


def temporal(shape, window):
    """A value `x` is a spike at `T − window·x`. Gives the outputs, and the time of the last."""
    net = Network()
    net.inputs("x", 4)
    net.inputs("clock", 1)  # fires at the inputs' T
    for depth, (source, target, weights) in enumerate(LAYERS):
        due = depth * (SYNAPSE + RISE) + SYNAPSE
        net.neurons(target, weights.shape[1], threshold=shape(RISE), refractory=50)
        net.connect(source, target, abs(weights), shape, SYNAPSE, inhibitory=weights < 0)
        rest = 1 - weights.sum(0)  # undoes equation 1's normalisation
        net.connect("clock", target, abs(rest), shape, due, inhibitory=rest < 0)
        net.connect("clock", target, 1000, shape, due + RISE)  # fires whatever is still below 0
    times = net.run({"x": window * (1 - x), "clock": np.full((len(x), 1), window)}, 20)["y"][..., 0]
    return (window + 2 * (SYNAPSE + RISE) - times) / window, times.max()


def rate(duration, highest=0.1):
    """A value `x` is regular firing at `highest·x` spikes a ms, and neurons integrate and fire."""
    net = Network()
    net.inputs("x", 4)
    for source, target, weights in LAYERS:
        net.neurons(target, weights.shape[1], threshold=1, refractory=1)
        net.connect(source, target, abs(weights), HELD, SYNAPSE, inhibitory=weights < 0)
        net.connect(target, target, np.eye(weights.shape[1]), HELD, 0.9, inhibitory=True)  # resets
    trains = (np.arange(highest * duration) + rng.random((*x.shape, 1))) / (highest * x[..., None])
    return np.isfinite(net.run({"x": trains}, duration)["y"]).sum(2) / (highest * duration)


print(f"the outputs run from {want.min():.2f} to {want.max():.2f}")
figure = Figure(figsize=(9, 4), layout="constrained")
left, right = figure.subplots(1, 2, sharey=True)
windows, durations = np.geomspace(0.05, 4, 8), [15, 50, 150, 500, 1000]
for name, shape in {"alpha": alpha(8), "double exponential": double_exponential(4, 20)}.items():
    runs = [temporal(shape, window) for window in windows]
    errors = [abs(y - want).max() for y, _ in runs]
    left.loglog(windows, errors, "o-", label=name)
    print(f"{name}: errors {np.round(errors, 4)}, all done by {max(t for _, t in runs):.1f} ms")
errors = [abs(rate(duration) - want).max() for duration in durations]
right.loglog(durations, errors, "o-")
print(f"rate coding for {durations} ms: errors {np.round(errors, 3)}")
left.set(title="one spike each, within 15 ms", xlabel="window γ (ms)", ylabel="largest error")
right.set(title="the same weights as rates, up to 100 Hz", xlabel="counting time (ms)")
left.legend()
figure.savefig("biological.png")
