"""The formal model against closed forms, Brian2 and cases worked out on paper."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.optimize import brentq

from onespike import OnespikeError
from onespike.formal import Network, alpha, double_exponential, inm, linear, piecewise, sampled


def one_neuron(inputs, weights, response, threshold=1.0, refractory=100.0, delay=0.0, **neuron):
    net = Network()
    net.inputs("in", inputs)
    net.neurons("out", 1, threshold, refractory, **neuron)
    net.connect("in", "out", weights, response, delay)
    return net


def spikes_of(trains):
    return trains[np.isfinite(trains)].tolist()


def test_firing_times_match_equation_1():
    rng = np.random.default_rng(0)
    weights, delays = rng.uniform(0.1, 1, (2, 20, 5))
    inhibitory = rng.random((20, 5)) < 0.25
    signed = np.where(inhibitory, -weights, weights)
    thresholds, times = 8 * signed.sum(0), rng.random((200, 20))
    net = Network()
    net.inputs("a", 20)
    net.neurons("v", 5, thresholds, refractory=100)
    net.connect("a", "v", weights, linear(rise=12), delays, inhibitory)
    want = (thresholds + times @ signed + (signed * delays).sum(0)) / signed.sum(0)
    assert abs(net.run({"a": times}, 50)["v"][..., 0] - want).max() < 1e-12


def _double(t):
    return np.exp(-t / 5) - np.exp(-t)


@pytest.mark.parametrize("accuracy", [1e-4, 1e-7])
@pytest.mark.parametrize(
    ("make", "exact"),
    [
        (lambda a: alpha(2, a), lambda t: t / 2 * np.exp(1 - t / 2)),
        (lambda a: double_exponential(1, 5, a), lambda t: _double(t) / _double(1.25 * np.log(5))),
        (lambda a: sampled(np.sin, np.pi, a), lambda t: np.sin(t.clip(max=np.pi))),
    ],
)
def test_smooth_responses_keep_their_stated_accuracy(make, exact, accuracy):
    response, t = make(accuracy), np.linspace(0, 200, 400_001)
    assert abs(response(t) - exact(t)).max() <= accuracy

    def excess(t):
        return exact(np.array(t)) + exact(np.array(t - 0.25)) - 1

    want = brentq(excess, 0.25, 1.5, xtol=1e-14)
    slope = (excess(want + 1e-6) - excess(want)) / 1e-6
    [got] = spikes_of(one_neuron(2, 1, response).run({"in": [[0, 0.25]]}, 20)["out"])
    assert abs(got - want) <= 2 * accuracy / slope


@pytest.mark.parametrize("seed", range(8))
def test_random_networks_fire_just_when_the_definition_says(seed):
    """The potential is summed afresh, from the definition, at each spike and on a fine grid."""
    rng, net, size = np.random.default_rng(seed), Network(), 5
    forgets, recovery = bool(seed % 2), piecewise([0, 1, 3], [1, 0.2, 0])
    net.inputs("in", size)
    net.neurons("v", size, 0.7, refractory=0.8, recovery=recovery, forgets=forgets)
    wiring = []
    for source, knots in [("in", 4), ("in", 60), ("v", 12)]:
        shape = piecewise(np.sort(rng.uniform(0, 4, knots)).round(1), rng.uniform(-0.3, 1, knots))
        weights, delays = rng.normal(0.15, 0.4, (size, size)), rng.uniform(0.3, 2, (size, size))
        net.connect(source, "v", abs(weights), shape, delays, inhibitory=weights < 0)
        wiring.append((source, shape, weights, delays))
    spikes = net.run({"in": rng.uniform(0, 25, (1, size, 6))}, 30)

    def excess(neuron, t, last):
        total = -0.7 - recovery(t - last - 0.8)
        for source, shape, weights, delays in wiring:
            for u, train in enumerate(spikes[source][0]):
                for s in spikes_of(train[train > last] if forgets else train):
                    total += weights[u, neuron] * shape(t - s - delays[u, neuron])
        return total

    assert len(spikes_of(spikes["v"])) > 10
    for neuron, train in enumerate(spikes["v"][0]):
        for last, spike in pairwise([-99, *spikes_of(train), 30]):
            assert spike >= last + 0.8 or spike == 30
            quiet = np.arange(max(last + 0.8, 0) + 1e-9, spike - 1e-9, 0.002)
            assert (excess(neuron, quiet, last) < 0).all()
            assert spike == 30 or excess(neuron, np.array(spike + 1e-10), last) > -1e-7


def test_both_refractory_periods():
    # The potential is 2 from time 1 on. After 3 of silence, the threshold falls from 5 to 1 in 4.
    net = one_neuron(
        1, 2, piecewise([0, 20], [1, 1]), refractory=3, recovery=piecewise([0, 4], [4, 0])
    )
    assert spikes_of(net.run({"in": [[1]]}, 40)["out"]) == pytest.approx([1, 7, 13, 19])


def test_a_neuron_that_forgets_starts_from_zero_after_each_spike():
    options = {"threshold": 2.5, "refractory": 0.75}
    trains = {"in": [[[1, 2, 3, 4, 5, 6, 7]]]}
    keeps = one_neuron(1, 1, piecewise([0, 50], [1, 1]), **options)
    forgets = one_neuron(1, 1, piecewise([0, 50], [1, 1]), **options, forgets=True)
    assert spikes_of(keeps.run(trains, 6.5)["out"]) == [3, 3.75, 4.5, 5.25, 6]
    assert spikes_of(forgets.run(trains, 6.5)["out"]) == [3, 6]


def test_a_loop_through_two_groups_keeps_its_rhythm():
    net = Network()
    net.inputs("start", 1)
    for name in ("reader", "b", "a"):  # in no helpful order
        net.neurons(name, 1, threshold=0.5, refractory=2)
    for source, target, delay in [
        ("b", "reader", 0),
        ("a", "b", 1),
        ("b", "a", 2),
        ("start", "a", 0),
    ]:
        net.connect(source, target, 1, linear(1), delay)
    spikes = net.run({"start": [[0]]}, 100)
    assert spikes_of(spikes["a"]) == pytest.approx(np.arange(0.5, 100, 4))
    assert spikes_of(spikes["reader"]) == pytest.approx(np.arange(2.5, 100, 4))


@pytest.mark.filterwarnings("ignore")  # Brian2's use of its own dependencies
def test_a_recurrent_network_matches_brian2():
    import brian2 as b2

    rng = np.random.default_rng(1)
    size, duration, tau, dt = 8, 30.0, 1.5, 0.002
    drive = np.sort(rng.choice(250, (4, 4), replace=False)) / 10
    wiring = {
        "in": (rng.uniform(0.2, 0.9, (4, size)), rng.integers(1, 20, (4, size)) / 10),
        "v": (rng.normal(0, 0.2, (size, size)), rng.integers(5, 30, (size, size)) / 10),
    }
    net = Network()
    net.inputs("in", 4)
    recovery = sampled(lambda t: 2 * np.exp(-t / 2), 40, 1e-6)
    net.neurons("v", size, threshold=1, refractory=3, recovery=recovery)
    for source, (weights, delays) in wiring.items():
        net.connect(source, "v", abs(weights), alpha(tau, 1e-6), delays, inhibitory=weights < 0)
    ours = net.run({"in": drive[None]}, duration)["v"][0]

    # Brian2 sees a spike up to a step `late`. Its synapses and its threshold make up for that
    # here, or else its own delays would add up around the loops to several steps.
    b2.prefs.codegen.target = "numpy"
    clock = b2.Clock(dt * b2.ms)
    neurons = b2.NeuronGroup(
        size,
        """
        dv/dt = (g - v) / (tau * ms) : 1
        dg/dt = -g / (tau * ms) : 1
        recovered = t / ms - fired - 3 : 1
        raised = 2 * exp(-recovered / 2) : 1
        fired : 1
        late : 1
        """,
        threshold="recovered >= 0 and v >= 1 + raised",
        reset="""
        late = clip(abs((v - 1 - raised) / ((g - v) / tau + raised / 2)), 0, recovered)
        fired = t / ms - late
        """,
        method="exact",
        clock=clock,
    )
    neurons.fired = -1000
    inputs = b2.SpikeGeneratorGroup(4, np.arange(4).repeat(4), drive.ravel() * b2.ms, clock=clock)
    monitor = b2.SpikeMonitor(neurons)
    theirs = b2.Network(neurons, inputs, monitor)
    for group, late, name in [(inputs, "0", "in"), (neurons, "late_pre / tau", "v")]:
        arrival = f"g += w * exp(1 - {late})\nv += w * exp(1 - {late}) * {late}"
        synapses = b2.Synapses(group, neurons, "w : 1", on_pre=arrival, clock=clock)
        synapses.connect()
        weights, delays = (array[synapses.i[:], synapses.j[:]] for array in wiring[name])
        synapses.w, synapses.delay = weights, delays * b2.ms
        theirs.add(synapses)
    theirs.run(duration * b2.ms, namespace={"tau": tau})

    assert monitor.num_spikes > 3 * size
    for neuron, train in monitor.spike_trains().items():
        assert train / b2.ms == pytest.approx(spikes_of(ours[neuron]), abs=dt)


def inm_neuron(inputs, threshold, response=None, inhibitory=False, **neuron):
    net = Network()
    net.inputs("in", inputs)
    net.inm_neurons("out", 1, threshold, **neuron)
    net.connect("in", "out", 1, response or inm.response(), inhibitory=inhibitory)
    return net


@pytest.mark.parametrize(
    ("net", "trains", "want"),
    [
        # One spike leaves 1, 1, 3/4, 1/2, 5/16 in the cycles after it. Averaged over two inputs,
        # one spike gives 1/2 and is too weak; spikes at 0 and 2 give (3/4 + 1)/2 at cycle 3.
        (inm_neuron(2, 0.8), [[0], []], []),
        (inm_neuron(2, 0.8), [[0], [2]], [3]),
        (inm_neuron(2, 0.9), [[0], [2]], []),
        # Fires at 1, and forgets the spikes of 0 and 1. At 3, 4 and 5 the threshold is 1.6, 1.35
        # and 1.1 against the potentials 1, 1 and 3/4 of the spike at 2: no second spike.
        (inm_neuron(1, 0.6), [[0, 1, 2]], [1]),
        # With a spike at 3 too, cycle 4 has 2 against 1.35.
        (inm_neuron(1, 0.6), [[0, 1, 2, 3]], [1, 4]),
        # Without the relative period, the absolute one alone holds it back until 1 + 4.
        (inm_neuron(1, 0.6, refractory=4, recovery=None), [[0, 2]], [1, 5]),
        # Two excitatory spikes at 2 and an inhibitory one at 0: (2 - 3/4)/3, then (2 - 1/2)/3.
        (inm_neuron(3, 0.45, inhibitory=[[0], [0], [1]]), [[2], [2], [0]], [4]),
        # Three compartments, then a synapse that halves and does not linger: 1/2 at cycle 3.
        (inm_neuron(1, 0.5, inm.response(inm.axon(3), lambda s: s / 2)), [[0]], [3]),
    ],
)
def test_inm_spikes_are_those_worked_out_on_paper(net, trains, want):
    assert spikes_of(net.run({"in": [trains]}, 30)["out"]) == want


def test_inm_neurons_in_a_ring_pass_a_spike_on_each_cycle():
    net = Network()
    net.inputs("start", 1)
    net.inm_neurons("ring", 7, threshold=0.5)
    net.connect("start", "ring", np.eye(1, 7), inm.response())
    net.connect("ring", "ring", np.roll(np.eye(7), 1, axis=1), inm.response())
    ring = net.run({"start": [[0]]}, 22)["ring"][0]
    assert ring.T.ravel().tolist() == list(range(1, 22))


def _looped():
    net = one_neuron(1, 1, linear(1))
    net.connect("out", "out", 1, linear(1))
    return net


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: one_neuron(1, -1, linear(1)), "inhibitory=True"),
        (lambda: one_neuron(2, [1, 2, 3], linear(1)), r"must fit \(2, 1\)"),
        (lambda: one_neuron(1, 1, linear(1), delay=-1), "delay must be"),
        (lambda: one_neuron(1, 1, linear(1), threshold=0), "above 0"),
        (lambda: one_neuron(1, 1, linear(1), refractory=0), "refractory period is 0"),
        (lambda: one_neuron(1, 1, np.exp), "give a shape"),
        (lambda: one_neuron(1, 1, linear(1)).connect("out", "in", 1, linear(1)), "is an input"),
        (lambda: one_neuron(1, 1, linear(1)).inputs("in", 1), "already has"),
        (lambda: one_neuron(1, 1, linear(1)).run({"x": [[0]]}, 5), "for each of"),
        (lambda: one_neuron(2, 1, linear(1)).run({"in": [0, 1]}, 5), "samples, 2"),
        (lambda: one_neuron(1, 1, linear(1)).run({"in": [[np.nan]]}, 5), "nan in sample 0"),
        (lambda: one_neuron(1, 1, linear(1)).run({"in": [[0]]}, 5, seed=-1), "seed is -1"),
        (lambda: one_neuron(1, 1, linear(1)).run({"in": [[0]]}, 1e15), "shorten the duration"),
        (lambda: _looped().run({"in": [[0]]}, 5), "has the delay 0"),
        (lambda: piecewise([1, 0], [1, 1]), "never fall"),
        (lambda: double_exponential(2, 2), "use alpha"),
        (lambda: sampled(lambda t: 1.0, 2), "one finite value"),
        (lambda: inm.response(synapse=lambda s: s[:3]), "the synapse must give"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(OnespikeError, match=message):
        mistake()
