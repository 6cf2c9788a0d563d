"""`onespike compile`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import onespike
from onespike.commands import options
from onespike.commands.common import check_target_file, describe, examples, read
from onespike.compiler.errors import InputError
from onespike.compiler.progress import Progress

EXAMPLES = examples(
    "compile model.onnx --calibration x.npy -o model.spk",
    "compile model.onnx --calibration data.csv --label-column label -o model.spk",
    "compile model.onnx --input-range 0 16 --target ideal -o ideal.spk",
)


def compile(
    model: Annotated[Path, Argument(metavar="MODEL.onnx", help="A trained network.")],
    out: Annotated[Path, Option("-o", "--out", metavar="MODEL.spk", help="The file to write.")],
    calibration: Annotated[
        str | None, Option(metavar="SAMPLES", help=options.SAMPLES_HELP + " Best 200 or more.")
    ] = None,
    input_range: Annotated[
        tuple[str, str] | None,
        Option(metavar="LO HI", help="The inputs' range: numbers, or lists with commas."),
    ] = None,
    target: Annotated[
        str, Option(metavar="loihi|ideal", help="The chip's neurons, or continuous time.")
    ] = "loihi",
    tolerance: Annotated[
        float | None, Option(help="The error to meet at least cost: 0.05, or if ideal 1e-4.")
    ] = None,
    absolute_tolerance: Annotated[
        float | None, Option(help="An RMS difference below this always passes.")
    ] = None,
    period: Annotated[int | None, Option(help="Steps a sample, a power of two.")] = None,
    output: options.Output = None,
    state: Annotated[
        list[str] | None,
        Option(metavar="OUT=IN", help="This output is that input in the next frame; repeatable."),
    ] = None,
    epsilon: Annotated[float | None, Option(help="Ideal: the error to prove.")] = None,
    delta: Annotated[float | None, Option(help="Ideal: the chance of missing it; 0.01.")] = None,
    noise: Annotated[
        tuple[float, float, float] | None,
        Option(metavar="POTENTIAL THRESHOLD TEMPERATURE", help="Ideal: the neurons' noise."),
    ] = None,
    dump: Annotated[
        Path | None, Option(metavar="DIR", help="Write a text file there after each stage.")
    ] = None,
    label_column: options.LabelColumn = None,
    header: options.Header = None,
    decimal_comma: options.DecimalComma = False,
    as_json: options.Json = False,
) -> None:
    """Compile an ONNX model to a program of single spikes."""
    check_target_file(out, model, calibration)
    x = None if calibration is None else read(calibration, label_column, header, decimal_comma)[0]
    with Progress("Compiling"):
        program = onespike.compile(
            model,
            x,
            input_range=input_range and tuple(map(_range_end, input_range)),
            target=target,
            tolerance=tolerance,
            absolute_tolerance=absolute_tolerance,
            period=period,
            output=output or None,
            state=dict(map(_state_pair, state)) if state else None,
            epsilon=epsilon,
            delta=delta,
            noise=onespike.Noise(*noise) if noise else None,
            dump=dump,
        )
    program.save(out)
    describe(program, as_json)


def _state_pair(text: str) -> tuple[str, str]:
    out, equals, feeds = text.partition("=")
    if not equals:
        raise InputError(f"--state has {text!r:.60}; give an output and an input, as in h_out=h_in")
    return out, feeds


def _range_end(text: str) -> float | list[float]:
    try:
        return [float(part) for part in text.split(",")] if "," in text else float(text)
    except ValueError:
        raise InputError(
            f"--input-range has {text!r:.60}; give numbers, as in 0 1 or -1,-2 1,2"
        ) from None
