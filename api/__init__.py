"""Compile ONNX networks to neurons that fire once.

program = onespike.compile("model.onnx", calibration=x)
y = program.run(x)
assert onespike.verify(program, x).passed
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onespike.compiler.errors import OnespikeError as OnespikeError
    from onespike.runtime.compiling import compile as compile
    from onespike.runtime.program import Program as Program
    from onespike.runtime.storage import load as load
else:
    # Each name is imported at first use, so that the command line starts at once.
    _HOMES = {
        "Noise": "compiler.ideal.noise",
        "OnespikeError": "compiler.errors",
        "Program": "runtime.program",
        "Report": "runtime.verify",
        "approximate": "runtime.approximate",
        "compile": "runtime.compiling",
        "load": "runtime.storage",
        "verify": "runtime.verify",
    }
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'onespike' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"onespike.{_HOMES[name]}"), name)
        return value

    def __dir__():
        return sorted({*globals(), *_HOMES})
