"""Fences, locks, access and exposure: what each waits for, and what is out of turn."""

import asyncio
import time

import numpy as np
import pytest

import actormpi as mpi

from .support import BULK, after_peers_wait, allocated, hold, raises, rule


@rule(4)
async def test_a_fence_completes_incoming_operations_and_later_ones_wait_for_the_target(comm, make):
    win = await make(comm, BULK // 4)
    for turn in range(1, 5):
        await after_peers_wait(comm, turn - 1)
        win.local[:] = 0
        await win.fence()
        win.accumulate(np.full(BULK // 4, turn), (comm.rank + 1) % 4)
        win.accumulate(100, (comm.rank + 2) % 4, 1)
        await win.fence()
        assert win.local[1] == 100 + turn and (win.local[2:] == turn).all()
    await win.free()


@rule(4)
async def test_an_exclusive_lock_excludes_all_others(comm, make):
    win = await make(comm, 2)
    for _ in range(25):
        async with win.lock(0):
            value = await win.get(0, 0, 1)
            await win.put(value + 1, 0, 0)
            await win.flush(0)
            await asyncio.sleep(0)
            win.put(value + 1, 0, 1)
        async with win.lock_all() if comm.rank % 2 else win.lock(0, exclusive=False):
            first, second = await win.get(0)
            assert first == second
    await win.free()
    assert comm.rank or win.local.tolist() == [100, 100]


@rule(4)
async def test_shared_locks_overlap_and_lock_all_is_not_collective(comm, make):
    win = await make(comm, 1)
    async with win.lock_all() if comm.rank == 1 else win.lock(0, exclusive=False):
        assert await comm.allreduce(1) == 4
    await win.free()


@rule(4)
async def test_locks_are_granted_in_the_order_asked_so_readers_cannot_starve_a_writer(comm, make):
    win = await make(comm, 1)

    async def draw():
        async with win.lock(0, exclusive=comm.rank != 2):
            return await win.fetch_and_op(1, 0)

    if comm.rank == 0:
        async with win.lock(0, exclusive=False):
            for rank in (3, 2, 1):
                await comm.send(None, rank)
                await comm.recv(rank)
    else:
        await comm.recv(0)
        turn = asyncio.create_task(draw())
        await asyncio.sleep(0)
        await comm.send(None, 0)
        assert await turn == 3 - comm.rank
    await win.free()


@rule(2)
async def test_flush_completes_at_the_target_and_flush_local_frees_the_arrays(comm, make):
    win = await make(comm, BULK)
    if comm.rank == 0:
        async with win.lock(1):
            for count in (3, BULK):
                data = np.full(count, count)
                win.put(data, 1)
                fetch = win.fetch_and_op(0, 1)
                await win.flush_local(1)
                assert fetch.done()
                data[:] = -1
                await win.flush()
                await comm.sendrecv(count, 1)
    else:
        for _ in range(2):
            count = await comm.recv(0)
            assert (win.local[:count] == count).all()
            await comm.send(None, 0)
    await win.free()


@rule(4)
async def test_no_access_precedes_expose_and_its_end_needs_every_origin(comm, make):
    win = await make(comm, (3, BULK // 4))
    for turn in range(3):
        await after_peers_wait(comm, 3 if turn == 1 else 0)
        if comm.rank == 0:
            win.local[:] = 0
            async with win.expose(range(1, 4)):
                pass
            assert (win.local == np.arange(1, 4)[:, None] + turn).all()
        else:
            async with win.access([0]):
                win.put(np.full(BULK // 4, comm.rank + turn), 0, (comm.rank - 1) * (BULK // 4))
                with raises("ERR_RMA_SYNC"):
                    win.put(1, comm.rank)
    await win.free()


@rule(4)
async def test_a_window_numbers_ranks_as_its_communicator_does_and_outlives_it(comm, make):
    half = await comm.split(comm.rank % 2, -comm.rank)
    win, other = await make(half, 2), 1 - half.rank
    peer = half.group.incl([other])
    await half.free()
    async with win.expose(peer), win.access(peer):
        win.put(comm.rank, other)
    async with win.expose([other]), win.access([other]):
        win.put(comm.rank, other, 1)
    assert win.local.tolist() == [(comm.rank + 2) % 4] * 2
    for group in (comm.group, 1):
        with raises("ERR_GROUP"):
            win.access(group)
    await win.free()


@rule(2)
async def test_calls_out_of_turn_are_refused_and_change_nothing(comm, make):
    other = 1 - comm.rank
    win = await make(comm, 1)

    async def refused(*calls):
        for call in calls:
            with raises("ERR_RMA_SYNC"):
                await call()

    def entering(block, *args):
        return lambda: hold(block(*args))

    await refused(win.flush, win.flush_local, lambda: win.flush(other))
    await refused(lambda: win.lock(0).__aexit__(None, None, None))
    async with win.lock(other, exclusive=False):
        await refused(entering(win.lock, other), entering(win.lock_all), entering(win.access, []))
        await refused(win.fence, win.free, lambda: win.flush(comm.rank), lambda: win.get(comm.rank))
        async with win.lock(comm.rank, exclusive=False):
            await refused(entering(win.expose, [other]))
    await comm.barrier()
    async with win.expose([other]):
        await comm.barrier()
        await refused(entering(win.lock, 0), entering(win.lock, 1), entering(win.expose, []))
        await refused(win.fence, win.free)
        await comm.barrier()
        async with win.access([other]):
            await refused(entering(win.lock, other), entering(win.access, []), win.flush)
    await win.fence()
    win.put(1, other)
    await refused(win.flush, entering(win.lock, other), entering(win.access, [other]))
    await win.fence()
    await hold(win.lock(other))
    await refused(lambda: win.put(2, other))
    with pytest.raises(TypeError, match="async with"):
        await win.lock(0)
    for kind in ("shared", 2, None):
        with raises("ERR_LOCKTYPE", ValueError):
            win.lock(0, kind)
    await win.free()
    assert win.local[0] == 1


@rule(2)
async def test_a_block_can_be_entered_again(comm, make):
    win = await make(comm, 1)
    lock = win.lock(0)
    for _ in range(3):
        async with lock:
            win.accumulate(1, 0)
    await win.free()
    assert comm.rank or win.local[0] == 6


@rule(2)
async def test_free_waits_for_a_passive_origin(comm, make):
    win = await make(comm, 1)
    await after_peers_wait(comm, 1)
    if comm.rank:
        async with win.lock(0):
            win.put(5, 0)
    await win.free()
    assert comm.rank or win.local[0] == 5


@rule(2)
async def test_a_fence_never_passes_for_another_collective(comm, make):
    win = await make(comm, 1)
    with pytest.raises(mpi.CollectiveMismatchError):
        await (win.fence() if comm.rank else win.set_info({}))
    await win.free()


@rule(2)
async def test_an_exception_ends_an_epoch_and_completes_its_operations(comm, make):
    win = await make(comm, BULK)
    with pytest.raises(KeyError):
        async with win.lock(0):
            win.accumulate(np.ones(BULK, np.int64), 0)
            raise KeyError
    await comm.barrier()
    assert comm.rank or (win.local == 2).all()
    await win.free()


@rule(2)
async def test_a_rank_that_polls_its_own_memory_with_sync_still_serves_it(comm, make):
    win = await make(comm, 1)
    async with win.lock_all():
        win.put(1, 1 - comm.rank)
        if len(comm._actor.node.ranks) > 1:  # A sibling cannot put while this rank keeps the loop.
            await comm.barrier()
        while not win.local[0]:
            win.sync()
    await win.free()
    assert win.local[0] == 1


@pytest.mark.ranks(2, transport="shm")
async def test_a_target_that_is_busy_computing_delays_nobody(comm):
    win = await allocated(comm, BULK)
    if comm.rank:
        async with win.lock(0):
            win.accumulate(np.ones(BULK, np.int64), 0)
            assert await win.fetch_and_op(1, 0) == 1
        async with win.lock_all():
            win.put(9, 0, 1)
    else:
        while win.local[1] != 9:
            time.sleep(0.001)
    await win.free()
