"""Move bytes between two ranks with no matching, checks, sleeping or event loop.

No library that works by these means can be much faster, so a goal beyond them is out of reach
on the machine at hand. `operations/floors.toml` times them.
"""

import os
from typing import Any

import numpy as np

import actormpi as mpi
from actormpi.base.arrays import array_address
from actormpi.base.native import copy, copy_across

SLOTS, SLOT = 16, 128 << 10
SIGNALS, WRITTEN, TAKEN = 0, 16, 32  # Words of a rank's counters, two cache lines apart.
FIRST_SLOT = 256  # Far from where arrays begin in their page, which would slow a copy down.


class Pair:
    """One rank's end. `mine` and `theirs` are the counters, and `steps` counts the signals."""

    def __init__(self, window: mpi.Window, rank: int, peer: Any) -> None:
        self.window, self.rank, self.steps = window, rank, 0
        self.pid, self.their_a, self.their_b = peer
        memories = window.local, window.shared_query(1 - rank)
        self.mine, self.theirs = (memory.view(np.int64).data for memory in memories)
        self.outward, self.inward = (memory[FIRST_SLOT:].reshape(SLOTS, -1) for memory in memories)

    def meet(self) -> None:
        self.mine[SIGNALS] = self.steps = self.steps + 1
        while self.theirs[SIGNALS] < self.steps:
            pass

    def send(self, data: Any) -> None:
        """Write an array into the ring."""
        mine, theirs, step = self.mine, self.theirs, _chunk(data)
        slots, address = array_address(self.outward), array_address(data)
        for start in range(0, data.nbytes, step):
            count = mine[WRITTEN]
            while count - theirs[TAKEN] == SLOTS:
                pass
            copy(slots + count % SLOTS * SLOT, address + start, min(step, data.nbytes - start))
            mine[WRITTEN] = count + 1

    def receive(self, out: Any, plus: Any = None) -> None:
        """Copy an array out of the ring, or add it to `plus`."""
        mine, theirs, step = self.mine, self.theirs, _chunk(out)
        slots, address = array_address(self.inward), array_address(out)
        for start in range(0, out.nbytes, step):
            count, size = mine[TAKEN], min(step, out.nbytes - start)
            while theirs[WRITTEN] == count:
                pass
            if plus is None:
                copy(address + start, slots + count % SLOTS * SLOT, size)
            else:
                part = slice(start // 8, (start + size) // 8)
                np.add(plus[part], self.inward[count % SLOTS, : size // 8], out=out[part])
            mine[TAKEN] = count + 1

    def allreduce(self, data: Any, out: Any) -> None:
        """Add half of each block out of the ring, and swap the sums."""
        half = min(len(data) // 2, 4 * SLOT // 8)
        for start in range(0, len(data), 2 * half):
            halves = slice(start, start + half), slice(start + half, start + 2 * half)
            own, other = halves[:: -1 if self.rank else 1]
            self.send(data[other])
            self.receive(out[own], data[own])
            self.send(out[own])
            self.receive(out[other])

    def copy_half(self, array: Any, there: int, outward: bool) -> None:
        """Copy this rank's half of an array by CMA, while the peer copies the other."""
        half = array.nbytes // 2
        here = array_address(array) + self.rank * half
        self.meet()
        assert copy_across(self.pid, here, there + self.rank * half, half, outward)
        self.meet()


async def join(comm: mpi.Comm, a: Any, b: Any) -> Pair:
    window = await comm.win_allocate(FIRST_SLOT + SLOTS * SLOT // 8, float)
    places = [array_address(value) if isinstance(value, np.ndarray) else 0 for value in (a, b)]
    return Pair(window, comm.rank, await comm.sendrecv([os.getpid(), *places], 1 - comm.rank))


def _chunk(array: Any) -> int:
    return int(min(max(array.nbytes // 4, 16 << 10), SLOT))
