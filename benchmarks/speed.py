"""onespike's speed beside onnxruntime's, Brian2's and snnTorch's: `python -m benchmarks.speed`.

Each measurement has a fresh process, for its peak memory and its number of threads. This one
imports little, since a process starts with its parent's peak.
"""

import argparse
import os
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

PERIODS = {"dense": 128, "conv": 32, "resnet": 128, "gru": 64}
PEERS = ["brian2", "snntorch"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("networks", nargs="*", help=f"of {list(PERIODS)} (all), or .onnx or .spk")
    parser.add_argument("--inputs", type=Path, help="a .npy file of samples, for such a file")
    parser.add_argument("--period", type=int, help="for an ONNX file, 32 unless given")
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="both, or none for resnet")
    arguments = parser.parse_args()
    for network in arguments.networks or PERIODS:
        if network not in PERIODS and not arguments.inputs:
            parser.error(f"{network} is none of {list(PERIODS)}; a file needs --inputs")
        peers = arguments.peers
        if peers is None:
            peers = [] if network == "resnet" else PEERS
        with tempfile.TemporaryDirectory() as name:
            period = arguments.period or PERIODS.get(network, 32)
            print(isolated("prepare", Path(name), network, arguments.inputs, period)[0])
            compare(Path(name), peers)


def compare(folder: Path, peers: list[str]) -> None:
    print(f"  {'':24}{'µs a sample':>14}{'samples/s':>12}{'peak MB':>10}{'error':>8}")
    contestants = {
        "onespike": ("onespike", 1),
        "onespike, 2 threads": ("onespike", 2),
        "onnxruntime": ("onnxruntime", 1),
        **{peer: (peer, 1) for peer in peers},
    }
    timings = {}
    for label, (function, threads) in contestants.items():
        timing, peak = isolated(function, folder, threads=threads)
        row = f"{timing['batched'] * 1e6:14,.1f}{1 / timing['batched']:12,.0f}{peak:10,.0f}"
        print(f"  {label:24}{row}{timing['error']:8.3f}", flush=True)
        timings[label] = timing
    ours, plain = timings["onespike"], timings["onnxruntime"]
    share = plain["batched"] / ours["batched"]
    print(
        f"  throughput: {share:.3f} of onnxruntime's in batches of {plain['batch']} "
        f"({1 / share:.1f} times its time)"
    )
    for peer in peers:
        print(f"  throughput: {timings[peer]['batched'] / ours['batched']:.0f} times {peer}'s")
    print(f"  with each row checked: {ours['checked'] / ours['batched']:.2f} times as long")
    gain = ours["batched"] / timings["onespike, 2 threads"]["batched"]
    print(f"  two threads: {gain:.2f} times one")
    single = ours["single"] / plain["single"]
    print(f"  a single sample: {ours['single'] * 1e6:,.1f} µs, {single:.2f} times onnxruntime's")
    growth, (few, many) = isolated("scaling", folder)[0]
    print(
        f"  ten times the samples: {growth:.1f} times as long; "
        f"{few / 1e6:.1f} and {many / 1e6:.1f} MB beside the results\n",
        flush=True,
    )


def isolated(function: str, *arguments: Any, threads: int = 1) -> tuple[Any, float]:
    """The result of a function of `contestants`, and the peak megabytes of its process."""
    os.environ.update(NUMBA_NUM_THREADS=str(threads), OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_call, function, arguments).result()


def _call(function: str, arguments: tuple[Any, ...]) -> tuple[Any, float]:
    from benchmarks import contestants

    result = getattr(contestants, function)(*arguments)
    unit = 1 if sys.platform == "darwin" else 1024
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


if __name__ == "__main__":
    main()
