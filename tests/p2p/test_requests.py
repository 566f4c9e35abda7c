"""Requests, and the ways to wait for them."""

import asyncio
import inspect
from collections.abc import Coroutine

import numpy as np
import pytest

import actormpi as mpi

from .support import SIZES, intact, interrupt, meet, pattern, raises, rule


async def later(comm, value, tag=0):
    await asyncio.sleep(0.005)
    await comm.send(value, comm.rank, tag)


@rule(2)
async def test_a_request_keeps_its_result_and_status(comm):
    request = comm.irecv(tag=3)
    assert not request.done() and request.status == mpi.Status(mpi.ANY_SOURCE, mpi.ANY_TAG, 0, 0)
    with pytest.raises(asyncio.InvalidStateError):
        request.result()
    await meet(comm)
    await comm.send([1], 1 - comm.rank, 3)
    assert await request is await request is request.result()
    assert request.done() and not request.cancel() and not request.cancelled()
    assert (request.status.source, request.status.tag) == (1 - comm.rank, 3)


@rule(2)
async def test_asyncio_takes_a_request_as_a_coroutine(comm):
    async def in_group(request):
        async with asyncio.TaskGroup() as group:
            task = group.create_task(request)
        return task.result()

    async def gathered(request):
        return (await asyncio.gather(request))[0]

    for start in (comm.irecv, comm.recv):
        for wait in (asyncio.create_task, in_group, gathered, lambda r: asyncio.wait_for(r, 50)):
            sender, request = asyncio.create_task(later(comm, "x")), start()
            assert isinstance(request, Coroutine) and inspect.isawaitable(request)
            assert await wait(request) == "x"
            await sender
    assert isinstance(comm.isend(1, mpi.PROC_NULL), mpi.Request)


@rule(2)
async def test_several_tasks_can_wait_for_one_request(comm):
    async def awaiting(request):
        return await request

    for waits in ([awaiting] * 3, [awaiting, None], [None, awaiting], [None, None]):
        request = comm.irecv()
        tasks = [asyncio.create_task(wait(request) if wait else request) for wait in waits]
        await later(comm, "x")
        assert await asyncio.wait_for(asyncio.gather(*tasks), 20) == ["x"] * len(waits)


@rule(2)
async def test_a_request_has_no_truth_value(comm):
    for request in (comm.isend(1, comm.rank), comm.recv(comm.rank)):
        with pytest.raises(TypeError, match="truth"):
            bool(request)
        await request


@rule(2)
async def test_a_dropped_request_still_completes(comm):
    outs = [np.zeros(nbytes, np.uint8) for nbytes in SIZES]
    for out in outs:
        comm.irecv(tag=1, out=out)
        comm.isend(pattern(len(out)), 1 - comm.rank, 1)
    while not all(intact(out, len(out)) for out in outs):
        await asyncio.sleep(0.001)
    await meet(comm)


@rule(2)
async def test_polling_done_advances_a_rank_whose_loop_is_blocked(comm):
    nbytes = SIZES[-1]
    requests = [comm.issend(pattern(nbytes), 1 - comm.rank), comm.irecv(tag=0)]
    await meet(comm)
    while not all(request.done() for request in requests):
        pass
    assert intact(requests[1].result(), nbytes)


@rule(2)
async def test_the_wait_functions_return_results_by_index(comm):
    requests = [comm.irecv(comm.rank, tag=tag) for tag in range(3)]
    sender = asyncio.create_task(later(comm, "b", 1))
    assert await mpi.waitany(requests) == (1, "b")
    await comm.send("c", comm.rank, 2)
    assert await mpi.waitsome(iter(requests)) == [(1, "b"), (2, "c")]
    await sender
    sender = asyncio.create_task(later(comm, "a", 0))
    assert await mpi.waitall([*requests, requests[0]]) == ["a", "b", "c", "a"]
    await sender
    assert await mpi.waitall([]) == await mpi.waitsome([]) == []
    with raises("ERR_REQUEST"):
        await mpi.waitany([])
    with raises("ERR_REQUEST", TypeError, match="takes requests"):
        await mpi.waitall([5])


@rule(2)
async def test_waitall_names_the_requests_that_failed_and_keeps_the_others(comm):
    requests = [comm.irecv(tag=0), comm.irecv(tag=1, out=np.empty(1)), comm.irecv(tag=2)]
    for tag in range(3):
        await comm.send(np.full(2, tag, float), 1 - comm.rank, tag)
    with raises("ERR_IN_STATUS", mpi.TruncationError) as caught:
        await mpi.waitall(requests)
    assert {at: e.error_class for at, e in caught.value.errors.items()} == {1: "ERR_TRUNCATE"}
    assert [(await requests[at]).tolist() for at in (0, 2)] == [[0, 0], [2, 2]]


