"""Kill ranks, and cancel waits, at seeded random moments.

`python tests/robustness/chaos.py kills|cancels [SEEDS]` runs 300 seeds unless told otherwise,
with one task on each rank and then with threads.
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
from functools import partial
from pathlib import Path

import numpy as np
from threaded import in_threads, settle

import actormpi as mpi
from actormpi.launcher import launch

DEADLINE = 60  # Seconds after which a job counts as hung.
LENGTHS = (1, 5000, 100_000, 700_000)
KINDS = ("sends", "collectives", "locks", "small_collectives")
LAYOUTS = [("shm", 1), ("tcp", 1), ("shm", 1), ("zmq", 1), ("shm", 2), ("tcp", 2)]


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

    def __init__(self, comm, seed, threads):
        self.comm, self.plan, self.threads = comm, random.Random(seed), threads
        self.own = random.Random(f"{seed} {comm.rank}")
        self.window, self.lengths = None, LENGTHS

    def wait(self, call):
        return settle(call) if self.threads else call

    def draw(self):
        return self.plan.choice(self.lengths), self.plan.random() < 0.3, self.plan.randrange(1000)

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
            received = await self.wait(comm.recv(source, out=numbers(length, 0, shared)))
            check(received, length, start + source)
        except mpi.MPIError:
            comm.revoke()
            await asyncio.gather(send, return_exceptions=True)
            raise
        await self.wait(send)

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
        verify(await self.wait(call))

    async def small_collectives(self):
        """Enough of them that the communicator gets its shared segment."""
        self.lengths = (1, 100)
        for _ in range(20):
            await self.collectives()
        self.lengths = LENGTHS

    async def update(self):
        """Holders write whole arrays, so a mixed one shows a broken lock or a torn write."""
        target = self.own.randrange(self.comm.size)
        async with self.window.lock(target):
            seen = await self.wait(self.window.get(target))
            assert (seen == seen[0]).all(), "a lock showed a torn array"
            await asyncio.sleep(0)
            await self.wait(self.window.put(seen + 1, target))

    async def locks(self):
        for _ in range(5):
            await self.update()
        await self.comm.barrier()


async def work_until_an_error(seed, kind, threads, started, comm):
    work = Work(comm, seed, threads)
    try:
        if kind == "locks":
            await work.open_window()
        await comm.barrier()
        started()
        while True:
            await getattr(work, kind)()
    except (mpi.RankFailedError, mpi.RevokedError):
        comm.revoke()


async def work_until_a_death(comm, seed, kind, threads):
    plan = random.Random(seed)
    victim, delay = plan.randrange(comm.size), plan.uniform(0, 0.05)
    pids = await comm.allgather(os.getpid())

    def started():
        if comm.rank == victim:
            kill_self_after(delay)

    works = [partial(work_until_an_error, seed + k, kind, threads, started) for k in range(2)]
    await (in_threads(comm, works) if threads else works[0](comm))
    rest = await comm.shrink()
    check(await rest.allreduce(numbers(100_000, 0)), 100_000, 0, rest.size)
    return await rest.allgather(comm.rank), victim, pids


def leavings():
    return sorted(os.listdir("/proc/self/fd")), list(Path("/dev/shm").glob("*actormpi*"))


async def kill(seed, threads=False):
    """Run one job in which a process is killed. Return what kind of job it was."""
    (transport, sharing), kind = LAYOUTS[seed % 6], KINDS[seed // 6 % 4]
    size, before = 3 if sharing == 1 else 6, leavings()
    options = {"transport": transport, "ranks_per_process": sharing, "survive": True}
    async with asyncio.timeout(DEADLINE):
        results = await launch(work_until_a_death, size, seed, kind, threads, **options)
    alive = [rank for rank in range(size) if not isinstance(results[rank], mpi.RankFailedError)]
    for members, victim, pids in (results[rank] for rank in alive):
        assert members == alive == [r for r in range(size) if r // sharing != victim // sharing]
        assert not [pid for pid in pids if Path(f"/proc/{pid}").exists()], "a process is left"
    assert alive and leavings() == before, "a descriptor or shared memory is left"
    return f"{kind} over {transport}" + ", in threads" * threads


class Cancelled(Work):
    """The same work, in which each rank cancels waits at moments of its own."""

    def __init__(self, comm, seed, threads):
        super().__init__(comm, seed, threads)
        self.given_up = []  # Arrays of cancelled waits, all set to -1.
        self.cancellations = 0

    async def attempt(self, awaitable, arrays=(), plain=False):
        """Return whether the wait ended by itself, and its result."""
        if plain and self.threads and self.own.random() < 0.6:
            try:  # A plain call that times out acts as if cancelled.
                return True, awaitable.wait(self.own.choice((0, 1e-4, 2e-3)))
            except TimeoutError:
                return self.give_up(arrays)
        task = asyncio.create_task(awaitable)
        if self.own.random() < 0.3:
            await asyncio.wait([task], timeout=self.own.uniform(0, 0.004))
        for _ in range(self.own.choice((0, 1, 2, 5, 20))):
            await asyncio.sleep(0)
        while not task.done():  # It is cancelled again while it lets go.
            task.cancel()
            await asyncio.sleep(0)
        return self.give_up(arrays) if task.cancelled() else (True, task.result())

    def give_up(self, arrays):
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
        await self.attempt(mode(data, (comm.rank + by) % comm.size), [data], mode != comm.isend)
        for _ in range(4):
            out = numbers(2 * length, 0, shared)[:: self.own.choice((1, 1, 2))]
            finished, result = await self.attempt(comm.recv(source, out=out), [out], True)
            if finished:
                return check(result, length, start + source)
        check(await comm.recv(source), length, start + source)

    async def collectives(self):
        prefix = self.own.choice(["", "i"])
        call, arrays, verify = self.collective(prefix)
        if self.own.random() < 0.3:
            return verify(await self.wait(call))
        finished, result = await self.attempt(call, arrays, not prefix)
        if finished:
            verify(result)

    async def locks(self):
        for _ in range(3):
            await self.attempt(self.update())
        await self.update()


async def work_and_cancel(comm, seeds, threads=False):
    """Return the number of waits that this rank cancelled."""
    if not threads:
        return await cancel_at_random(seeds, False, comm)
    return sum(
        await in_threads(comm, [partial(cancel_at_random, seeds[k::2], True) for k in (0, 1)])
    )


async def cancel_at_random(seeds, threads, comm):
    cancellations = 0
    for seed in seeds:
        work = Cancelled(comm, seed, threads)
        try:
            async with asyncio.timeout(DEADLINE):
                await work.open_window()
                for _ in range(10):
                    await getattr(work, work.plan.choice(KINDS + KINDS[:2]))()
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
    for threads, seed in itertools.product((False, True), range(count)):
        try:
            kinds[await kill(seed, threads)] += 1
        except Exception as error:
            print(f"seed {seed}, {threads=}: {error!r}", error.__cause__ or "", flush=True)
            kinds["FAILED"] += 1
    print(dict(kinds))
    return kinds["FAILED"] > 0


async def cancels(count):
    for threads, (first, (transport, sharing)) in itertools.product(
        (False, True), enumerate(LAYOUTS)
    ):
        seeds, options = range(first, count, 6), {"ranks_per_process": sharing}
        counts = await launch(work_and_cancel, 4, seeds, threads, transport=transport, **options)
        print(f"{len(seeds)} seeds over {transport}, {threads=}: {sum(counts)} cancels", flush=True)


if __name__ == "__main__":
    run = {"kills": kills, "cancels": cancels}[sys.argv[1]]
    sys.exit(asyncio.run(run(int(sys.argv[2]) if len(sys.argv) > 2 else 300)))
