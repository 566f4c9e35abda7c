"""Buffered sends. The budget is so small that a LARGE message waits for its receive."""

import array
import asyncio
import os
import random

import numpy as np
import pytest
from batching import on_ranks, refused

import actormpi as mpi

LARGE = 300_000
ROOM = LARGE + mpi.BSEND_OVERHEAD
rule = on_ranks(2, ACTORMPI_MEMORY_BUDGET="256k")


def large(fill=0):
    return np.full(LARGE, fill, np.uint8)


def owners(comm):
    return comm, comm.session, mpi


async def take(comm, *fills):
    """Receive from this rank itself."""
    for fill in fills:
        assert np.array_equal(await comm.recv(comm.rank), large(fill))


@rule
async def test_a_slot_holds_one_buffer_at_most(comm):
    for owner in owners(comm):
        owner.attach_buffer(1000)
        for second in (500, bytearray(500), mpi.BUFFER_AUTOMATIC):
            with refused("ERR_BUFFER", "attached already, with 1000 bytes free"):
                owner.attach_buffer(second)
    for owner in owners(comm):
        assert (await owner.detach_buffer())[1] == 1000


@rule
async def test_attached_regions_may_touch_but_not_overlap(comm):
    memory = np.zeros(3000, np.uint8)
    comm.attach_buffer(memory[:1000])
    with refused("ERR_BUFFER", "overlap the communicator's buffer"):
        comm.session.attach_buffer(memoryview(memory)[999:2000])
    comm.session.attach_buffer(memory[1000:2000])
    await comm.detach_buffer()
    comm.attach_buffer(memory[:1000])


@rule
async def test_only_writable_contiguous_memory_can_be_attached(comm):
    with refused("ERR_BUFFER", "64 bytes is read-only, so as the session's buffer"):
        comm.session.attach_buffer(bytes(64))
    for bad in (np.zeros(64)[::2], np.array([None] * 9), -1, 1 << 70, "1000", 1e3, None, True):
        with refused("ERR_BUFFER", "communicator's buffer"):
            comm.attach_buffer(bad)
    fortran, times = np.zeros((8, 40), order="F"), np.zeros(320, "M8[s]")
    for good in (fortran, times, array.array("d", [0] * 320), np.int32(2560)):
        comm.attach_buffer(good)
        assert (await comm.detach_buffer())[1] == 2560


@rule
async def test_the_nearest_slot_is_charged_and_never_spills(comm):
    for owner, name in zip(owners(comm)[::-1], ("rank", "session", "communicator"), strict=True):
        owner.attach_buffer(ROOM + 5 if owner is not mpi else 2 * ROOM - 1)
        await comm.bsend(large(), comm.rank)
        free = ROOM - 1 if owner is mpi else 5
        with refused("ERR_BUFFER", f"needs {ROOM} bytes.* the {name}'s buffer has {free} bytes"):
            await comm.bsend(large(), comm.rank)
    await take(comm, 0, 0, 0)
    assert comm.iprobe() is None
    await mpi.detach_buffer()


@rule
async def test_a_message_stays_charged_to_the_buffer_where_it_began(comm):
    comm.session.attach_buffer(ROOM)
    await comm.bsend(large(1), comm.rank)
    comm.attach_buffer(ROOM)
    await comm.flush_buffer()
    await comm.bsend(large(2), comm.rank)
    await take(comm, 1)
    await comm.session.flush_buffer()
    with refused("ERR_BUFFER", "has 0 bytes free"):
        await comm.bsend(b"", comm.rank)
    await take(comm, 2)


@rule
async def test_each_form_completes_alone_and_frees_its_source(comm):
    comm.attach_buffer(mpi.BUFFER_AUTOMATIC)
    other = 1 - comm.rank

    def values():
        grid = np.arange(600_000.0).reshape(600, 1000)
        return [grid[0, :1].copy(), grid, grid.T, grid[::2, ::3], grid[:0]], grid

    for send in (comm.bsend, comm.ibsend, lambda *args: comm.bsend_init(*args).start()):
        sources, grid = values()
        for source in [*sources, {"nested": [grid, 7]}, bytes(LARGE)]:
            await send(source, other)
        grid[:] = sources[0][:] = -1
        await comm.barrier()
        expected, grid = values()
        for value in expected:
            assert np.array_equal(await comm.recv(other), value)
        assert np.array_equal((await comm.recv(other))["nested"][0], grid)
        assert await comm.recv(other) == bytes(LARGE)


