"""`.spk` files: a zip of arrays, of which the one named "header" is the program as JSON."""

from __future__ import annotations

import json

import numpy as np

from onespike.compiler import maps, ports, source, spiking
from onespike.compiler.circuit import Circuit
from onespike.compiler.errors import InputError, OnespikeError
from onespike.compiler.ideal import model
from onespike.compiler.ideal.guarantee import Guarantee
from onespike.compiler.ideal.target import TimeCode
from onespike.compiler.loihi.chip import Lif, Pulse
from onespike.compiler.loihi.code import Grid, GridCode
from onespike.runtime.accuracy import Accuracy
from onespike.runtime.formats.files import PathLike, read_arrays, reading, write_arrays
from onespike.runtime.formats.serial import flatten, rebuild
from onespike.runtime.formats.soundness import check_program
from onespike.runtime.program import Program
from onespike.runtime.suspects import Usual

FORMAT, VERSION = "onespike program", 1

# These names and their classes' fields are the format. A new field needs a default, so that older
# files still open, and a new VERSION, so that older releases say why they cannot open newer ones.
KINDS: dict[str, type] = {
    "program": Program,
    "accuracy": Accuracy,
    "usual": Usual,
    "guarantee": Guarantee,
    "source": source.Source,
    "feed": source.Feed,
    "circuit": Circuit,
    "input": ports.InputPort,
    "output": ports.OutputPort,
    "head": ports.Head,
    "graph": spiking.SpikingGraph,
    "population": spiking.Population,
    "projection": spiking.Projection,
    "window": spiking.Window,
    "given": spiking.Given,
    "shape": maps.Shape,
    "dense": maps.Dense,
    "sparse": maps.Sparse,
    "conv": maps.Conv,
    "lif": Lif,
    "pulse": Pulse,
    "grid": Grid,
    "grid code": GridCode,
    "formal": model.Formal,
    "pacemaker": model.Pacemaker,
    "piecewise": model.Piecewise,
    "noise": model.Noise,
    "time code": TimeCode,
}

_WHAT = "a .spk file"
_MOST_HEADER = 1 << 26  # bytes; parsed JSON takes many times its size


def save(program: Program, path: PathLike) -> None:
    tree, arrays = flatten(program, KINDS)
    header = json.dumps({"format": FORMAT, "version": VERSION, "program": tree}).encode()
    write_arrays(path, {"header": np.frombuffer(header, np.uint8), **arrays}, compress=True)


def load(path: PathLike) -> Program:
    """The program in a `.spk` file. Loading runs no code from the file, and reads no other."""
    arrays = read_arrays(path, _WHAT)
    with reading(path, _WHAT):
        text = arrays.pop("header", np.empty(0))
        header = json.loads(text.tobytes()) if 0 < text.nbytes <= _MOST_HEADER else None
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise ValueError("it has no program's header")
        if header.get("version") not in range(1, VERSION + 1):
            raise InputError(
                f"{path}: it has format version {header.get('version')!r:.20}, and this onespike "
                f"reads up to version {VERSION}; upgrade onespike, or compile the model again"
            )
        try:
            program = rebuild(header.get("program"), arrays, KINDS)
        except OnespikeError as error:
            raise ValueError(error) from error
        if not isinstance(program, Program):
            raise ValueError("it holds no program")
        check_program(program)
    return program
