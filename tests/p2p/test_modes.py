"""Standard, ready and synchronous sends, in their blocking, nonblocking and persistent forms."""

import asyncio

import numpy as np
import pytest

import actormpi as mpi

from .support import SIZES, intact, meet, pattern, raises, rule, settle, starters


@rule(2)
async def test_a_synchronous_send_waits_for_its_receive_in_every_form(comm):
    plan = list(enumerate((start, n) for start in starters(comm, True) for n in SIZES))
    if comm.rank == 0:
        sends = [asyncio.create_task(start(pattern(n), 1, tag)) for tag, (start, n) in plan]
        await settle(comm)
        assert not any(send.done() for send in sends)
        await meet(comm)
        await asyncio.gather(*sends)
    else:
        await settle(comm)
        await meet(comm)
        for tag, (_, nbytes) in plan:
            assert intact(await comm.recv(0, tag=tag), nbytes)


@rule(2)
async def test_a_standard_send_frees_its_array_without_a_receive_in_every_form(comm):
    plan = [(start, nbytes) for start in starters(comm, False) for nbytes in SIZES]
    if comm.rank == 0:
        for start, nbytes in plan:
            data = pattern(nbytes)
            assert await start(data, 1, 0) is None
            data[:] = 0
        await meet(comm)
    else:
        await meet(comm)
        for _, nbytes in plan:
            assert intact(await comm.recv(0, tag=0), nbytes)


@rule(2)
async def test_a_posted_receive_completes_a_synchronous_send_unawaited(comm):
    for nbytes in SIZES:
        if comm.rank == 0:
            for _ in range(2):
                await comm.ssend(pattern(nbytes), 1, 1)
            await meet(comm)
        else:
            receives = [comm.irecv(tag=1), comm.recv_init(0, tag=1).start()]
            await meet(comm)
            assert all(intact(data, nbytes) for data in await mpi.waitall(receives))


@rule(2)
async def test_each_round_of_a_persistent_synchronous_send_needs_its_own_receive(comm):
    data = np.zeros(4)
    persistent = comm.ssend_init(data, 1) if comm.rank == 0 else comm.recv_init(0, tag=0, out=data)
    for number in range(3):
        if comm.rank == 0:
            data[:] = number
            request = persistent.start()
            await settle(comm)
            assert not request.done()
            with raises("ERR_REQUEST", match="previous round"):
                persistent.start()
            await meet(comm)
            await request
        else:
            await settle(comm)
            await meet(comm)
            assert await persistent.start() is data and (data == number).all()


@rule(2)
async def test_a_synchronous_send_to_oneself_needs_a_receive_before_or_after(comm):
    for nbytes in SIZES:
        send = comm.issend(pattern(nbytes), comm.rank)
        assert not send.done()
        assert intact(await comm.recv(comm.rank), nbytes)
        await send
        receive = comm.irecv(comm.rank)
        await comm.ssend(pattern(nbytes), comm.rank)
        assert intact(await receive, nbytes)


@rule(2)
async def test_probes_do_not_complete_a_synchronous_send(comm):
    if comm.rank == 0:
        sends = [comm.issend(pattern(nbytes), 1) for nbytes in SIZES]
        await settle(comm)
        assert not any(send.done() for send in sends)
        await meet(comm)
        await mpi.waitall(sends)
    else:
        await comm.probe(tag=0)
        messages = [await comm.mprobe(tag=0) for _ in SIZES]
        await settle(comm)
        await meet(comm)
        for message, nbytes in zip(messages, SIZES, strict=True):
            assert intact(await message.recv(), nbytes)


@rule(2)
async def test_an_unmatched_synchronous_send_can_be_withdrawn(comm):
    for dest in (comm.rank, 1 - comm.rank):
        for nbytes in SIZES:
            send = comm.issend(pattern(nbytes), dest, 1)
            assert send.cancel()
            with pytest.raises(asyncio.CancelledError):
                await send
            assert send.cancelled()
    await meet(comm)
    assert comm.iprobe(tag=1) is None


@rule(2)
async def test_a_send_that_is_withdrawn_in_a_race_arrives_whole_or_not_at_all(comm):
    if comm.rank == 1:
        arrived = []
        while isinstance(data := await comm.recv(0, status=(status := mpi.Status())), np.ndarray):
            assert intact(data, SIZES[status.tag % 4], status.tag)
            arrived.append(status.tag)
            await asyncio.sleep(status.tag % 3 / 1000)
        assert arrived == data
        return
    delivered = []
    for tag in range(48):
        send = (comm.isend if tag % 3 else comm.issend)(pattern(SIZES[tag % 4], tag), 1, tag)
        for _ in range(tag % 5):
            await asyncio.sleep(0)
        send.cancel()
        await asyncio.wait([asyncio.create_task(send)])
        delivered += [] if send.cancelled() else [tag]
    await comm.send(delivered, 1)


@rule(2)
async def test_a_receive_that_refuses_a_message_still_completes_its_sender(comm):
    for nbytes in SIZES[1:]:
        sends = [send(pattern(nbytes), 1 - comm.rank) for send in (comm.issend, comm.isend) * 2]
        for _ in range(2):
            with raises("ERR_TRUNCATE"):
                await comm.recv(out=np.empty(1, np.uint8))
        for _ in range(2):
            with raises("ERR_TYPE", TypeError, match="uint8.*int8"):
                await comm.recv(out=np.empty(nbytes, np.int8))
        assert await mpi.waitall(sends) == [None] * 4


@rule(2)
async def test_a_persistent_send_takes_its_data_as_it_is_at_each_start(comm):
    data = {"round": 0, "array": np.zeros(5000)}
    send, receive = comm.send_init(data, 1 - comm.rank), comm.recv_init()
    for number in range(3):
        data["round"] = data["array"][:] = number
        _, got = await mpi.waitall([send.start(), receive.start()])
        assert got["round"] == number and (got["array"] == number).all()
