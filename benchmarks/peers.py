"""A compiled spiking graph in Brian2 and in snnTorch, in 32-bit floats, on one thread.

Each takes the inputs' firing steps, and returns the seconds for a sample and the firing steps of
the population `output`. Neither checks for misfires, and neither is timed on its set-up.
"""

import os
import tempfile
import time

import numpy as np

from onespike.backends.cpu.clock import run_clock
from onespike.backends.cpu.frames import Frame
from onespike.compiler.ir.maps import Array, Conv, Dense, LinearMap
from onespike.compiler.ir.spiking import CLOCK, SpikingGraph
from onespike.compiler.targets.loihi.lif import DECAY_ONE, RAW

Given = dict[str, Array]


def _frames(graph: SpikingGraph, given: Given) -> dict[str, Frame]:
    clock = run_clock(graph)
    simulated = (p for p in graph.populations if p.name != CLOCK and p.name not in given)
    return {population.name: Frame.of(graph, population, clock) for population in simulated}


def _constants(frame: Frame) -> tuple[float, float, Array]:
    """What `u` and `v` keep each step, and the bias less what the chip's truncation takes."""
    lif, one = frame.lif, DECAY_ONE
    return 1 - (lif.du + 1) / one, 1 - lif.dv / one, (frame.bias - 0.5 * (lif.dv > 0)) / RAW


def in_brian2(graph: SpikingGraph, given: Given, output: str) -> tuple[float, Array]:
    """C++ standalone. Samples stream one a period, and filling the pipeline counts as work done."""
    import brian2 as b2

    b2.set_device("cpp_standalone", build_on_run=False)
    b2.prefs.core.default_float_dtype = np.float32
    b2.prefs.devices.cpp_standalone.extra_make_args_unix = [f"-j{os.cpu_count()}"]  # not unlimited
    b2.BrianLogger.log_level_error()
    dt = b2.defaultclock.dt
    period, samples = int(graph.period), len(next(iter(given.values())))
    ticks = run_clock(graph) % period
    groups = {
        CLOCK: b2.SpikeGeneratorGroup(period, np.arange(period), ticks * dt, period=period * dt)
    }
    for name, steps in given.items():
        sample, neuron = np.indices(steps.shape).reshape(2, -1)
        groups[name] = b2.SpikeGeneratorGroup(
            steps.shape[1], neuron, (steps.ravel() + sample * period) * dt
        )
    synapses, frames = [], _frames(graph, given)
    for name, frame in frames.items():
        u_kept, v_kept, bias = _constants(frame)
        group = groups[name] = b2.NeuronGroup(
            len(bias),
            "v : 1\nu : 1\nb : 1 (constant)",
            threshold=f"v > {frame.lif.vth}",
            reset="v = 0",
        )
        group.b = bias
        held = f"int(t_in_timesteps % {period} != {frame.lif.reset_offset})"
        current = f"u *= {u_kept} * {held}\n" if u_kept else ""
        update = f"{current}v = {v_kept} * {held} * v + b" + (" + u" if u_kept else "")
        group.run_regularly(update, when="groups")
        for projection in graph.into(name):
            sparse = projection.synapses.unrolled()
            if len(sparse.weights):
                action = "v_post += w" + ("\nu_post += w" if u_kept else "")
                link = b2.Synapses(
                    groups[projection.source],
                    group,
                    "w : 1 (constant)",
                    on_pre=action,
                    delay=projection.delay * dt,
                )
                order = np.lexsort((sparse.targets, sparse.sources))
                link.connect(i=sparse.sources[order], j=sparse.targets[order])
                link.w = sparse.weights[order] * 2.0**projection.response.exponent
                synapses.append(link)
    monitor = b2.SpikeMonitor(groups[output])
    network = b2.Network(*groups.values(), *synapses, monitor)
    network.schedule = ["start", "groups", "synapses", "thresholds", "resets", "end"]
    start = frames[output].start
    network.run((start + samples * period) * dt)
    with tempfile.TemporaryDirectory() as folder:
        b2.device.build(folder, with_output=False)
        sample, phase = np.divmod(np.rint(monitor.t / dt).astype(int) - start, period)
        times = np.full((samples, graph[output].size), graph[output].window.last)
        times[sample[sample >= 0], monitor.i[:][sample >= 0]] = start + phase[sample >= 0]
    return b2.device._last_run_time / (samples + start / period), times


def in_snntorch(graph: SpikingGraph, given: Given, output: str) -> tuple[float, Array]:
    """A batch through one layer at a time, with synapses only in the phases that have spikes."""
    import snntorch
    import torch

    torch.set_num_threads(1)
    names = {columns.start: name for name, columns in graph.columns.items()}
    layers = []
    for name, frame in _frames(graph, given).items():
        u_kept, v_kept, bias = _constants(frame)
        options = {"beta": v_kept, "threshold": float(frame.lif.vth), "reset_mechanism": "zero"}
        drive = np.zeros((frame.period, len(bias)), np.float32)
        drive[frame.pulses] = frame.drive
        feeds = [(names[f.columns.start], f, _torch_map(f.synapses)) for f in frame.feeds]
        neuron = snntorch.Synaptic(u_kept, **options) if u_kept else snntorch.Leaky(**options)
        layers.append((name, frame, neuron, torch.tensor(drive + bias).float(), feeds))

    def run(batch: slice) -> Array:
        times = {name: torch.from_numpy(steps[batch]) for name, steps in given.items()}
        samples = len(next(iter(times.values())))
        for name, frame, neuron, drive, feeds in layers:
            neuron.reset_mem()
            fired = torch.zeros(samples, drive.shape[1])
            for phase, current in enumerate(drive):
                for source, feed, weigh in feeds:
                    if feed.phases.start <= phase < feed.phases.stop:
                        current = current + weigh((times[source] == phase - feed.shift).float())
                fired.add_(neuron(current.expand_as(fired))[0], alpha=frame.start + phase)
            times[name] = fired.clamp(*frame.population.window)
        return times[output].numpy().astype(int)

    samples, timings = len(next(iter(given.values()))), []
    with torch.inference_mode():
        for size in 16, 64, 256:
            run(slice(size))
            start = time.perf_counter()
            times = np.vstack([run(slice(at, at + size)) for at in range(0, samples, size)])
            timings.append(time.perf_counter() - start)
    return min(timings) / samples, times


def _torch_map(synapses: LinearMap):
    import torch

    weights = torch.tensor(synapses.weights).float()
    if isinstance(synapses, Dense):
        return lambda spikes: spikes @ weights
    if isinstance(synapses, Conv) and synapses.spread == (1, 1):
        kernel = weights.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        geometry = synapses.strides, synapses.pads, synapses.dilations, synapses.groups

        def convolve(spikes):
            images = spikes.view(-1, *synapses.source).permute(0, 3, 1, 2)
            return torch.conv2d(images, kernel, None, *geometry).permute(0, 2, 3, 1).flatten(1)

        if convolve(torch.zeros(synapses.size[0])).numel() == synapses.size[1]:  # padded evenly
            return convolve
    sparse = synapses.unrolled()
    where = np.array([sparse.targets, sparse.sources])
    matrix = (
        torch.sparse_coo_tensor(where, sparse.weights, sparse.size[::-1]).float().to_sparse_csr()
    )
    return lambda spikes: (matrix @ spikes.T).T
