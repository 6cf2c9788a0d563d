"""This script runs the network in its folder with Lava, and writes its spikes to recording.npz.

It needs lava-nc 0.10. Add --hardware for Loihi 2, which needs Intel's extension too.
"""

from __future__ import annotations

import argparse
import dataclasses
import importlib
import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np

from onespike.backends.lava.bundle.watch import PATIENCE, RunError, is_watched, serve, watch

FOLDER = Path(__file__).resolve().parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hardware", action="store_true", help="run on Loihi 2, not on the CPU")
    parser.add_argument("--partition", help="the SLURM partition of the chip")
    parser.add_argument("--board", help="the SLURM board of the chip")
    parser.add_argument(
        "--copies",
        type=int,
        help="copies of the network to run side by side (default: 1 on a chip, else the fastest)",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        help=f"give up after this many seconds with no progress ({PATIENCE}; on a chip, 3600)",
    )
    options = parser.parse_args()
    if (options.partition or options.board) and not options.hardware:
        parser.error("--partition and --board name a chip; add --hardware")
    if options.copies is not None and options.copies < 1:
        parser.error("--copies must be 1 or more")
    if not os.access(FOLDER, os.W_OK):
        parser.error(f"{FOLDER} cannot take the recording; copy it to a place that can be written")
    if is_watched():
        serve(lambda: record(options))

    # Lava hangs when anything goes wrong, so the work is done by a watched copy of this script.
    # A chip's compiler and its queue can be silent for long, and what they do say is worth seeing.
    patience = options.timeout or (3600 if options.hardware else PATIENCE)
    command = [sys.executable, __file__, *sys.argv[1:]]
    try:
        with TemporaryDirectory() as scratch:
            print(watch(command, scratch, patience, show_progress, echo=options.hardware))
    except RunError as error:
        parser.exit(2, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "interrupted; Lava was stopped\n")


def show_progress(share: float) -> None:
    if sys.stderr.isatty():
        print(f"{share:4.0%}", end="\r", file=sys.stderr)


def record(options: argparse.Namespace) -> str:
    import_lava()
    from onespike.backends.lava.bundle.stream import Stream, use_chip

    if options.hardware:
        use_chip(options.partition, options.board)
    network = json.loads((FOLDER / "network.json").read_text())
    arrays, inputs = dict(np.load(FOLDER / "network.npz")), dict(np.load(FOLDER / "inputs.npz"))
    stream = Stream(network, arrays, inputs, options.hardware, options.copies)
    spikes = stream.run()
    header = {
        "format": "onespike recording",
        "version": 1,
        "device": stream.device,
        "latency": stream.latency,
        "network": network["digest"],
        "inputs": str(inputs["digest"]),
        "samples": stream.samples,
        "populations": [network["populations"][index]["name"] for index in spikes],
    }
    contents: dict[str, Any] = {f"spikes{k}": rows for k, rows in enumerate(spikes.values())}
    draft = FOLDER / "recording.part.npz"
    try:
        np.savez_compressed(draft, header=json.dumps(header), **contents)
        path = draft.replace(FOLDER / "recording.npz")
    finally:
        draft.unlink(missing_ok=True)
    stream.stop()
    return f"wrote {path}: {stream.samples} samples, on the device {stream.device}"


def import_lava() -> None:
    """Import Lava, which has a default value that dataclasses refuse from Python 3.11 on."""
    plain = dataclasses.dataclass

    def hashable(cls: Any = None, **options: Any) -> Any:
        if getattr(cls, "__name__", None) == "ByteEncoder":
            options["unsafe_hash"] = True
        return plain(cls, **options)

    try:
        with mock.patch("dataclasses.dataclass", hashable):
            importlib.import_module("lava.magma.compiler.var_model")
    except ImportError as error:
        raise RunError(
            f"{sys.executable} cannot import Lava ({error}); install lava-nc 0.10 there, or use a "
            "Python 3.10 that has it (from onespike: lava_python=, or --lava-python)"
        ) from error


if __name__ == "__main__":
    main()
