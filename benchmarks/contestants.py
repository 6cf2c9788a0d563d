"""The measurements of `benchmarks.speed`. Each reads the folder that `prepare` fills.

They give the seconds for a sample, `batched` and `single`, and the error against onnxruntime.
"""

import pickle
import timeit
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from onespike.compiler.ir.maps import Array

Timing = dict[str, float]

_SPIKES = 3 * 10**7  # in the samples of one timed call
_CALIBRATION = 300
_COMPARED = 256  # samples that the peers run, and on which error is measured


def prepare(folder: Path, network: str, inputs: Path | None, period: int) -> str:
    from benchmarks import shapes
    from onespike import compile

    model = network if inputs else getattr(shapes, network)()
    x = np.load(inputs) if inputs else shapes.samples(model, 2000)
    program = compile(model, x[:_CALIBRATION], period=period)
    (port,), stats = program.circuit.inputs, program.stats
    x = np.resize(x, (max(_COMPARED, min(_SPIKES // stats.neurons, 10**6)), *port.shape))
    np.save(folder / "x.npy", x.astype(np.float32))
    want = program.source.scores({port.name: x[:_COMPARED]})
    (folder / "program").write_bytes(pickle.dumps((program, want)))
    return (
        f"{network}: period {period}, {stats.neurons:,} neurons, {stats.synapses:,} synapses, "
        f"{len(x):,} samples"
    )


def _read(folder: Path) -> tuple[Any, dict[str, Array], Array]:
    return *pickle.loads((folder / "program").read_bytes()), np.load(folder / "x.npy", "r")


def _best(call: Callable[[], object], seconds: float = 3.0) -> float:
    """The least time of the calls that fit in `seconds`, after one to warm up; three at least."""
    call()
    first = timeit.timeit(call, number=1)
    return min(first, *timeit.repeat(call, number=1, repeat=max(2, int(seconds / first))))


def _single(call: Callable[[Array], object], x: Array) -> float:
    """The mean over different samples, so that no branch is learnt."""
    rows = np.array(x[:100, None])
    return _best(lambda: [call(row) for row in rows], 1.0) / len(rows)


def onespike(folder: Path) -> Timing:
    """All of `program.run`: checks, encoding, simulation, saturation and decoding."""
    program, want, x = _read(folder)
    got = program.scores(program.simulator.run(program.encode(x[:_COMPARED])))
    return {
        "batched": _best(partial(program.run, x)) / len(x),
        "single": _single(program.run, x),
        "error": program.accuracy.tally(got, want).error,
    }


def onnxruntime(folder: Path) -> Timing:
    """The plain network in its fastest batch size, or singly if the model takes no batches."""
    import onnxruntime

    program, _, x = _read(folder)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(program.source.model, options)
    name, x = program.source.inputs[0].name, np.array(x[:4096])

    def in_batches(size: int) -> None:
        for start in range(0, len(x), size):
            session.run(None, {name: x[start : start + size]})

    sizes = [1, 16, 256, 1024] if program.source.takes_batches else [1]
    seconds, size = min((_best(partial(in_batches, size), 0.7), size) for size in sizes)
    return {
        "batched": seconds / len(x),
        "batch": size,
        "single": _single(lambda row: session.run(None, {name: row}), x),
        "error": 0.0,
    }


def _peer(simulate: str, folder: Path) -> Timing:
    from benchmarks import peers

    program, want, x = _read(folder)
    (port,), given = program.circuit.outputs, program.encode(x[:_COMPARED])
    seconds, times = getattr(peers, simulate)(program.circuit.graph, given, port.layer)
    code = program.circuit.codes[port.layer]
    got = {port.name: port.scores(code.decode(times.clip(*code.window)))}
    return {"batched": seconds, "error": program.accuracy.tally(got, want).error}


brian2 = partial(_peer, "in_brian2")
snntorch = partial(_peer, "in_snntorch")


def scaling(folder: Path) -> tuple[float, list[int]]:
    """For a tenth of the samples and for all: the ratio of the times, and the bytes allocated."""
    program, _, x = _read(folder)
    x = x[: len(x) // 40 * 40]
    tenths, peaks = np.split(x, 10), []
    in_tenths = _best(lambda: [program.run(part) for part in tenths], 1.5)
    at_once = _best(partial(program.run, x), 1.5)
    for part in tenths[0], x:
        tracemalloc.start()
        results = program.run(part)
        peaks.append(tracemalloc.get_traced_memory()[1] - results.nbytes)
        tracemalloc.stop()
    return 10 * at_once / in_tenths, peaks
