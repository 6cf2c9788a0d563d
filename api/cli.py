"""The command line. Each command imports what it needs, so that help appears at once."""

import io
import sys
import traceback
import warnings
from collections import Counter
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperCommand

import onespike
from onespike.commands import compile, demo, deploy, explore, export, inspect, run, verify
from onespike.commands.common import BAD_INPUT, CRASHED, FAILED, VerificationFailed, examples, tell
from onespike.compiler.errors import OnespikeError
from onespike.runtime.signals import unwinding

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
    with unwinding(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: tell("warning", message)
        status = _status()
    sys.exit(status)


def _status() -> int | None:
    """Run the command. Python and typer end a crash with 1, which here is a verdict."""
    try:
        app(prog_name="onespike")
    except SystemExit as end:
        if isinstance(end.code, str):
            tell("error", end.code)
        return CRASHED if isinstance(end.code, str) or end.code == FAILED else end.code
    except VerificationFailed:
        return FAILED
    except (OnespikeError, OSError) as error:
        tell("error", error)
    except MemoryError:
        tell("error", "out of memory; use fewer samples, a smaller model or a larger machine")
    except Exception:
        traceback.print_exc()
        tell("error", "this is a fault in onespike or its installation; report the lines above")
        return CRASHED
    return BAD_INPUT  # the app exits by itself unless it raises


class _Command(TyperCommand):
    """Refuses an option that is given twice, where typer would drop the first in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        rest = super().parse_args(ctx, args)
        for option, times in Counter(given).items():
            if times > 1 and not option.multiple:
                names = "/".join(option.opts + option.secondary_opts)
                ctx.fail(f"{names} is given {times} times; give it once")
        return rest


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

    Exit status: 0 done, 1 verification failed, 2 bad input or usage, 3 any other fault.
    """


for _function, _examples in (
    (demo.demo, demo.EXAMPLES),
    (inspect.inspect, inspect.EXAMPLES),
    (compile.compile, compile.EXAMPLES),
    (explore.explore, explore.EXAMPLES),
    (run.run, run.EXAMPLES),
    (deploy.deploy, deploy.EXAMPLES),
    (export.export, export.EXAMPLES),
    (verify.verify, verify.EXAMPLES),
):
    app.command(cls=_Command, epilog=_examples)(_function)
