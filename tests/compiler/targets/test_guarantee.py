"""Theorem 2.1: the ε–δ claim, put to repeated trials."""

from dataclasses import replace

import networks
import numpy as np
import pytest
from scipy.stats import binomtest

import onespike
from onespike.compiler.errors import AccuracyError, InputError
from onespike.compiler.targets.ideal.guarantee import derive
from onespike.runtime.verification.trials import Trials, run_trials

NOISE = onespike.Noise(potential=0.1, threshold=0.1, temperature=0.01)


def pi_network(width=16):
    net, x = networks.Builder(), "x"
    for inputs, outputs in [(6, width), (width, width), (width, 3)]:
        x = net.op("Clip", net.op("Add", net.dense(x, inputs, outputs, gain=1.0), 0.5), 0.0, 1.0)
    return net.model((6,), x)


def guaranteed(model, noise=NOISE, epsilon=0.01, delta=0.01):
    return onespike.compile(
        model, input_range=(0, 1), target="ideal", noise=noise, epsilon=epsilon, delta=delta
    )


def inputs(model, count=10_000):
    """Points of the box, many of them on its faces and corners."""
    return networks.uniform(model, count, low=-0.5, high=1.5).clip(0, 1)


@pytest.mark.parametrize("kind", ["random", "early", "late", "mixed"])
def test_a_three_layer_pi_network_keeps_the_claim(kind):
    model = pi_network()
    program, x = guaranteed(model, replace(NOISE, kind=kind)), inputs(model)
    misses = abs(program.run(x, seed=0) - networks.reference(model, x)).max(1)
    trials = run_trials(program, x, trials=10_000)
    assert trials.passed
    assert trials.rate_bound <= 0.01
    assert trials.failures == np.sum(misses > 0.01)
    assert trials.worst == pytest.approx(misses.max(), abs=1e-6)
    assert trials.worst > 1e-4  # the noise is at work


@pytest.mark.parametrize("kind", ["random", "late"])
def test_with_its_scales_cut_the_same_test_fails(kind, monkeypatch):
    def cut(*arguments):
        return {name: d._replace(gain=d.gain / 100) for name, d in derive(*arguments).items()}

    monkeypatch.setattr("onespike.compiler.targets.ideal.search.derive", cut)
    program, x = guaranteed(pi_network(), replace(NOISE, kind=kind)), inputs(pi_network())
    assert not run_trials(program, x, trials=10_000).passed
    report = onespike.verify(program, x[:500])
    assert not report.trials.passed
    assert not report.passed


def test_latency_depends_on_depth_alone():
    cases = [(4, 0.01, 0.01), (64, 0.01, 0.01), (16, 1e-4, 0.01), (16, 0.1, 1e-9)]
    programs = [guaranteed(pi_network(width), NOISE, *claim) for width, *claim in cases]
    assert {program.stats.latency for program in programs} == {4}
    for program in programs:
        assert max(times.max() for times in program.trace(inputs(pi_network(), 50)).values()) <= 4


@pytest.mark.parametrize(
    "model",
    [networks.mlp((6, 12, 12, 3), "Tanh", head="Softmax"), networks.resnet()],
    ids=["tanh", "resnet"],
)
def test_other_networks_keep_the_claim_in_verify(model, tmp_path):
    guaranteed(model, replace(NOISE, kind="mixed"), epsilon=1e-3).save(tmp_path / "claim.spk")
    program = onespike.load(tmp_path / "claim.spk")
    report = onespike.verify(program, inputs(model, 100))
    assert report.passed
    assert 0 < report.trials.worst < 1e-3


@pytest.mark.parametrize(
    ("model", "epsilon"),
    [
        (networks.mlp((6, *[40] * 12, 3), "Relu", gain=1.4), 0.01),
        (networks.mlp(activation="Sign"), 0.01),
        (pi_network(), 1e-8),
    ],
    ids=["deep", "jump", "float32"],
)
def test_a_bound_that_floating_point_cannot_carry_is_refused(model, epsilon):
    with pytest.raises(AccuracyError, match="floating point cannot carry"):
        guaranteed(model, epsilon=epsilon)


def test_trials_leave_out_inputs_that_the_claim_does_not_cover():
    program, x = guaranteed(pi_network()), inputs(pi_network(), 20)
    assert run_trials(program, np.r_[x + 2, x]).failures == 0
    with pytest.raises(InputError, match="none of these samples"):
        run_trials(program, x + 2)


@pytest.mark.parametrize(
    ("failures", "passed"), [(0, True), (20, True), (25, False), (1000, False)]
)
def test_the_confidence_bounds_are_clopper_and_pearsons(failures, passed):
    trials = Trials(0.01, 0.01, 1000, failures, 0.0)
    assert trials.rate_bound == pytest.approx(binomtest(failures, 1000).proportion_ci(0.998).high)
    assert trials.passed == passed


def test_sums_past_what_bounds_hold_get_no_guarantee():
    net = networks.Builder()
    hidden = net.op("Relu", net.op("MatMul", "x", [[1e18, 2e18]]))
    model = net.model((1,), net.op("MatMul", hidden, [[1e-18], [1e-18]]))
    with pytest.raises(AccuracyError, match="cannot carry the bound"):
        onespike.compile(model, input_range=(0, 1), target="ideal", epsilon=0.01)
