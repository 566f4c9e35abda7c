"""A dead or closed rank is an error in every wait that needs it, and in no other."""

import asyncio
import os
import signal

import numpy as np
import pytest

import actormpi as mpi
from actormpi.launcher import launch

from .support import BULK, MAKERS, allocated, created, hold, until

processes = pytest.mark.parametrize("transport", ["shm", "zmq"])


def die():
    os.kill(os.getpid(), signal.SIGKILL)


async def errors_of(*waits):
    results = await asyncio.gather(*waits, return_exceptions=True)
    return [(type(result), getattr(result, "ranks", None)) for result in results]


async def survivors(main, n, transport):
    results = await launch(main, n, transport=transport, survive=True)
    assert isinstance(results[-1], mpi.RankFailedError)
    return results[:-1]


@processes
async def test_every_wait_for_a_rank_that_dies_raises(transport):
    async def main(comm):
        windows = [[await make(comm, BULK) for _ in range(6)] for make in MAKERS]
        if comm.rank == 2:
            for row in windows:
                await row[0].lock(2).__aenter__()
            await comm.barrier()
            await comm.barrier()
            die()
        await comm.barrier()
        waits = []
        for lock, fence, access, expose, free, info in windows:
            waits += [hold(lock.lock(2)), fence.fence(), free.free(), info.set_info({})]
            waits += [hold(access.access([2])), hold(expose.expose([2]))]
        ended = asyncio.ensure_future(errors_of(*waits))
        await asyncio.sleep(0)
        comm.ibarrier()
        errors = await ended
        for row in windows:
            async with row[0].lock(0):
                row[0].accumulate(1, 0)
            errors += await errors_of(hold(row[0].lock_all()))
        return set(errors)

    assert await survivors(main, 3, transport) == [{(mpi.RankFailedError, (2,))}] * 2


@processes
async def test_operations_on_a_dead_target_fail_their_flush_and_not_the_close_too(transport):
    async def main(comm):
        served, mapped = await created(comm, BULK), await allocated(comm, 1)
        if comm.rank:
            await comm.recv(0)
            await comm.send(None, 0)
            await until(lambda: served.local[-1])
            die()
        with pytest.raises(mpi.RankFailedError, match="unlock on rank 1"):
            async with served.lock(1), mapped.lock(1):
                await comm.sendrecv(None, 1)
                with pytest.raises(mpi.RankFailedError, match="rank 1 failed"):
                    while True:
                        served.accumulate(np.ones(BULK, np.int64), 1)
                        served.fetch_and_op(1, 1)
                        served.put(1, 1)
                        await served.flush()
                for win in (served, mapped):
                    with pytest.raises(mpi.RankFailedError, match="put on rank 1"):
                        win.put(1, 1)
                    with pytest.raises(mpi.RankFailedError):
                        await win.flush(1)
        return "closed"

    assert await survivors(main, 2, transport) == ["closed"]


@processes
async def test_a_dead_holder_fails_the_locks_that_it_blocks_and_a_dead_waiter_none(transport):
    async def main(comm):
        rows = [[await make(comm, 1) for _ in range(3)] for make in MAKERS]
        if comm.rank == 0:
            for _, _, queued in rows:
                await queued.lock(0).__aenter__()
        await comm.barrier()
        if comm.rank == 2:
            waiters = []
            for exclusive, shared, queued in rows:
                await exclusive.lock(0).__aenter__()
                await shared.lock(0, exclusive=False).__aenter__()
                waiters.append(asyncio.ensure_future(hold(queued.lock(0))))
            await asyncio.sleep(0)
            await comm.ssend(None, 0)
            await comm.ssend(None, 1)
            die()
        await comm.recv(2)
        for exclusive, shared, _ in rows:
            for block in (exclusive.lock(0, exclusive=False), shared.lock(0)):
                with pytest.raises(mpi.RankFailedError, match="still holds the lock") as caught:
                    await hold(block)
                assert caught.value.ranks == (2,)
            await hold(shared.lock(0, exclusive=False))
        if comm.rank == 1:  # Closing releases rank 0's.
            for _, _, queued in rows:
                await hold(queued.lock(0))
        return "closed"

    assert await survivors(main, 3, transport) == ["closed"] * 2


async def test_a_death_in_the_middle_of_an_update_is_an_error_for_those_elements():
    async def main(comm):
        pair = np.dtype([("value", "f8"), ("index", "i8")])
        win = await comm.win_allocate(10_000, pair)
        await win.fence()
        if comm.rank:
            np.where = lambda *arguments: die()  # MINLOC calls it, under the latch.
            await comm.recv(0)
            win.accumulate((-1, 1), 0, op=mpi.MINLOC)
        with pytest.raises(mpi.RankFailedError):
            await comm.sendrecv(None, 1, source=1)
        with pytest.raises(mpi.RankFailedError, match="in the middle of updating"):
            await win.accumulate((-2, 0), 0, op=mpi.MINLOC)
        return await win.fetch_and_op((-2, 0), 0, 9999, mpi.MINLOC)

    assert await survivors(main, 2, "shm") == [(0, 0)]


async def test_a_rank_that_has_closed_still_serves_but_cannot_synchronise(run):
    async def main(comm):
        windows = [await make(comm, BULK) for make in MAKERS]
        if comm.rank:
            for win in windows:
                await win.lock(0).__aenter__()
                win.put(np.ones(BULK, np.int64), 0)
            return None
        with pytest.raises(mpi.DeadlockError):
            await comm.recv(1)
        errors = []
        for win in windows:
            async with win.lock_all():
                assert win.local.all()
                win.put(5, 1)
                assert await win.fetch_and_op(1, 1) == 5
            for wait in (hold(win.access([1])), hold(win.expose([1]))):
                errors += await errors_of(wait)
            errors += await errors_of(win.fence())
            errors += await errors_of(win.free())
        return set(errors)

    assert await run(main, 2) == [{(mpi.DeadlockError, None)}, None]


async def test_revoking_a_communicator_ends_the_waits_of_its_windows(run):
    async def main(comm):
        dup = await comm.dup()
        rows = [[await make(dup, 1) for _ in range(3)] for make in MAKERS]
        if comm.rank == 0:
            await dup.free()
        else:
            for row in rows:
                await row[0].lock(1).__aenter__()
            await comm.sendrecv(None, 0)
            await comm.recv(0)
            dup.revoke()
            return await comm.recv(0)
        await comm.sendrecv(None, 1)
        waits = [w for a, b, c in rows for w in (hold(a.lock(1)), b.fence(), hold(c.access([1])))]
        comm.isend(None, 1)
        errors = set(await errors_of(*waits))
        await comm.send(errors, 1)
        return errors

    assert await run(main, 2) == [{(mpi.RevokedError, None)}] * 2


async def test_a_waiting_lock_names_its_target_and_needs_its_holder():
    async def main(comm):
        win = await allocated(comm, 1)
        if comm.rank == 1:
            async with win.lock(2):
                await comm.sendrecv(None, 0)
        elif comm.rank == 0:
            await comm.recv(1)
            opening = win.lock(2).__aenter__()
            report = opening.operation.describe(), list(opening.operation.needs())
            opening.close()
            await comm.send(None, 1)
            assert report == ("exclusive lock of rank 2's window", [1])
        await win.free()

    await mpi.run_inprocess(main, 3)