@rule
async def test_a_ready_receiver_gets_the_data_as_it_was_at_the_call(comm):
    comm.attach_buffer(mpi.BUFFER_AUTOMATIC)
    for size in (9000, 40_000, 1 << 19, 1 << 21):
        for data in (np.empty(size, np.int32), mpi.alloc(size, np.int32)):
            data[:] = np.arange(size)
            receive = comm.irecv(1 - comm.rank, out=np.empty(size, np.int32))
            await comm.barrier()
            request = comm.ibsend(data, 1 - comm.rank)
            data[:] = 0
            assert request.done()
            assert np.array_equal(await receive, np.arange(size))


@rule
async def test_a_long_copy_lets_the_loop_run_and_survives_cancellation(comm):
    comm.attach_buffer(mpi.BUFFER_AUTOMATIC)
    data = np.ones(32 << 20, np.uint8)
    sending = asyncio.ensure_future(comm.bsend(data, comm.rank))
    await asyncio.sleep(0)
    assert sending.cancel()
    await asyncio.wait([sending])
    data[:] = 0
    assert (await comm.recv(comm.rank)).all()


@rule
async def test_every_message_needs_room_except_to_proc_null(comm):
    await comm.bsend(large(), mpi.PROC_NULL)
    with refused("ERR_BUFFER", f"needs {mpi.BSEND_OVERHEAD} bytes.*0 bytes free.*or the rank"):
        comm.ibsend(b"", 0)
    comm.attach_buffer(mpi.BSEND_OVERHEAD - 1)
    with refused("ERR_BUFFER"):
        await comm.bsend(np.empty(0), 0)
    await comm.detach_buffer()
    comm.attach_buffer(mpi.BSEND_OVERHEAD)
    await comm.bsend(np.empty(0), comm.rank)
    assert (await comm.recv()).size == 0


@rule
async def test_k_rooms_hold_k_messages_and_a_refusal_loses_none(comm):
    comm.attach_buffer(5 * ROOM)
    for fill in range(5):
        await comm.bsend(large(fill), comm.rank)
    with refused("ERR_BUFFER"):
        await comm.bsend(large(9), comm.rank)
    await take(comm, *range(5))


@rule
async def test_random_messages_that_fit_by_count_arrive_intact(comm):
    choose, free, waiting = random.Random(4), 2_000_000, {}
    comm.attach_buffer(bytearray(free))
    for tag in range(150):
        data = np.random.default_rng(tag).bytes(choose.randrange(200_000, 900_000))
        while len(data) + mpi.BSEND_OVERHEAD > free:
            earlier = choose.choice(list(waiting))
            free += len(waiting[earlier]) + mpi.BSEND_OVERHEAD
            assert await comm.recv(comm.rank, tag=earlier) == waiting.pop(earlier)
        await comm.bsend(data, comm.rank, tag)
        free -= len(data) + mpi.BSEND_OVERHEAD
        waiting[tag] = data
    for tag, data in waiting.items():
        assert await comm.recv(comm.rank, tag=tag) == data


@rule
async def test_buffered_and_other_sends_keep_their_order(comm):
    comm.attach_buffer(mpi.BUFFER_AUTOMATIC)
    sizes = [1, LARGE, 0, 20_000, 3] * 40
    modes = [comm.ibsend, comm.ibsend, comm.isend, comm.issend]
    sends = [modes[i % 4](np.full(n, i, np.uint8), 1 - comm.rank) for i, n in enumerate(sizes)]
    for i, n in enumerate(sizes):
        assert np.array_equal(await comm.recv(), np.full(n, i))
    await mpi.waitall(sends)


