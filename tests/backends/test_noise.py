"""The paper's noise, against the distributions that it must have."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

from onespike import Noise, OnespikeError
from onespike.formal import Network, alpha, inm, linear, piecewise

TRIALS = 4000


def first_spikes(noise, response, threshold=5.0, duration=20.0, neurons=1):
    """Trials of neurons that all get one spike, at time 0."""
    net = Network()
    net.inputs("in", 1)
    net.neurons("out", neurons, threshold, refractory=100, noise=noise)
    net.connect("in", "out", 1, response)
    return net.run({"in": np.zeros((TRIALS, 1))}, duration, seed=0)["out"][..., 0].squeeze()


@pytest.mark.parametrize(
    ("kind", "times"), [("early", [4.25]), ("late", [5.75]), ("mixed", [4.25, 5.75])]
)
def test_systematic_noise_stays_at_its_bounds(kind, times):
    fired = first_spikes(Noise(0.5, 0.25, kind=kind), linear(10))
    assert np.unique(fired.round(12)).tolist() == times


def test_random_noise_is_uniform_within_its_bounds():
    fired = first_spikes(Noise(0.5, 0.5, interval=50), linear(10))
    assert stats.kstest(fired, stats.triang(0.5, loc=4, scale=2).cdf).pvalue > 0.001


def test_random_noise_is_drawn_anew_each_interval():
    # A level potential that the noise lifts over the threshold one time in four.
    noise = Noise(potential=1, interval=0.1)
    fired = first_spikes(noise, piecewise([0, 20], [4.5, 4.5]))
    assert np.bincount(np.round(fired / 0.1).astype(int))[:3] / TRIALS == pytest.approx(
        [1 / 4, 3 / 16, 9 / 64], abs=0.025
    )


@pytest.mark.parametrize(
    ("response", "exposure"),
    [
        (linear(10), lambda t: 0.5 * (np.exp(2 * (t - 5)) - np.exp(-10))),
        (piecewise([0, 20], [5.5, 5.5]), lambda t: np.e * t),
        (piecewise([0, 6], [6, 0]), lambda t: 0.5 * np.e**2 * (1 - np.exp(-2 * t))),
    ],
    ids=["rising", "level", "falling"],
)
def test_stochastic_firing_has_the_stated_rate(response, exposure):
    fired = first_spikes(Noise(temperature=0.5), response)
    for t in np.quantile(fired[np.isfinite(fired)], [0.1, 0.5, 0.9, 1]):
        assert np.mean(fired <= t) == pytest.approx(1 - np.exp(-exposure(t)), abs=0.025)


def test_the_chance_of_firing_goes_from_0_to_1_with_the_potential():
    thresholds = np.array([7, 5.2, 5, 4.8, 3])
    fired = first_spikes(Noise(temperature=0.1), piecewise([0, 1], [5, 5]), thresholds, neurons=5)
    want = 1 - np.exp(-np.exp((5 - thresholds) / 0.1))
    assert np.isfinite(fired).mean(0) == pytest.approx(want, abs=0.025)


def test_a_noisy_inm_neuron_has_one_chance_each_cycle():
    net = Network()
    net.inputs("in", 1)
    net.inm_neurons("out", 1, threshold=1, noise=Noise(temperature=0.02))
    net.connect("in", "out", 1, inm.response())
    fired = net.run({"in": np.zeros((TRIALS, 1))}, 9, seed=0)["out"][:, 0, 0]
    chance = 1 - 1 / np.e  # the potential is at the threshold in cycles 1 and 2
    assert [np.mean(fired == 1), np.mean(fired == 2)] == pytest.approx(
        [chance, chance * (1 - chance)], abs=0.025
    )


def test_noise_depends_on_the_seed_and_not_on_the_threads():
    rng, net = np.random.default_rng(0), Network()
    net.inputs("in", 3)
    net.neurons("v", 30, threshold=1, refractory=2, noise=Noise(0.2, 0.1, 0.05))
    net.connect("in", "v", rng.random((3, 30)), alpha(1, 1e-2))
    net.connect("v", "v", rng.random((30, 30)) / 20, alpha(1, 1e-2), delay=1.5)
    inputs = {"in": np.ones((50, 3))}
    spikes = net.run(inputs, 10, seed=3)["v"]
    for threads in (1, 5):
        with ThreadPoolExecutor(threads) as executor:
            assert np.array_equal(net.run(inputs, 10, seed=3, executor=executor)["v"], spikes)
    assert len(np.unique(spikes[:, :, 0].min(1))) == 50
    assert not np.array_equal(net.run(inputs, 10, seed=4)["v"], spikes)
    assert not np.array_equal(net.run(inputs, 10)["v"], net.run(inputs, 10)["v"])


@pytest.mark.parametrize(
    "options", [{"potential": -1}, {"temperature": np.nan}, {"kind": "pink"}, {"interval": 0}]
)
def test_impossible_noise_is_refused(options):
    with pytest.raises(OnespikeError, match="noise"):
        Noise(**options)
