"""However a rank leaves a window, its memory is its own again, and is given back."""

import asyncio
import gc
import time
import weakref
from contextlib import suppress

import numpy as np
import pytest

import actormpi as mpi
from actormpi.launcher import launch

from .support import BULK, MAKERS, after_peers_wait, created, rule, until
from .test_failures import die, processes, survivors


async def given_back(comm, arrays):
    await until(lambda: not comm._services.windows.memberships)
    gc.collect()
    return [array() is None for array in arrays] == [True] * len(arrays)


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("count", [1, 30_000, BULK])
async def test_no_put_lands_once_an_exception_has_left_the_session(run, make, count):
    async def main(outer):
        with suppress(KeyError):
            async with mpi.Session() as session:
                win = await make(session.world, count)
                if outer.rank == 0:
                    await until(lambda local=win.local: local[0] > 3)
                    raise KeyError
                with pytest.raises(mpi.RankFailedError):
                    async with win.lock(0):
                        for value in range(1, 1 << 30):
                            win.put(np.full(count, value), 0)
                            win.accumulate(np.zeros(count, np.int64), 0)
                            await win.flush()
                            await asyncio.sleep(0)
                await win.free()
        win.local[:] = -1
        await outer.barrier()
        untouched, array = (win.local == -1).all(), weakref.ref(win.local)
        del win
        return untouched, await given_back(outer, [array])

    assert await run(main, 2) == [(True, True)] * 2


@pytest.mark.parametrize("make", MAKERS)
async def test_an_origin_that_has_not_heard_of_the_exception_cannot_write(make, tmp_path):
    async def main(outer):
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as timeout, mpi.Session() as session:
                win = await make(session.world, 2)
                await session.world.barrier()
                if outer.rank == 0:
                    await until(lambda: win.local[0])
                    timeout.reschedule(0)
                    await asyncio.Event().wait()
                with pytest.raises(mpi.RankFailedError):
                    async with win.lock(0):
                        win.put(1, 0)
                        await win.flush()
                        while not (tmp_path / "left").exists():
                            time.sleep(0.001)
                        win.put(1, 0, 1)
                        win.accumulate(1, 0, 1)
        (tmp_path / "left").touch()
        await outer.barrier()
        return win.local.tolist()

    assert await launch(main, 2, transport="shm") == [[1, 0], [0, 0]]


async def test_a_revoked_window_is_freed_without_waiting_for_anyone(run):
    async def main(comm):
        dup = await comm.dup()
        windows = [await make(dup, BULK) for make in MAKERS]
        arrays = [weakref.ref(win.local) for win in windows]
        for win in windows:
            await win.fence()
        await comm.barrier()
        for win in windows:
            with suppress(mpi.RevokedError):
                win.accumulate(np.ones(BULK, np.int64), 1 - comm.rank)
        dup.revoke()
        if comm.rank:
            await comm.recv(0)
        for win in windows:
            await win.free()
        if not comm.rank:
            await comm.send(None, 1)
        del win, windows
        return await given_back(comm, arrays)

    assert await run(main, 2) == [True] * 2


@processes
async def test_after_a_death_free_still_waits_for_the_living(transport):
    async def main(comm):
        windows = [await make(comm, 1) for make in MAKERS]
        living = await comm.split(0 if comm.rank < 2 else None)
        await comm.barrier()
        if comm.rank == 2:
            await comm.recv(0), await comm.recv(1)
            die()
        with pytest.raises(mpi.RankFailedError):
            await comm.sendrecv(None, 2, source=2)
        for win in windows:
            await after_peers_wait(living, 1)
            if comm.rank:
                async with win.lock(0):
                    win.put(5, 0)
            await win.free()
        values = [int(win.local[0]) for win in windows]
        arrays = [weakref.ref(win.local) for win in windows]
        del win, windows
        return values, await given_back(comm, arrays)

    assert await survivors(main, 3, transport) == [([5, 5], True), ([0, 0], True)]


async def test_a_revoke_at_any_point_of_creation_leaks_nothing(run):
    async def main(comm):
        made = 0
        for turns in range(12):
            for make in MAKERS:
                dup = await comm.dup()
                making = asyncio.ensure_future(make(dup, 1))
                if comm.rank == turns % 3:
                    for _ in range(turns * turns):
                        await asyncio.sleep(0)
                    if turns == 11:
                        await making
                    dup.revoke()
                with suppress(mpi.RevokedError):
                    win = await making
                    made += 1
                    await win.free()
        return 0 < await comm.allreduce(made) < 72, await given_back(comm, [])

    assert await run(main, 3) == [(True, True)] * 3


@rule(2)
async def test_thousands_of_unawaited_fences_keep_their_operations_apart(comm, make):
    win, fences = await make(comm, 1), []
    for _ in range(5000):
        fences.append(win.fence())
        win.accumulate(1, 1 - comm.rank)
    last = win.fence()
    assert set(last.operation.needs()) <= {0, 1}
    for fence in [*fences, last]:
        await fence
    assert win.local[0] == 5000
    await win.free()


async def test_the_ranks_of_a_process_share_one_table():
    async def main(comm):
        win = await created(comm, comm.rank)
        await win.fence()
        win.put(np.ones(0 if comm.rank == 0 else comm.rank - 1, np.int64), max(comm.rank - 1, 0))
        await win.fence()
        assert win.local.all() or comm.rank == comm.size - 1
        async with win.lock(comm.size - 1, exclusive=False):
            count = len(await win.get(comm.size - 1))
        (membership,) = comm._services.windows.memberships.values()
        table = membership.window.directory.table
        await win.free()
        return count, table

    counts, tables = zip(*await mpi.run_inprocess(main, 200), strict=True)
    assert set(counts) == {199} and len(set(map(id, tables))) == 1