@rule
async def test_an_automatic_buffer_grows_and_detaches_as_its_sentinel(comm):
    comm.attach_buffer(mpi.BUFFER_AUTOMATIC)
    for fill in range(50):
        await comm.bsend(large(fill), comm.rank)
    await take(comm, *range(50))
    assert await comm.detach_buffer() == (mpi.BUFFER_AUTOMATIC, 0)


@rule
async def test_the_callers_buffer_is_the_storage_and_comes_back_once_empty(comm):
    buffer = bytearray(ROOM)
    comm.attach_buffer(buffer)
    await comm.bsend(large(7), comm.rank)
    assert buffer.count(7) == LARGE
    detach = comm.detach_buffer()
    assert not detach.done()
    await take(comm, 7)
    returned, size = await detach
    assert returned is buffer and size == ROOM
    del detach
    buffer.clear()


@rule
async def test_a_cancelled_detach_leaves_the_buffer_attached(comm):
    comm.attach_buffer(2 * ROOM)
    await comm.bsend(large(1), comm.rank)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(comm.detach_buffer(), 0.01)
    await comm.bsend(large(2), comm.rank)
    await take(comm, 1, 2)
    assert (await comm.detach_buffer())[1] == 2 * ROOM


@rule
async def test_an_empty_slot_refuses_though_another_has_a_buffer(comm):
    comm.session.attach_buffer(1000)
    for owner, name in ((comm, "communicator"), (mpi, "rank")):
        for call in (owner.detach_buffer, owner.flush_buffer, owner.iflush_buffer):
            with refused("ERR_BUFFER", f"the {name}'s buffer: none is attached"):
                await call()


@rule
async def test_a_flush_covers_exactly_the_messages_present_at_its_call(comm):
    for owner in owners(comm):
        owner.attach_buffer(3 * ROOM)
        flushes = [owner.iflush_buffer()]
        for tag in range(3):
            await comm.bsend(large(), comm.rank, tag)
            flushes.append(owner.iflush_buffer())
        for tag, finished in ((1, 1), (0, 3), (2, 4)):
            await comm.recv(comm.rank, tag=tag)
            await mpi.waitall(flushes[:finished])
            assert not any(flush.done() for flush in flushes[finished:])
        await owner.detach_buffer()


@rule
async def test_flushes_wait_beside_collectives_and_are_not_collective(comm):
    if comm.rank == 0:
        comm.attach_buffer(ROOM)
        await comm.bsend(large(3), 1)
        flushes = [comm.iflush_buffer() for _ in range(3)]
        assert await comm.allreduce(1) == 2
        assert not flushes[0].done()
        await comm.barrier()
        await asyncio.gather(*flushes)
    else:
        await comm.allreduce(1)
        await comm.barrier()
        assert np.array_equal(await comm.recv(), large(3))


@rule
async def test_a_new_communicator_inherits_only_the_outer_slots(comm):
    comm.attach_buffer(ROOM)
    twin = await comm.dup()
    with refused("ERR_BUFFER", "no buffer"):
        await twin.bsend(1, comm.rank)
    comm.session.attach_buffer(ROOM)
    await twin.bsend(1, comm.rank)
    assert await twin.recv() == 1


@rule
async def test_freeing_a_communicator_drains_and_detaches_its_buffer(comm):
    twin, buffer = await comm.dup(), bytearray(ROOM)
    if comm.rank == 0:
        twin.attach_buffer(buffer)
        await twin.bsend(large(5), 1)
        freeing = twin.free()
        assert not freeing.done()
        await comm.barrier()
        await freeing
        comm.attach_buffer(buffer)
    else:
        await comm.barrier()
        assert np.array_equal(await twin.recv(), large(5))
        await twin.free()


@rule
async def test_closing_a_session_drains_and_detaches_its_buffers(comm):
    first, second = bytearray(ROOM), bytearray(ROOM)
    async with mpi.Session() as session:
        if comm.rank == 0:
            for owner, buffer in ((session, first), (session.world, second)):
                owner.attach_buffer(buffer)
                await session.world.bsend(large(6), 1)
        await comm.barrier()
        for _ in range(2 * comm.rank):
            assert np.array_equal(await session.world.recv(0), large(6))
    first.clear()
    second.clear()


