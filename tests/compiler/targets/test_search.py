import networks
import numpy as np
import pytest
from networks import reference, uniform

import onespike


def test_an_output_that_varies_little_has_no_mean_error():
    net = networks.Builder()
    hidden = net.op("Tanh", net.op("MatMul", "x", np.linspace(1, 1.003, 40)[None]))
    model = net.model((1,), net.op("MatMul", hidden, np.repeat([1.0, -1.0], 20)[:, None]))
    program = onespike.compile(model, uniform(model, 1500), period=1024)
    x = uniform(model, 2000, 1)
    errors = program.run(x) - reference(model, x)
    assert abs(errors.mean()) < 0.2 * errors.std()


def test_a_deep_network_is_tried_at_periods_whose_steps_pass_16_bits():
    model = networks.mlp((2, *[8] * 70, 1), "Tanh", gain=1.2)
    with pytest.raises(onespike.AccuracyError, match="the best, of period 1024"):
        onespike.compile(model, uniform(model, 300), tolerance=1e-12)


def test_ranges_widen_for_a_rare_sample_that_the_fit_did_not_see():
    net = networks.Builder()
    model = net.model((100,), net.op("Relu", net.op("MatMul", "x", np.ones((100, 1)))))
    for row in range(6):  # some of these fall among the fitted samples, and some do not
        x = uniform(model, 1500)
        x[row] = 0.8  # a sum of 80, where the others stay under 25
        program = onespike.compile(model, x)
        assert program.run(x[row, None], saturate=True) == pytest.approx(80, abs=3)
        assert program.stats.period <= 256
