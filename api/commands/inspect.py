"""`onespike inspect`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument

import onespike
from onespike.commands import options
from onespike.commands.common import (
    describe,
    examples,
)
from onespike.compiler.errors import (
    InputError,
    ModelError,
)

EXAMPLES = examples("inspect model.onnx", "inspect model.spk --json")


def inspect(
    model: Annotated[Path, Argument(metavar="MODEL", help="An ONNX model, or a .spk file.")],
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Show a model's layers, or a program's cost and fit on the chip."""
    from zipfile import is_zipfile

    if model.suffix.lower() == ".spk" or (model.suffix.lower() != ".onnx" and is_zipfile(model)):
        if output:
            raise InputError("--output cuts an ONNX model; a .spk file's outputs are fixed")
        describe(onespike.load(model), as_json)
        return
    from onespike.commands import model_summary as summary
    from onespike.compiler.frontend.reading import read_source
    from onespike.compiler.frontend.refusals import listed
    from onespike.compiler.passes.importing import inspect_model

    source = read_source(model, output)
    inspection = inspect_model(source)
    found = summary.model_dict(source, inspection)
    if as_json or not inspection.refused:
        print(json.dumps(found, indent=2) if as_json else summary.of_model(found))
    if inspection.refused:
        raise ModelError(listed(inspection.refused))