@rule(2)
async def test_cancelling_a_wait_function_cancels_no_request(comm):
    for wait in (mpi.waitall, mpi.waitany, mpi.waitsome):
        for turns in (0, 1, 10):
            requests = [comm.irecv(comm.rank), comm.irecv(comm.rank)]
            assert (await interrupt(wait(requests), turns)).cancelled()
            await mpi.waitall([comm.isend(value, comm.rank) for value in "ab"])
            assert await mpi.waitall(requests) == ["a", "b"]


@rule(2)
async def test_a_bad_rank_or_tag_is_refused_and_the_communicator_stays_usable(comm):
    sends = [comm.send, comm.isend, comm.ssend, comm.issend, comm.send_init, comm.ssend_init]
    receives = [comm.recv, comm.irecv, comm.recv_init, comm.messages, comm.probe, comm.iprobe]
    receives += [comm.mprobe, comm.improbe]
    values = [(-1, ValueError), (2**31, ValueError), (2**70, ValueError), (-(2**70), ValueError)]
    values += [(1.0, TypeError), ("1", TypeError), (None, TypeError)]
    for send in sends:
        for dest, kind in [*values, (2, ValueError), (mpi.ANY_SOURCE, ValueError)]:
            with raises("ERR_RANK", kind, match="dest"):
                send("x", dest)
        for tag, kind in [*values, (mpi.ANY_TAG, ValueError)]:
            with raises("ERR_TAG", kind, match="tag"):
                send("x", 0, tag)
    for receive in receives:
        for value, kind in values:
            with raises("ERR_RANK", kind, match="source"):
                receive(value)
            with raises("ERR_TAG", kind, match="tag"):
                receive(tag=value)
    for mistake in ({"source": 2}, {"recvtag": -1}, {"sendtag": -1}, {"out": 5}, {"status": 5}):
        with pytest.raises(mpi.MPIError):
            comm.sendrecv("half of it must not start", 1 - comm.rank, **mistake)
    assert await comm.sendrecv("x", np.int64(1 - comm.rank), sendtag=np.uint8(3)) == "x"


@rule(2)
async def test_a_bad_out_is_refused_before_it_can_consume_a_message(comm):
    await comm.send(np.zeros(2), 1 - comm.rank)
    await comm.probe()
    frozen = np.zeros(2)
    frozen.flags.writeable = False
    for out in (frozen, b"read-only bytes!", 5, "text", [1.0, 2.0], {"a": None}):
        for receive in (comm.recv, comm.irecv, comm.recv_init):
            with raises("ERR_BUFFER", match="out"):
                receive(out=out)
    message = await comm.mprobe()
    with raises("ERR_BUFFER"):
        message.recv(out=frozen)
    assert (await message.recv()).tolist() == [0, 0]


@rule(2)
async def test_operations_that_finish_at_once_still_let_timers_run(comm):
    async def exchange_with_self():
        await comm.sendrecv(1, comm.rank, source=comm.rank)

    finished = comm.isend(1, mpi.PROC_NULL)
    for step in (
        exchange_with_self,
        lambda: comm.send(1, mpi.PROC_NULL),
        lambda: comm.recv(mpi.PROC_NULL),
        lambda: finished,
        lambda: mpi.waitall([finished]),
    ):
        fired = []
        asyncio.get_running_loop().call_later(0.002, fired.append, True)
        for _ in range(3_000_000):
            await step()
            if fired:
                break
        assert fired


@rule(2)
async def test_the_loop_turns_during_a_large_copy(comm):
    data, turns = np.ones(64 << 20, np.uint8), 0

    async def count():
        nonlocal turns
        while True:
            turns += 1
            await asyncio.sleep(0)

    counter = asyncio.create_task(count())
    background, overtaken = comm._actor.engine.background, True
    while overtaken:  # While a sibling keeps the loop, the progress thread does the copying.
        turns, takeovers = 0, getattr(background, "takeovers", 0)
        got = await comm.sendrecv(data, comm.rank, source=comm.rank)
        overtaken = turns <= 3 and takeovers != getattr(background, "takeovers", 0)
    counter.cancel()
    assert turns > 3 and got.all()
