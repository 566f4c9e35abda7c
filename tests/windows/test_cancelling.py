"""A cancelled wait gives the caller's arrays back, holds no lock, and keeps the window in step."""

import asyncio
import random

import numpy as np

from .support import BULK, cancel_after, hold, rule, until


@rule(2)
async def test_a_cancelled_wait_goes_on_from_private_copies(comm, make):
    other = 1 - comm.rank
    win = await make(comm, BULK)
    async with win.lock_all():
        for turns in range(4):
            for by_flush in (False, True):
                data, out = np.ones(BULK, np.int64), np.empty(BULK, np.int64)
                request = win.accumulate(data, other)
                await cancel_after(turns, win.flush(other) if by_flush else request)
                data[:] = -1
                request = win.get(other, out=out)
                await cancel_after(turns, win.flush_local() if by_flush else request)
                out[:] = -1
                await win.flush()
                assert (out == -1).all()
                result = request.result()
                assert (result == 2 * turns + by_flush + 1).all() or result is out
    await win.free()
    assert (win.local == 8).all()


@rule(2)
async def test_cancelling_a_waiter_or_a_holder_frees_the_lock(comm, make):
    win = await make(comm, 1)
    if comm.rank == 0:
        holder = asyncio.create_task(hold(win.lock(0), asyncio.Event()))
        await asyncio.sleep(0)
        await comm.sendrecv(None, 1)
        assert await cancel_after(1, holder)
    else:
        await comm.recv(0)
        for turns in range(1, 6):
            assert await cancel_after(turns, hold(win.lock_all() if turns % 2 else win.lock(0)))
        await comm.send(None, 0)
    async with win.lock(0):
        win.accumulate(1, 0)
    await win.free()
    assert comm.rank or win.local[0] == 2


@rule(4)
async def test_random_cancellation_never_breaks_exclusion(comm, make):
    win, draw = await make(comm, 20_000), random.Random(comm.rank)

    async def section():
        data = np.full(20_000, draw.getrandbits(40))
        try:
            async with win.lock(0):
                seen = await win.get(0)
                assert (seen == seen[0]).all()
                win.put(data, 0)
                await asyncio.sleep(0)
        finally:
            data[::2] = -1

    for _ in range(60):
        await cancel_after(draw.choice([1, 2, 3, 5, 8, 20, 100]), section())
    await section()
    await win.free()
    assert (win.local == win.local[0]).all()


@rule(2)
async def test_operations_after_a_cancelled_fence_still_wait_for_their_target(comm, make):
    win = await make(comm, 2)
    if comm.rank == 0:
        assert await cancel_after(2, win.fence())
        win.put(1, 1)
        assert await cancel_after(2, win.fence())
        win.accumulate(10, 1)
        await comm.sendrecv(None, 1)  # Operations that were not held back would leave meanwhile.
        await comm.sendrecv(None, 1)
    else:
        await comm.sendrecv(None, 0)
        await comm.sendrecv(None, 0)
        assert not win.local.any()
        await win.fence()
        await until(lambda: win.local[0])
        assert win.local[0] == 1
        await win.fence()
    await win.free()
    assert win.local[0] == 11 * comm.rank


@rule(2)
async def test_a_cancelled_access_can_be_tried_again_and_a_cancelled_expose_still_ends(comm, make):
    win = await make(comm, 1)
    if comm.rank == 0:
        assert await cancel_after(3, hold(win.access([1])))
        await comm.sendrecv(None, 1)
        for value in (1, 2):
            async with win.access([1]):
                win.put(value, 1)
    else:
        await comm.recv(0)
        assert await cancel_after(3, hold(win.expose([0])))
        await comm.send(None, 0)
        await hold(win.expose([0]))
        assert win.local[0] == 2
    await win.free()


async def test_a_cancelled_win_create_lets_go_of_the_array(run):
    async def main(comm):
        array = np.zeros(1)
        if comm.rank == 0:
            assert await cancel_after(2, comm.win_create(array))
            await comm.sendrecv(None, 1)
            return array[0]
        await comm.recv(0)
        win = await comm.win_create(array)
        async with win.lock(0):
            win.put(4, 0)
            seen = await win.get(0)
        await comm.send(None, 0)
        return seen[0]

    assert await run(main, 2) == [0, 4]
