"""The steps at which each recorded neuron should have fired, given the spikes that it really got.

One rounding may move a spike by a step, which moves many behind it, and for long in a loop. A
neuron that is replayed from its recorded sources answers for its own arithmetic alone.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from onespike.backends.leaky import Leaky, leaky_populations, window_of
from onespike.compiler.ir.maps import Array
from onespike.compiler.ir.spiking import SpikingGraph

_BLOCK = 1 << 22  # potentials that are held at a time


def replay(
    graph: SpikingGraph, given: Mapping[str, Array], recorded: Mapping[str, Array], tolerance: float
) -> dict[str, Array]:
    """Each recorded neuron's earliest and latest step, `(2, samples, neurons)`, by population.

    Its potential may be off by `tolerance` times its threshold. Recorded steps must lie in their
    windows. A population that was not recorded is taken to fire as it does here.
    """
    populations, samples = leaky_populations(graph), len(next(iter(given.values())))
    due = {name: np.stack([given[name]] * 2) for name in given.keys() & recorded.keys()}
    due |= {
        name: np.empty((2, *recorded[name].shape), np.int32) for name in recorded.keys() - given
    }
    block = graph.lanes or max(1, _BLOCK // int(graph.period) // max(n.size for n in populations))
    before: dict[str, Array] = {}
    for start in range(0, samples, block):
        rows = slice(start, min(start + block, samples))
        times = {name: steps[rows] for name, steps in {**recorded, **given}.items()}
        for neurons in populations:
            steps = _steps(graph, neurons, times, before, rows.stop - start, tolerance)
            times.setdefault(neurons.name, steps[0])
            if neurons.name in due:
                due[neurons.name][:, rows] = steps
        before = times
    return due


def _steps(
    graph: SpikingGraph,
    neurons: Leaky,
    times: Mapping[str, Array],
    before: Mapping[str, Array],
    samples: int,
    tolerance: float,
) -> Array:
    """The first steps at which the potential passes each end of the threshold's tolerance.

    A loop brings the spikes of the samples `before`, which are none at first.
    """
    from scipy.sparse import csr_matrix  # slow to import

    v = np.zeros((neurons.window.stop, samples, neurons.size))
    for feed in neurons.feeds:
        fired = (before if feed.closes_loop else times).get(feed.source)
        if fired is not None:
            phases = fired[:samples] - window_of(graph[feed.source]).start + feed.first
            sample, source = np.indices(phases.shape).reshape(2, -1)
            at = phases.ravel().astype(int) * samples + sample, source
            spikes = csr_matrix((np.ones(phases.size), at), (len(v) * samples, phases.shape[1]))
            v += (spikes @ feed.weights).toarray().reshape(v.shape)
    v += neurons.bias
    for phase, pulse in neurons.pulses.items():
        v[phase] += pulse
    for phase in range(1, len(v)):
        v[phase] += neurons.decay * v[phase - 1]
    v[-1] = np.inf  # by the proof of one spike
    ends = [
        v[neurons.window.start :] > neurons.threshold * (1 + t) for t in (-tolerance, tolerance)
    ]
    return np.asarray(np.argmax(ends, axis=1) + neurons.start + neurons.window.start)
