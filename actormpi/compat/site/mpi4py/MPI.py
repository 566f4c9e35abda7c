"""`mpi4py.MPI` is `actormpi.MPI` itself."""

import sys

from actormpi import MPI

for kind in vars(MPI).values():
    if isinstance(kind, type) and kind.__module__ == MPI.__name__:
        kind.__module__ = __name__
sys.modules[__name__] = MPI
