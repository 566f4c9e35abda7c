"""Send, broadcast and reduce an array whose size does not fit 32 bits.

`python tests/robustness/huge.py [GIB]` uses 5 GiB unless told otherwise, and twice that in memory.
"""

import asyncio
import resource
import sys
import time

import numpy as np

import actormpi as mpi
from actormpi.launcher import launch

PIECE = 1 << 20


def pieces(array, first, step):
    """Yield each piece of `array`, with its part of the sequence `first, first + step, ...`."""
    ramp = step * np.arange(PIECE)
    for at in range(0, len(array), PIECE):
        piece = array[at : at + PIECE]
        yield piece, ramp[: len(piece)] + (first + step * at)


def fill(array, first):
    for piece, numbers in pieces(array, first, 1):
        piece[:] = numbers


def check(array, first, step=1):
    for piece, numbers in pieces(array, first, step):
        assert np.array_equal(piece, numbers), f"wrong data near {numbers[0]}"


async def main(comm, length):
    """Return the peak resident GiB of this rank's process."""
    if comm.rank == 0:
        fill(array := np.empty(length, np.int64), 1)
        await comm.send(array, 1)
    else:
        array = await comm.recv(0, status=(status := mpi.Status()))
        assert (len(array), status.count, status.nbytes) == (length, length, 8 * length)
        check(array, 1)
        fill(array, 2)
    check(await comm.bcast(array, 1, out=array), 2)
    await comm.reduce(array, mpi.SUM, 0, out=array)
    check(array, *((4, 2) if comm.rank == 0 else (2, 1)))
    check(await comm.allreduce(array, out=array), 6, 3)
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2)


if __name__ == "__main__":
    gib = float(sys.argv[1]) if len(sys.argv) > 1 else 5
    length = int(gib * 2**27) + 3
    for transport in ("shm", "tcp", "zmq", "inprocess"):
        start = time.monotonic()
        if transport == "inprocess":
            peaks = asyncio.run(mpi.run_inprocess(main, 2, length))
        else:
            peaks = asyncio.run(launch(main, 2, length, transport=transport))
        seconds = time.monotonic() - start
        print(f"{transport}: {gib} GiB intact in {seconds:.0f} s; peak GiB {peaks}", flush=True)
