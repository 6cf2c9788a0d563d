"""The refit and the rounding's error feedback, against plain weights and plain rounding."""

import networks
import numpy as np

import onespike
from onespike.compiler.ir.maps import Dense
from onespike.compiler.targets.loihi import lowering
from onespike.compiler.targets.loihi.weights import Fit, refit


def correlated(rng, rows, inputs):
    return (rng.normal(size=(rows, 4)) @ rng.normal(size=(4, inputs))).astype(np.float32)


def test_the_refit_averages_noise_out_over_inputs_that_vary_together():
    rng = np.random.default_rng(0)
    exact, weights = correlated(rng, 6000, 40), rng.normal(size=(40, 5))
    delivered = exact + 0.5 * rng.standard_normal(exact.shape, np.float32)
    fitted = refit(Dense(weights), exact[:3000], delivered[:3000]).map.weights
    plain, refitted = (np.std((delivered @ w - exact @ weights)[3000:]) for w in (weights, fitted))
    assert refitted < 0.5 * plain


def test_error_feedback_beats_rounding_to_the_nearest():
    rng = np.random.default_rng(0)
    x, weights = correlated(rng, 3000, 40), rng.normal(0, 3, (40, 50))
    whole = refit(Dense(weights), x, x).rounded(weights, 127)
    assert np.array_equal(whole, np.rint(whole))
    assert np.std(x @ (whole - weights)) < 0.6 * np.std(x @ (np.rint(weights) - weights))


def test_the_compiler_uses_them(monkeypatch):
    net = networks.Builder()
    narrow = net.op("Tanh", net.dense("x", 3, 120, gain=0.7))  # 120 units that vary together
    model = net.model((3,), net.dense(narrow, 120, 40))
    x = networks.uniform(model, 3000)
    error = onespike.compile(model, x, period=16).accuracy.error
    monkeypatch.setattr(lowering, "refit", lambda weights, *samples: Fit(weights))
    assert error < 0.92 * onespike.compile(model, x, period=16).accuracy.error
