"""`onespike demo`."""

from onespike.commands import options
from onespike.commands.common import check_target_file, conclude, examples

EXAMPLES = examples("demo", "demo --report demo.html")


def demo(report_file: options.ReportFile = None, lava_python: options.LavaPython = None) -> None:
    """Compile, run and verify a small digit classifier."""
    from onespike.demo import run_demo

    check_target_file(report_file)
    conclude(run_demo(lava_python), report_file, as_json=False)
