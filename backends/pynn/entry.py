"""PyNN, as an entry in the table of backends."""

from onespike.backends.backend import Backend
from onespike.backends.pynn.emit import emit
from onespike.compiler.targets.loihi.target import LOIHI

PYNN = Backend("pynn", LOIHI, bundle=emit)
