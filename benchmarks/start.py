"""A whole job, timed from outside: import numpy, join, reduce one number and finish."""

import sys
from typing import Any

import numpy as np


async def main(comm: Any) -> None:
    assert (await comm.allreduce(np.ones(1)))[0] == comm.size


if __name__ == "__main__":
    if sys.argv[1] == "actormpi":
        import actormpi

        actormpi.run(main)
    else:
        from mpi4py import MPI

        assert MPI.COMM_WORLD.allreduce(np.ones(1))[0] == MPI.COMM_WORLD.size
