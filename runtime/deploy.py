"""Write a program and its inputs as a folder that runs with Lava alone."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from onespike.backends.lava.emit import FORMAT, MANIFEST
from onespike.backends.table import choose_backend
from onespike.compiler.analysis.samples import as_samples, count
from onespike.compiler.arguments import check_path
from onespike.compiler.errors import InputError
from onespike.runtime.files import MAX_UNPACKED, PathLike, writing
from onespike.runtime.program import Program, check_is_program

_BYTES_PER_SPIKE = 8  # a step and a neuron


def deploy(
    program: Program,
    x: Any,
    folder: PathLike,
    outputs_only: bool = False,
    *,
    backend: str = "lava",
    saturate: bool = False,
) -> Path:
    """Write the bundle for samples `x` into `folder`, and return the path of its script.

    With `outputs_only` it records no other spikes, since a chip's input and output are slow.
    Unless `saturate`, the samples are checked as `Program.run` checks them.
    An earlier bundle in `folder` is replaced; its recording and all other files are left alone.
    """
    check_is_program(program)
    check_path(folder)
    graph, folder = program.circuit.graph, Path(folder)
    bundle = choose_backend(backend, program.target, "bundle").bundle
    assert bundle
    samples = as_samples(program.circuit.inputs, x)
    record = {port.layer for port in program.circuit.outputs} if outputs_only else {*graph.columns}
    most = (MAX_UNPACKED // _BYTES_PER_SPIKE - (1 << 20)) // sum(graph[n].size for n in record)
    if count(samples) > most:
        raise InputError(
            f"a recording holds {MAX_UNPACKED >> 30} GiB, which is {most:,} samples of this "
            "program; deploy fewer at a time, or record the outputs only"
        )
    files = bundle(graph, program.encode(samples, saturate=saturate), record)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        taken = [name for name in files if (folder / name).exists()]
        if taken and not _is_bundle(folder):
            raise InputError(f"{folder} has a {taken[0]} of its own; deploy to another folder")
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write there: {error.strerror}; choose another place"
        ) from error
    with ExitStack() as drafts:  # no file is replaced until all are written
        for name, contents in files.items():
            file = drafts.enter_context(writing(folder / name))
            file.write(contents)
            file.flush()
    return folder / "run.py"


def _is_bundle(folder: Path) -> bool:
    manifest = folder / MANIFEST
    return manifest.is_file() and FORMAT.encode() in manifest.read_bytes()
