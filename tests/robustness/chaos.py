"""Kill ranks, and cancel waits, at seeded random moments.

`python tests/robustness/chaos.py kills|cancels [SEEDS]` runs 300 seeds unless told otherwise.
A seed fixes the work and the delay; which instruction the delay ends at is up to the machine.
"""

import asyncio
import ctypes
import itertools
import os
import random
import signal
import struct
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

import actormpi as mpi
from actormpi.launcher import launch

DEADLINE = 60  # Seconds after which a job counts as hung.
LENGTHS = (1, 5000, 100_000, 700_000)
LAYOUTS = [("shm", 1), ("zmq", 1), ("shm", 1), ("zmq", 1), ("shm", 2), ("zmq", 2)]


def numbers(length, start, shared=False):
    array = (mpi.alloc if shared else np.empty)(length, np.int64)
    array[:] = np.arange(start, start + length)
    return array


def check(array, length, start, step=1):
    expected = start + step * np.arange(length)
    assert np.array_equal(array, expected), f"wrong data where {start}, ... was expected"


def kill_self_after(seconds):
    """Have the kernel send SIGKILL, so that it can strike inside a copy or an atomic call."""
    libc, timer = ctypes.CDLL("librt.so.1"), ctypes.c_void_p()
    event = struct.pack("Pii48x", 0, signal.SIGKILL, 0)
    assert libc.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0
    delay = struct.pack("4l", 0, 0, 0, 1 + int(seconds * 1e9))
    assert libc.timer_settime(timer, 0, delay, None) == 0


class Work:
    """Rounds of checked work. Every rank draws the same choices from `plan`."""

    def __init__(self, comm, seed):
        self.comm, self.plan = comm, random.Random(seed)
        self.own = random.Random(f"{seed} {comm.rank}")
        self.window = None

    def draw(self):
        return self.plan.choice(LENGTHS), self.plan.random() < 0.3, self.plan.randrange(1000)

    async def open_window(self):
        length = self.plan.choice(LENGTHS[:3])
        if self.plan.random() < 0.6:
            self.window = await self.comm.win_allocate(length, np.int64)
        else:
            self.window = await self.comm.win_create(np.zeros(length, np.int64))

    async def sends(self):
        comm, (length, shared, start) = self.comm, self.draw()
        by = self.plan.randrange(1, comm.size)
        source, mode = (comm.rank - by) % comm.size, self.plan.choice([comm.isend, comm.issend])
        send = mode(numbers(length, start + comm.rank, shared), (comm.rank + by) % comm.size)
        try:
            check(await comm.recv(source, out=numbers(length, 0, shared)), length, start + source)
        except mpi.MPIError:
            comm.revoke()
            await asyncio.gather(send, return_exceptions=True)
            raise
        await send

    def collective(self, prefix=""):
        """Start one. Return it, the arrays that it borrows, and a check of its result."""
        comm, (length, shared, start) = self.comm, self.draw()
        data, out = numbers(length, start + comm.rank, shared), numbers(length, 0, shared)
        kind = self.plan.choice(["bcast", "reduce", "allreduce", "scan", "allgather"])
        root, call = self.plan.randrange(comm.size), getattr(comm, prefix + kind)
        terms = comm.rank + 1 if kind == "scan" else comm.size

        def verify(result):
            if kind == "bcast":
                check(result, length, start + root)
            elif kind == "allgather":
                for rank in range(comm.size):
                    check(result[rank], length, start + rank)
            elif kind != "reduce" or comm.rank == root:
                check(result, length, terms * start + sum(range(terms)), terms)

        options = {"root": root} if kind in ("bcast", "reduce") else {}
        options |= {} if kind == "allgather" else {"out": out}
        return call(data, **options), [data, out], verify

    async def collectives(self):
        call, _, verify = self.collective()
        verify(await call)

    async def update(self):
        """Holders write whole arrays, so a mixed one shows a broken lock or a torn write."""
        target = self.own.randrange(self.comm.size)
        async with self.window.lock(target):
            seen = await self.window.get(target)
            assert (seen == seen[0]).all(), "a lock showed a torn array"
            await asyncio.sleep(0)
            await self.window.put(seen + 1, target)

    async def locks(self):
        for _ in range(5):
            await self.update()
        await self.comm.barrier()


async def work_until_a_death(comm, seed, kind):
    work = Work(comm, seed)
    victim, delay = work.plan.randrange(comm.size), work.plan.uniform(0, 0.05)
    pids = None
    try:
        if kind == "locks":
            await work.open_window()
        pids = await comm.allgather(os.getpid())
        if comm.rank == victim:
            kill_self_after(delay)
        while True:
            await getattr(work, kind)()
    except (mpi.RankFailedError, mpi.RevokedError):
        comm.revoke()
    rest = await comm.shrink()
    check(await rest.allreduce(numbers(100_000, 0)), 100_000, 0, rest.size)
    return await rest.allgather(comm.rank), victim, pids or []


