"""NIR, as an entry in the table of backends."""

from onespike.backends.backend import Backend
from onespike.backends.nir.chain import chain
from onespike.compiler.targets.loihi.target import LOIHI

NIR = Backend("nir", LOIHI, export=chain)
