"""Calls that people from mpi4py try first, and the handling of messages that come early."""

import array
import asyncio
import tracemalloc

import numpy as np
import pytest

import actormpi as mpi

MIB = 1 << 20


@pytest.mark.ranks(1, transport="inprocess")
async def test_a_wait_refuses_a_plain_call_and_leaves_no_receive_behind(comm):
    for wait in (mpi.waitall, mpi.waitany, mpi.waitsome):
        with pytest.raises(TypeError, match=r"Use irecv\(\) and not recv\(\)"):
            wait([comm.recv(0)])
    await comm.send("kept", 0)
    assert await comm.recv(0) == "kept"


@pytest.mark.ranks(1, transport="inprocess")
async def test_out_takes_numbers_and_buffers_but_drops_no_mask(comm):
    assert await comm.sendrecv(3, 0, out=np.zeros(1, int)) == [3]
    assert await comm.sendrecv(array.array("d", [1.5]), 0, out=np.zeros(1)) == [1.5]
    for lossy in (np.ma.array([1, 2], mask=[0, 1]), 1.5, 1 << 70):
        with pytest.raises(mpi.ArgumentTypeError):
            await comm.sendrecv(lossy, 0, out=np.zeros(2, int))


@pytest.mark.ranks(1, transport="inprocess")
async def test_a_memoryview_arrives_as_a_view_of_a_copy(comm):
    view = await comm.sendrecv(memoryview(b"abcd")[::2], 0)
    assert type(view) is memoryview and view == b"ac" and not view.readonly


@pytest.mark.ranks(1, transport="inprocess")
async def test_an_array_as_the_source_is_named(comm):
    with pytest.raises(mpi.ArgumentTypeError, match="source must be an integer, not array"):
        comm.recv(np.zeros(2))


@pytest.mark.ranks(2)
async def test_a_held_message_survives_a_cancel_at_any_step_of_its_hand_over(comm):
    data = np.arange(3 * MIB)
    for turns in range(4):
        if comm.rank == 0:
            await comm.send(data, 1)  # Unmatched, so it ends only once it has been buffered.
        await comm.barrier()
        if comm.rank == 1:
            out = np.zeros_like(data)
            task = asyncio.ensure_future(comm.recv(0, out=out))
            for _ in range(turns):
                await asyncio.sleep(0)
            if task.cancel():
                await asyncio.wait([task])
                out[:] = -1
                assert (await comm.recv(0, out=np.zeros_like(data)) == data).all()
            assert (out == (-1 if task.cancelled() else data)).all()
        await comm.barrier()


@pytest.mark.ranks(2, transport="inprocess")
async def test_a_queue_of_large_messages_is_not_copied_while_its_receiver_keeps_up(comm):
    data = np.zeros(16 * MIB, np.uint8)
    await comm.barrier()
    if comm.rank == 0:
        await mpi.waitall([comm.isend(data, 1) for _ in range(12)])
    else:
        tracemalloc.start()
        for _ in range(12):
            await comm.recv(0, out=data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < MIB