def leavings():
    return sorted(os.listdir("/proc/self/fd")), list(Path("/dev/shm").glob("*actormpi*"))


async def kill(seed):
    """Run one job in which a process is killed. Return what kind of job it was."""
    (transport, sharing), kind = LAYOUTS[seed % 6], ("sends", "collectives", "locks")[seed // 6 % 3]
    size, before = 3 if sharing == 1 else 6, leavings()
    options = {"transport": transport, "ranks_per_process": sharing, "survive": True}
    async with asyncio.timeout(DEADLINE):
        results = await launch(work_until_a_death, size, seed, kind, **options)
    alive = [rank for rank in range(size) if not isinstance(results[rank], mpi.RankFailedError)]
    for members, victim, pids in (results[rank] for rank in alive):
        assert members == alive == [r for r in range(size) if r // sharing != victim // sharing]
        assert not [pid for pid in pids if Path(f"/proc/{pid}").exists()], "a process is left"
    assert alive and leavings() == before, "a descriptor or shared memory is left"
    return f"{kind} over {transport}"


class Cancelled(Work):
    """The same work, in which each rank cancels waits at moments of its own."""

    def __init__(self, comm, seed):
        super().__init__(comm, seed)
        self.given_up = []  # Arrays of cancelled waits, all set to -1.
        self.cancellations = 0

    async def attempt(self, awaitable, arrays=()):
        """Return whether the wait ended by itself, and its result."""
        task = asyncio.create_task(awaitable)
        if self.own.random() < 0.3:
            await asyncio.wait([task], timeout=self.own.uniform(0, 0.004))
        for _ in range(self.own.choice((0, 1, 2, 5, 20))):
            await asyncio.sleep(0)
        while not task.done():  # It is cancelled again while it lets go.
            task.cancel()
            await asyncio.sleep(0)
        if not task.cancelled():
            return True, task.result()
        self.cancellations += 1
        for array in arrays:
            array[:] = -1
            self.given_up.append(array)
        return False, None

    async def sends(self):
        comm, (length, shared, start) = self.comm, self.draw()
        by = self.plan.randrange(1, comm.size)
        source, data = (comm.rank - by) % comm.size, numbers(length, start + comm.rank, shared)
        mode = self.own.choice([comm.send, comm.ssend, comm.isend])
        await self.attempt(mode(data, (comm.rank + by) % comm.size), [data])
        for _ in range(4):
            out = numbers(2 * length, 0, shared)[:: self.own.choice((1, 1, 2))]
            finished, result = await self.attempt(comm.recv(source, out=out), [out])
            if finished:
                return check(result, length, start + source)
        check(await comm.recv(source), length, start + source)

    async def collectives(self):
        call, arrays, verify = self.collective(self.own.choice(["", "i"]))
        if self.own.random() < 0.3:
            return verify(await call)
        finished, result = await self.attempt(call, arrays)
        if finished:
            verify(result)

    async def locks(self):
        for _ in range(3):
            await self.attempt(self.update())
        await self.update()


async def work_and_cancel(comm, seeds):
    """Return the number of waits that this rank cancelled."""
    cancellations = 0
    for seed in seeds:
        work = Cancelled(comm, seed)
        try:
            async with asyncio.timeout(DEADLINE):
                await work.open_window()
                for _ in range(10):
                    await work.plan.choice([work.sends, work.collectives] * 2 + [work.locks])()
                await work.window.free()
                await comm.barrier()
            assert all((array == -1).all() for array in work.given_up), "a freed array changed"
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
        cancellations += work.cancellations
    return cancellations


async def kills(count):
    kinds = Counter()
    for seed in range(count):
        try:
            kinds[await kill(seed)] += 1
        except Exception as error:
            print(f"seed {seed}: {error!r}", error.__cause__ or "", flush=True)
            kinds["FAILED"] += 1
    print(dict(kinds))
    return kinds["FAILED"] > 0


async def cancels(count):
    for (transport, sharing), first in zip(LAYOUTS, itertools.count()):
        seeds, options = range(first, count, 6), {"ranks_per_process": sharing}
        counts = await launch(work_and_cancel, 4, seeds, transport=transport, **options)
        print(f"{len(seeds)} seeds over {transport}: {sum(counts)} waits cancelled", flush=True)


if __name__ == "__main__":
    run = {"kills": kills, "cancels": cancels}[sys.argv[1]]
    sys.exit(asyncio.run(run(int(sys.argv[2]) if len(sys.argv) > 2 else 300)))
