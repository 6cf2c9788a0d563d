"""The command line. Each command imports what it needs, so that help appears at once."""

import io
import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, Typer

import onespike
from onespike import options
from onespike.compiler.errors import BackendError, InputError, ModelError, OnespikeError, printable
from onespike.runtime.progress import Progress

if TYPE_CHECKING:
    from concurrent.futures import Executor

FAILED, BAD_INPUT = 1, 2  # exit statuses
_CONNECT_SECONDS = 10

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a locale may lack "µ", or a model's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
        try:
            app(prog_name="onespike")
        except (OnespikeError, OSError) as error:
            _tell("error", error)
        except MemoryError:
            _tell("error", "out of memory; use fewer samples, a smaller model or a larger machine")
    sys.exit(BAD_INPUT)  # the app exits by itself unless it raises


def _tell(kind: str, message: object) -> None:
    print(f"{kind}:", "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)


def _examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  onespike {line}" for line in lines)


def _version(asked: bool) -> None:
    if asked:
        print("onespike", onespike.__version__)
        raise Exit


@app.callback(
    epilog=_examples(
        "demo",
        "compile model.onnx --calibration x.npy -o model.spk",
        "verify model.spk x.npy --backend lava",
    )
)
def _root(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Compile ONNX networks to neurons that fire once, for the CPU and for Loihi through Lava.

    Exit status: 0 done, 1 verification failed, 2 bad input or usage.
    """


@app.command(epilog=_examples("demo", "demo --report demo.html"))
def demo(report_file: options.ReportFile = None, lava_python: options.LavaPython = None) -> None:
    """Compile, run and verify a small digit classifier."""
    from onespike.demo import run_demo

    _check_writable(report_file)
    _conclude(run_demo(lava_python), report_file, as_json=False)


@app.command(epilog=_examples("inspect model.onnx", "inspect model.spk --json"))
def inspect(
    model: Annotated[Path, Argument(metavar="MODEL", help="An ONNX model, or a .spk file.")],
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Show a model's layers, or a program's cost and fit on the chip."""
    from zipfile import is_zipfile

    from onespike.runtime.report import summary

    if model.suffix.lower() == ".spk" or (model.suffix.lower() != ".onnx" and is_zipfile(model)):
        if output is not None:
            raise InputError("--output cuts an ONNX model; a .spk file's outputs are fixed")
        _describe(onespike.load(model), as_json)
        return
    from onespike.compiler.importer import inspect_model
    from onespike.compiler.importer.refusals import listed
    from onespike.compiler.source import Source

    source = Source.read(model, output)
    inspection = inspect_model(source)
    found = summary.model_dict(source, inspection)
    if as_json or not inspection.refused:
        print(json.dumps(found, indent=2) if as_json else summary.of_model(found))
    if inspection.refused:
        raise ModelError(listed(inspection.refused))


@app.command(
    epilog=_examples(
        "compile model.onnx --calibration x.npy -o model.spk",
        "compile model.onnx --calibration data.csv --label-column label -o model.spk",
        "compile model.onnx --input-range 0 16 --target ideal -o ideal.spk",
    )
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
    epsilon: Annotated[float | None, Option(help="Ideal: the error to prove.")] = None,
    delta: Annotated[float | None, Option(help="Ideal: the chance of missing it; 0.01.")] = None,
    noise: Annotated[
        tuple[float, float, float] | None,
        Option(metavar="POTENTIAL THRESHOLD TEMPERATURE", help="Ideal: the neurons' noise."),
    ] = None,
    label_column: options.LabelColumn = None,
    header: options.Header = None,
    decimal_comma: options.DecimalComma = False,
    as_json: options.Json = False,
) -> None:
    """Compile an ONNX model to a program of single spikes."""
    _check_writable(out, model, calibration)
    x = None if calibration is None else _read(calibration, label_column, header, decimal_comma)[0]
    with Progress("Compiling"):
        program = onespike.compile(
            model,
            x,
            input_range=input_range and tuple(map(_range_end, input_range)),
            target=target,
            tolerance=tolerance,
            absolute_tolerance=absolute_tolerance,
            period=period,
            output=output,
            epsilon=epsilon,
            delta=delta,
            noise=onespike.Noise(*noise) if noise else None,
        )
    program.save(out)
    _describe(program, as_json)


@app.command(
    epilog=_examples("run model.spk x.npy -o y.npy", "run model.spk data.npz:x -o y.csv --saturate")
)
def run(
    spk: options.Spk,
    inputs: options.Inputs,
    out: Annotated[Path, Option("-o", "--out", metavar="FILE", help=".npy, .npz, .csv or .tsv.")],
    backend: options.Backend = "cpu",
    output: options.Output = None,
    saturate: Annotated[
        bool, Option("--saturate", help="Accept clipped results for samples out of range.")
    ] = False,
    seed: options.Seed = None,
    label_column: options.LabelColumn = None,
    header: options.Header = None,
    decimal_comma: options.DecimalComma = False,
    lava_python: options.LavaPython = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Run samples through a program, and write its outputs."""
    from onespike.runtime.formats.data import check_destination, write_outputs

    _check_writable(out, spk, inputs)
    program = onespike.load(spk)
    names = [port.name for port in program.circuit.outputs]
    if output not in (None, *names):
        raise InputError(f'the program has no output "{output}"; choose from {names}')
    kept = names if output is None else [output]
    check_destination(out, kept)
    x, _ = _read(inputs, label_column, header, decimal_comma)
    with _executor(scheduler) as executor:
        y = program.run(
            x, backend, seed=seed, saturate=saturate, executor=executor, lava_python=lava_python
        )
    write_outputs(out, {name: y[name] if len(names) > 1 else y for name in kept})


@app.command(epilog=_examples("deploy model.spk --inputs x.npy -o bundle"))
def deploy(
    spk: options.Spk,
    inputs: Annotated[str, Option(metavar="SAMPLES", help=options.SAMPLES_HELP)],
    out: Annotated[Path, Option("-o", "--out", metavar="DIR", help="The folder to write.")],
    outputs_only: Annotated[
        bool, Option("--outputs-only", help="Record only the outputs, as chip I/O is slow.")
    ] = False,
    label_column: options.LabelColumn = None,
    header: options.Header = None,
    decimal_comma: options.DecimalComma = False,
) -> None:
    """Write a folder that runs a program with Lava alone."""
    from shlex import quote

    program = onespike.load(spk)
    x, _ = _read(inputs, label_column, header, decimal_comma)
    script = onespike.deploy(program, x, out, outputs_only)
    print(f"Run it with Lava, adding --hardware for Loihi 2:\n  python {quote(str(script))}")
    print(f"Then verify with --recording {quote(str(out / 'recording.npz'))}")


@app.command(
    epilog=_examples(
        "verify model.spk x.npy --labels y.npy --backend lava",
        "verify model.spk data.csv --label-column label --report report.html",
        "verify model.spk x.npy --recording bundle/recording.npz --json",
    )
)
def verify(
    spk: options.Spk,
    inputs: options.Inputs,
    labels: Annotated[
        str | None, Option(metavar="FILE", help="The true classes, or one-hot rows; or FILE:KEY.")
    ] = None,
    backend: Annotated[
        str | None,
        Option(metavar="cpu|lava", help="With lava, also compare spikes with a run in Lava."),
    ] = None,
    recording: Annotated[
        Path | None, Option(metavar="FILE", help="Also compare spikes with a deployed run's.")
    ] = None,
    lava_samples: Annotated[int, Option(min=1, metavar="N", help="Samples to run in Lava.")] = 20,
    report_file: options.ReportFile = None,
    as_json: options.Json = False,
    seed: options.Seed = None,
    label_column: options.LabelColumn = None,
    header: options.Header = None,
    decimal_comma: options.DecimalComma = False,
    lava_python: options.LavaPython = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Check a program's accuracy, and its spikes against Lava's."""
    from onespike.runtime.formats.data import read_labels
    from onespike.runtime.samples import as_samples, count

    if backend is None:
        backend = "lava" if lava_python and not recording else "cpu"
    _check_writable(report_file, spk, inputs, labels, recording)
    program = onespike.load(spk)
    x, truth = _read(inputs, label_column, header, decimal_comma)
    x = as_samples(program.circuit.inputs, x)
    with _executor(scheduler) as executor:
        report = onespike.verify(
            program,
            x,
            truth if labels is None else read_labels(labels, count(x)),
            backend,
            recording=recording,
            lava_samples=lava_samples,
            seed=seed or 0,
            executor=executor,
            lava_python=lava_python,
        )
    _conclude(report, report_file, as_json)


def _read(place: str, *layout: Any) -> tuple[Any, Any]:
    from onespike.runtime.formats.data import read_samples
    from onespike.runtime.formats.tables import Layout

    return read_samples(place, Layout(*layout))


def _check_writable(path: Path | None, *sources: Path | str | None) -> None:
    from onespike.runtime.formats.data import split_key
    from onespike.runtime.formats.files import check_writable

    if path:
        check_writable(path, [split_key(str(source))[0] for source in sources if source])


def _range_end(text: str) -> float | list[float]:
    try:
        return [float(part) for part in text.split(",")] if "," in text else float(text)
    except ValueError:
        raise InputError(
            f"--input-range has {text!r:.60}; give numbers, as in 0 1 or -1,-2 1,2"
        ) from None


def _describe(program: "onespike.Program", as_json: bool) -> None:
    from onespike.runtime.report.summary import program_dict

    print(json.dumps(program_dict(program), indent=2) if as_json else program)


def _conclude(report: "onespike.Report", page: Path | None, as_json: bool) -> None:
    print(json.dumps(report.as_dict(), indent=2) if as_json else report, flush=True)
    if page:
        report.save(page)
    if not report.passed:
        raise Exit(FAILED)


@contextmanager
def _executor(address: str | None) -> Iterator["Executor | None"]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise BackendError('--scheduler needs Dask; install the "dask" extra') from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BackendError(f"no Dask scheduler at {address} ({error}); check the address") from None
    from concurrent.futures import CancelledError

    with client:
        try:
            yield client.get_executor(pure=False)
        except (CancelledError, KilledWorker, OSError) as error:
            raise BackendError(f"the Dask cluster failed ({error}); see its logs") from None
