"""The command line. Each command imports what it needs, so that help appears at once."""

import io
import sys
import warnings
from typing import Annotated

from typer import Exit, Option, Typer

import onespike
from onespike.commands import compile, demo, deploy, inspect, run, verify
from onespike.commands.common import BAD_INPUT, examples, tell
from onespike.compiler.errors import OnespikeError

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
        warnings.showwarning = lambda message, *_, **__: tell("warning", message)
        try:
            app(prog_name="onespike")
        except (OnespikeError, OSError) as error:
            tell("error", error)
        except MemoryError:
            tell("error", "out of memory; use fewer samples, a smaller model or a larger machine")
    sys.exit(BAD_INPUT)  # the app exits by itself unless it raises


def _version(asked: bool) -> None:
    if asked:
        print("onespike", onespike.__version__)
        raise Exit


@app.callback(
    epilog=examples(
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


app.command(epilog=demo.EXAMPLES)(demo.demo)
app.command(epilog=inspect.EXAMPLES)(inspect.inspect)
app.command(epilog=compile.EXAMPLES)(compile.compile)
app.command(epilog=run.EXAMPLES)(run.run)
app.command(epilog=deploy.EXAMPLES)(deploy.deploy)
app.command(epilog=verify.EXAMPLES)(verify.verify)