@rule
async def test_a_persistent_bsend_reserves_nothing_and_copies_at_each_start(comm):
    data = large(1)
    persistent = comm.bsend_init(data, comm.rank)
    with refused("ERR_BUFFER"):
        persistent.start()
    for owner in (comm.session, comm):
        owner.attach_buffer(ROOM)
        await persistent.start()
        data += 1
        with refused("ERR_BUFFER"):
            persistent.start()
    await take(comm, 1, 2)


@rule
async def test_every_mode_delivers_alike_through_persistent_requests(comm):
    comm.attach_buffer(ROOM)
    data, out = large(), large()
    receive = comm.recv_init(comm.rank, out=out)
    for prepare in (comm.send_init, comm.ssend_init, comm.rsend_init, comm.bsend_init):
        send = prepare(data, comm.rank)
        for _ in range(2):
            data += 1
            await mpi.waitall([receive.start(), send.start()])
            assert np.array_equal(out, data)


@rule
async def test_each_rank_has_its_own_outermost_buffer(comm):
    mpi.attach_buffer(1000 + comm.rank)
    await comm.barrier()
    assert (await mpi.detach_buffer())[1] == 1000 + comm.rank


@rule
async def test_a_flush_raises_at_once_and_only_once_if_a_receiver_closes_without_receiving(comm):
    async with mpi.Session() as session:
        if comm.rank == 0:
            session.attach_buffer(3 * ROOM)
            for dest in (0, 1, 1):
                await session.world.bsend(large(), dest)
            await comm.barrier()
            with pytest.raises(mpi.DeadlockError, match="rank 1 has closed"):
                await session.flush_buffer()
            await take(session.world, 0)
            await session.detach_buffer()
        else:
            await comm.barrier()


@rule
async def test_a_lost_message_that_no_flush_has_raised_is_raised_at_close(comm):
    async def lose():
        async with mpi.Session() as session:
            if comm.rank == 0:
                session.attach_buffer(ROOM)
                await session.world.bsend(large(), 1)
            await comm.barrier()

    (outcome,) = await asyncio.gather(lose(), return_exceptions=True)
    assert isinstance(outcome, mpi.DeadlockError) == (comm.rank == 0)


async def test_a_rank_that_returns_right_after_bsend_still_delivers(run):
    async def main(comm):
        if comm.rank == 1:
            await comm.recv(0, tag=1)  # Rank 0 has returned, or is about to.
            return [int((await comm.recv(0)).sum()) for _ in range(2)]
        mpi.attach_buffer(70 << 20)
        await comm.bsend(np.ones(64 << 20, np.uint8), 1)
        await comm.bsend(np.ones(8), 1)
        comm.isend(None, 1, 1)

    assert await run(main, 2) == [None, [64 << 20, 8]]


async def test_ranks_of_a_process_cannot_share_a_buffer_and_release_it_at_the_end():
    buffer = bytearray(1000)

    async def main(comm):
        if comm.rank == 0:
            mpi.attach_buffer(buffer)
        await comm.barrier()
        if comm.rank == 1:
            with refused("ERR_BUFFER", "overlap the rank's buffer on rank 0"):
                mpi.attach_buffer(buffer)
        await comm.barrier()

    await mpi.run_inprocess(main, 2)
    buffer.clear()


async def test_a_drained_automatic_buffer_gives_its_memory_back():
    def resident():
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    async def main(comm):
        data = np.ones(1 << 20, np.uint8)
        comm.attach_buffer(mpi.BUFFER_AUTOMATIC)
        for _ in range(100):
            comm.ibsend(data, 0)
        full = resident()
        await mpi.waitall([comm.irecv(out=data) for _ in range(100)])
        await comm.flush_buffer()
        return full - resident()

    assert (await mpi.run_inprocess(main, 1))[0] > 90 << 20
