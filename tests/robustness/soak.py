"""Run mixed work for a long time, and check that nothing grows.

`python tests/robustness/soak.py [SECONDS]` runs four jobs side by side, for ten minutes unless
told otherwise. They rest between rounds, so that together they take about half a core.
"""

import asyncio
import ctypes
import gc
import itertools
import os
import statistics
import sys
import time
from pathlib import Path

from chaos import work_and_cancel
from programs import run_programs

import actormpi as mpi
from actormpi.base import arena
from actormpi.launcher import launch

# How far the last third of a run may lie above the middle one.
SLACK = {"descriptors": 0, "mappings": 16, "objects": 200, "blocks": 2000, "resident MiB": 8}


def sample():
    gc.collect()
    ctypes.pythonapi.malloc_trim(0)  # Freed memory that malloc keeps would count as resident.
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        # An arena has a descriptor, and is added at a new peak of shared memory, which is chance.
        "descriptors": len(os.listdir("/proc/self/fd")) - len(arena._heap.arenas),
        "mappings": len(Path("/proc/self/maps").read_text().splitlines()),
        "objects": len(gc.get_objects()),
        "blocks": sys.getallocatedblocks(),
        "resident MiB": pages * os.sysconf("SC_PAGE_SIZE") >> 20,
    }


async def one_round(comm, seed):
    """Work on a communicator that lasts, and on one in a session that does not."""
    async with mpi.Session() as session:
        first, second = (comm, session.world) if seed % 2 else (session.world, comm)
        await run_programs(mpi, first, [seed], steps=8)
        await work_and_cancel(second, [seed])
    await comm.barrier()


async def soak(comm, seconds):
    """Return the number of rounds, and the median of each figure in each third of the time."""
    thirds, start = [[], [], []], time.monotonic()
    for seed in itertools.count():
        third = await comm.bcast(int(3 * (time.monotonic() - start) / seconds))
        if third > 2:
            break
        used = time.process_time()
        await one_round(comm, seed)
        thirds[third].append(" ".join(map(str, sample().values())))  # Hardly grows the figures.
        await asyncio.sleep(6 * await comm.allreduce(time.process_time() - used))
    columns = [zip(*(map(int, line.split()) for line in lines), strict=True) for lines in thirds]
    medians = [[statistics.median_low(column) for column in third] for third in columns]
    return seed, dict(zip(SLACK, zip(*medians, strict=True), strict=True))


async def main(seconds):
    layouts = [("shm", 3, 1), ("tcp", 3, 1), ("zmq", 3, 1), ("shm", 4, 2)]
    jobs = [launch(soak, n, seconds, transport=t, ranks_per_process=k) for t, n, k in layouts]
    grown = False
    for layout, results in zip(layouts, await asyncio.gather(*jobs), strict=True):
        for rank, (rounds, figures) in enumerate(results):
            growing = [name for name, (_, b, c) in figures.items() if c > b + SLACK[name]]
            print(
                layout, f"rank {rank}, {rounds} rounds:", figures, *growing and ["GROWS:", *growing]
            )
            grown |= bool(growing)
    return grown


if __name__ == "__main__":
    sys.exit(asyncio.run(main(float(sys.argv[1]) if len(sys.argv) > 1 else 600)))
