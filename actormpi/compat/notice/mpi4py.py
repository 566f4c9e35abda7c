"""Stands before the real mpi4py in a job without `--mpi4py`: says so, and then imports it.

A command may run another Python, which has no actormpi. So this imports nothing of ours.
"""

import importlib
import os
import sys

if os.environ.get("ACTORMPI_RANK", "0") in ("0", "auto"):
    print(
        "actormpi: this job imports the real mpi4py, to which each rank is a world of one. "
        "To run it as one job, pass --mpi4py: actormpi run --mpi4py -n ...",
        file=sys.stderr,
    )
sys.path[:] = [path for path in sys.path if path != os.path.dirname(__file__)]
del sys.modules[__name__]
importlib.import_module(__name__)
