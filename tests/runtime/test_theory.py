"""The paper's other results, and the examples."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import onespike
from onespike.formal import ElementDistinctness, Hopfield, alpha

NOISE = onespike.Noise(potential=0.1, threshold=0.1, temperature=0.01)
EXAMPLES = Path(__file__).parents[2] / "examples" / "theory"


def hills(x):
    return 2 + np.sin(2 * x[:, 0]) * np.cos(x[:, 1])


@pytest.mark.parametrize("logarithmic", [False, True], ids=["linear", "logarithmic"])
def test_a_function_of_two_variables_is_approximated_under_noise(logarithmic):
    code = onespike.Coding(np.log, np.exp)
    codes = {"input_code": code, "output_code": code} if logarithmic else {}
    network = onespike.approximate(hills, ([0.5, 0.5], [3, 3]), epsilon=0.02, noise=NOISE, **codes)
    grid = np.stack(np.meshgrid(*[np.linspace(0.5, 3, 150)] * 2), -1).reshape(-1, 2)
    error = abs(network.run(grid, seed=1)[:, 0] - hills(grid)).max()
    assert error <= 0.02
    assert network.error == pytest.approx(error, rel=0.3)
    assert network.program.stats.latency == 3  # the inputs, one hidden layer, the output
    assert not np.array_equal(network.run(grid[:9], seed=1), network.run(grid[:9], seed=2))


def test_several_outputs_a_corner_and_a_falling_code():
    def f(x):
        return np.c_[abs(x - 2), np.sqrt(x)]

    code = onespike.Coding(np.reciprocal, np.reciprocal)
    network = onespike.approximate(f, (1, 4), epsilon=0.005, input_code=code)
    x = np.linspace(1, 4, 3001)
    assert abs(network.run(x) - f(x)).max() <= 0.005
    with pytest.raises(onespike.OnespikeError, match=r"sample 1, .* outside"):
        network.run([2, 5])


@pytest.mark.parametrize(
    ("f", "options", "message"),
    [
        (lambda x: x[0], {}, "a row for each point"),
        (lambda x: np.where(x > 0, x, np.nan), {}, "not finite at"),
        (np.sin, {"input_code": onespike.Coding(np.log, np.exp)}, "input_code must be finite"),
        (np.sin, {"output_code": onespike.Coding(np.exp, np.exp)}, "must undo it"),
        (lambda a, b: a * b, {}, "must take one array"),
        (lambda x: 1e6 + x, {}, "too coarse"),
        (np.sign, {}, "No network follows a jump"),
    ],
)
def test_what_cannot_be_approximated_is_refused(f, options, message, monkeypatch):
    monkeypatch.setattr("onespike.compiler.targets.ideal.universal.WIDTHS", (8, 16))
    with pytest.raises(onespike.OnespikeError, match=message):
        onespike.approximate(f, (-1, 1), **options)


@pytest.mark.parametrize(
    ("n", "options"),
    [
        (10_000, {"noise": NOISE}),
        (30, {"noise": onespike.Noise(1, 1, 0.5, "early"), "response": alpha(1, 1e-3)}),
        (30, {"noise": onespike.Noise(1, 1, 0.5, "late"), "response": alpha(1, 1e-3)}),
    ],
)
def test_one_noisy_neuron_decides_element_distinctness(n, options):
    rng, trials = np.random.default_rng(0), 200
    neuron = ElementDistinctness(n, largest=2 * n, **options)
    gaps = 1 + rng.random((trials, n)) * (rng.random((trials, n)) < 0.5)  # half are just 1
    distinct = rng.permuted(gaps.cumsum(1), axis=1)
    repeated = np.c_[distinct[:, :-1], distinct[:, 0]]
    assert neuron.run(distinct, seed=1).mean() <= 0.01
    assert neuron.run(repeated, seed=2).mean() >= 0.99
    assert neuron.sigmoidal_units == {10_000: 4997, 30: 12}[n]


@pytest.mark.parametrize("noise", [onespike.Noise(), NOISE], ids=["quiet", "noisy"])
def test_the_hopfield_network_recalls_and_settles_where_the_graded_one_does(noise):
    rng = np.random.default_rng(0)
    patterns = rng.choice([-1, 1], (4, 64))
    cues = patterns * rng.permuted(np.tile(np.r_[-np.ones(10), np.ones(54)], (4, 1)), axis=1)
    network = Hopfield.storing(patterns, gain=2, noise=noise)
    spikes = network.spikes(cues, cycles=40, seed=0)
    settled = network.states(spikes)[..., -1]
    assert np.array_equal(np.sign(settled), patterns)
    assert abs(settled).min() < 0.9  # graded, not saturated
    assert abs(spikes[..., -1] - spikes[..., -2] - network.period).max() < 1e-4

    weights = 2 * patterns.T @ patterns / 64
    for cue, state in zip(cues, settled, strict=True):
        flow = solve_ivp(lambda _, x: np.tanh(weights @ x) - x, (0, 200), cue, rtol=1e-9, atol=1e-9)
        assert abs(state - flow.y[:, -1]).max() < 1e-3


def _one_spike_beats_rates_within_15_ms(example):
    errors, ends = [], []
    for window in (0.05, 0.5, 4):
        y, end = example.temporal(alpha(8), window)
        errors.append(abs(y - example.want).max())
        ends.append(end)
    return max(ends) < 15 and errors[0] < 0.002 < errors[1] < errors[2] < example.errors[0]


SHOWN = {
    "approximation": lambda e: all(abs(v).max() < 0.02 for v in [*e.panels.values()][1:]),
    "biological": lambda e: _one_spike_beats_rates_within_15_ms(e) and e.errors[-1] < 0.02,
    "distinctness": lambda e: e.right.all(),
    "formal_model": lambda e: (e.fired.sum(1) > 1).all(),
    "guarantee": lambda e: e.errors.max() < 0.01,
    "hopfield": lambda e: np.array_equal(np.sign(e.states[:, -1]), e.patterns[0]),
    "inm_neuron": lambda e: len(e.spikes) > 1,
    "temporal_coding": lambda e: np.allclose(2 - e.times, 1 / (1 + np.exp(-e.z)), atol=0.02),
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_each_example_shows_its_point_and_draws_its_plot(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert SHOWN[path.stem](SimpleNamespace(**runpy.run_path(str(path))))
    assert (tmp_path / f"{path.stem}.png").stat().st_size > 5000
