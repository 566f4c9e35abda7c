"""A cancelled wait loses no message, and leaves the caller's arrays alone from then on."""

import asyncio
import random

import numpy as np
import pytest

import actormpi as mpi

from .support import SIZES, intact, interrupt, meet, pattern, rule, settle

LONG = 24_000_000  # Bytes that take many turns of the loop.


@rule(2)
async def test_a_cancelled_receive_leaves_its_buffer_and_the_message(comm):
    outs = np.zeros((4, 3))
    persistent = comm.recv_init(tag=1, out=outs[0])
    for request in (persistent.start(), comm.irecv(tag=1, out=outs[1])):
        assert request.cancel() and request.cancelled() and request.done()
        with pytest.raises(asyncio.CancelledError):
            await request
    for start, out in ((comm.recv, outs[2]), (comm.irecv, outs[3])):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.002):
                await start(tag=1, out=out)
    await meet(comm)
    await comm.send(np.ones(3), 1 - comm.rank, 1)
    await comm.probe(tag=1)
    assert not outs.any()
    assert (await persistent.start()).tolist() == [1, 1, 1]


@rule(2)
async def test_a_plain_receive_cancelled_after_its_match_puts_the_message_back_first(comm):
    grid = np.arange(60_000.0).reshape(200, 300)
    cases = [
        (grid, None),
        (grid, np.empty((200, 300))),
        (grid, np.empty(70_000)),
        (grid, np.empty((400, 300))[::2]),
        (grid.T, np.empty((300, 200))),
        (grid.T, np.empty(60_000)),
        (grid[0, :2].astype(">f4"), np.empty(2, ">f4")),
        ([grid], [np.empty((200, 300))]),
    ]
    for data, out in cases:
        status = mpi.Status()
        receive = comm.recv(tag=1, out=out, status=status)
        sends = [comm.isend(data, 1 - comm.rank, 1), comm.isend("next", 1 - comm.rank, 1)]
        while status.tag != 1:
            await asyncio.sleep(0)
        assert (await interrupt(receive, 0)).cancelled()
        if out is not None:
            (out[0] if isinstance(out, list) else out)[...] = -1
        again = await comm.recv(tag=1)
        assert type(again) is type(data) and np.array_equal(again, data)
        assert await comm.recv(tag=1) == "next"
        await mpi.waitall(sends)


@rule(2)
async def test_messages_that_are_put_back_keep_their_order(comm):
    for order in ([0, 1, 2], [2, 1, 0], [1, 2, 0]):
        receives = [comm.recv(tag=1) for _ in order]
        await mpi.waitall([comm.isend(number, 1 - comm.rank, 1) for number in range(4)])
        await meet(comm)
        for at in order:
            await interrupt(receives[at], 0)
        assert [await comm.recv(tag=1) for _ in range(4)] == [0, 1, 2, 3]


@rule(2)
async def test_a_message_that_is_put_back_goes_to_a_waiting_receive(comm):
    for nbytes in SIZES:
        first, second = comm.recv(tag=1, out=np.empty(nbytes, np.uint8)), comm.irecv(tag=1)
        send = comm.issend(pattern(nbytes), 1 - comm.rank, 1)
        await meet(comm)
        await interrupt(first, 0)
        assert intact(await second, nbytes)
        await send
        await meet(comm)


@rule(2)
async def test_a_receive_cancelled_in_mid_transfer_lets_go_of_out_and_loses_nothing(comm):
    data, midway = pattern(LONG), 0
    for plain, stride, turns in [(p, s, t) for p in (True, False) for s in (1, 2) for t in (0, 3)]:
        if comm.rank == 0:
            await comm.ssend(data, 1)
            continue
        out = np.zeros(LONG * stride, np.uint8)[::stride]
        await comm.probe()
        request = (comm.recv if plain else comm.irecv)(out=out)
        task = await interrupt(request, turns)
        if not task.cancelled():
            assert np.array_equal(task.result(), data)
            continue
        untouched = plain or not request.done()
        if untouched:
            midway += 1
            out[:] = 7
        assert np.array_equal(await (comm.recv() if plain else request), data)
        assert not untouched or (out == 7).all()
    assert comm.rank == 0 or midway >= 2


@rule(2)
async def test_a_cancelled_send_goes_on_from_a_private_copy(comm):
    plan = [(send, n) for send in (comm.send, comm.ssend, comm.isend) for n in (*SIZES, LONG)]
    for turns, (send, nbytes) in enumerate(plan):
        if comm.rank == 0:
            data = pattern(nbytes)
            await interrupt(send({"data": data} if turns % 2 else data, 1), turns % 4)
            data[:] = 0
        else:
            got = await comm.recv()
            assert intact(got["data"] if turns % 2 else got, nbytes)


@rule(2)
async def test_a_cancelled_matching_probe_gives_its_message_back(comm):
    for nbytes in SIZES:
        send = comm.issend(pattern(nbytes), 1 - comm.rank, 1)
        await comm.probe(tag=1)
        await interrupt(comm.mprobe(tag=1), 0)
        await interrupt((await comm.mprobe(tag=1)).recv(), 0)
        assert intact(await comm.recv(tag=1), nbytes)
        await send


@rule(2)
async def test_a_cancelled_sendrecv_still_sends_and_receives_nothing(comm):
    data, out = pattern(SIZES[-1]), np.zeros(SIZES[-1], np.uint8)
    assert (await interrupt(comm.sendrecv(data, 1 - comm.rank, recvtag=1, out=out))).cancelled()
    data[:] = 0
    await settle(comm)
    assert intact(await comm.sendrecv("x", 1 - comm.rank, sendtag=1, recvtag=0), len(data))
    assert await comm.recv(tag=1) == "x" and not out.any()


@rule(2)
async def test_a_reader_that_keeps_timing_out_gets_every_message_once_and_in_order(comm):
    if comm.rank == 0:
        for number in range(120):
            await comm.send(np.full((1, 3000, 90_000)[number % 3], number), 1)
            await asyncio.sleep(number % 2 / 1000)
        return
    stream, out, seen, attempts, timeouts = comm.messages(0), np.empty(90_000, int), [], 0, 0
    while len(seen) < 120:
        attempts += 1
        try:
            async with asyncio.timeout((0, 0.001, 0)[attempts % 3]):
                data = await comm.recv(0, out=out) if attempts % 2 else (await anext(stream))[0]
        except TimeoutError:
            out[:] = -1
            timeouts += 1
            continue
        assert (data == data[0]).all()
        seen.append(data[0])
    assert seen == list(range(120)) and timeouts


@pytest.mark.ranks(1, transport="inprocess")
@pytest.mark.parametrize("seed", range(5))
async def test_messages_put_back_in_any_order_match_as_they_arrived(comm, seed):
    choose = random.Random(seed)
    tags = [choose.randrange(3) for _ in range(300)]
    await mpi.waitall([comm.isend(number, 0, tag) for number, tag in enumerate(tags)])
    queued = list(range(len(tags)))
    while queued:
        receives = [comm.recv() for _ in range(choose.randint(1, len(queued)))]
        for receive in choose.sample(receives, len(receives)):
            receive.close()
        for _ in range(min(len(queued), 20)):
            tag = choose.choice([tags[choose.choice(queued)], mpi.ANY_TAG])
            expected = next(number for number in queued if tag in (tags[number], mpi.ANY_TAG))
            assert await comm.recv(choose.choice([0, mpi.ANY_SOURCE]), tag=tag) == expected
            queued.remove(expected)
