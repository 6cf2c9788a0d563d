"""As much of `pyNN.nest` as a bundle uses, with the neuron of NEST's `iaf_psc_delta`.

It keeps the rules of the real one that a bundle could break. tests/places has the real one.
"""

from types import SimpleNamespace

import numpy as np
from scipy.sparse import csr_matrix

SpikeSourceArray = IF_curr_delta = StaticSynapse = SimpleNamespace
FromListConnector = np.array

_populations, _projections, _limits = [], [], {}


def setup(timestep, min_delay, max_delay=10.0, spike_precision="off_grid"):
    assert (timestep, spike_precision) == (1, "on_grid")
    _populations.clear()
    _projections.clear()
    _limits.update(least=min_delay, most=max_delay)


def end():
    pass


class Train(list):
    def __init__(self, neuron, times):
        super().__init__(times)
        self.annotations, self.magnitude = {"source_index": neuron}, np.array(times, float)


class Population:
    def __init__(self, size, cell, initial_values=None):
        self.size, self.cell, self.recorded = size, cell, False
        self.v = np.full(size, initial_values["v"] if hasattr(cell, "variable_map") else -70.0)
        _populations.append(self)

    def record(self, variable):
        self.recorded = variable == "spikes"

    def get_data(self, variable):
        assert self.recorded
        trains = [Train(k, np.flatnonzero(fired)) for k, fired in enumerate(self.fired.T)]
        return SimpleNamespace(segments=[SimpleNamespace(spiketrains=trains)])


def Projection(source, target, rows, synapse, receptor_type):
    sources, targets, weights, delays = rows.T
    (delay,) = set(delays)
    assert _limits["least"] <= delay <= _limits["most"]
    assert ((weights < 0) == (receptor_type == "inhibitory")).all()
    at = targets.astype(int), sources.astype(int)
    _projections.append(
        (source, target, csr_matrix((weights, at), (target.size, source.size)), delay)
    )


def run(duration):
    for population in _populations:
        population.fired = np.zeros((int(duration) + 1, population.size), bool)
        for neuron, times in enumerate(getattr(population.cell, "spike_times", [])):
            assert min(times) > _limits["least"]
            population.fired[np.array(times, int), neuron] = True
    neurons = [population for population in _populations if hasattr(population.cell, "tau_m")]
    for step in range(1, int(duration) + 1):
        for population in neurons:
            cell = population.cell
            rest = cell.v_rest + cell.i_offset * cell.tau_m / cell.cm
            population.v = rest + (population.v - rest) * np.exp(-1 / cell.tau_m)
        for source, target, weights, delay in _projections:
            if step > delay and (fired := source.fired[step - int(delay)]).any():
                target.v += weights @ fired
        for population in neurons:
            population.fired[step] = population.v >= population.cell.v_thresh
            population.v[population.fired[step]] = population.cell.v_reset
