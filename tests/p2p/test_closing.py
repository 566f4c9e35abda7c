"""Closing drains, and a wait that can no longer finish raises."""

import asyncio
import gc
import warnings

import numpy as np
import pytest

import actormpi as mpi

from .support import SIZES, intact, meet, pattern, raises, rule


async def sibling(session, comm):
    """Return a communicator like `comm`, in another session."""
    if session.world.size == comm.size:
        return session.world
    leader = await comm.bcast(session.world.rank)
    return await session.world.split(leader, comm.rank)


@rule(2)
async def test_closing_delivers_sends_that_were_never_awaited(comm):
    async with mpi.Session() as session:
        inner = await sibling(session, comm)
        if comm.rank == 0:
            for nbytes in SIZES:
                inner.isend(pattern(nbytes), 1)
                inner.issend(pattern(nbytes, 1), 1)
            comm.isend(None, 1, 1)
        else:
            await comm.recv(0, tag=1)  # Rank 0 is closing.
            for nbytes in SIZES:
                assert intact(await inner.recv(0), nbytes)
                assert intact(await inner.recv(0), nbytes, 1)


@rule(2)
async def test_closing_withdraws_receives_and_ends_the_communicator(comm):
    async with mpi.Session() as session:
        inner = await sibling(session, comm)
        request, persistent = inner.irecv(comm.rank), inner.send_init(1, 0)
    assert request.cancelled()
    for call in (lambda: inner.send(1, 0), inner.irecv, inner.iprobe, persistent.start):
        with raises("ERR_COMM", match="closed"):
            call()
    await meet(comm)


@rule(2)
async def test_messages_of_a_closed_rank_drain_before_waits_on_it_raise(comm):
    async with mpi.Session() as session:
        inner = await sibling(session, comm)
        if comm.rank == 0:
            await inner.recv(1)
            await inner.send("last words", 1, 1)
            return
        early = [inner.irecv(0, tag=2), inner.probe(0, tag=2), inner.mprobe(0, tag=2)]
        early.append(inner.sendrecv("go", 0, source=0, recvtag=2))
        for wait in early:
            with pytest.raises(mpi.DeadlockError, match=r"rank 1 .*tag 2.*rank 0 has closed"):
                await wait
        assert await inner.recv(0) == "last words"
        for call in (inner.recv, inner.probe, inner.mprobe, lambda dest: inner.ssend(1, dest)):
            with pytest.raises(mpi.DeadlockError, match="rank 0 has closed"):
                await call(0)
        with pytest.raises(mpi.DeadlockError):
            await inner.send(pattern(SIZES[-1]), 0)
        assert inner.iprobe(0) is None


@rule(2)
async def test_a_synchronous_send_raises_when_its_receiver_closes(comm):
    async with mpi.Session() as session:
        inner = await sibling(session, comm)
        sends = [inner.issend(pattern(nbytes), 1) for nbytes in SIZES if comm.rank == 0]
        await meet(comm)
        for send in sends:
            with pytest.raises(mpi.DeadlockError, match=r"send.*rank 1 has closed"):
                await send


@rule(2)
async def test_two_ranks_that_close_on_unmatched_synchronous_sends_both_raise(comm):
    with pytest.raises(mpi.DeadlockError):
        async with mpi.Session() as session:
            (await sibling(session, comm)).issend("never received", 1 - comm.rank)


@rule(2)
async def test_the_error_of_a_dropped_request_is_raised_at_close(comm):
    with raises("ERR_TRUNCATE"):
        async with mpi.Session() as session:
            inner = await sibling(session, comm)
            inner.irecv(1 - comm.rank, out=np.empty(1))
            await meet(comm)
            await inner.ssend(np.zeros(2), 1 - comm.rank)
            await meet(comm)


@rule(3)
async def test_the_message_stream_ends_when_all_other_ranks_have_closed(comm):
    async with mpi.Session() as session:
        inner = await sibling(session, comm)
        if comm.rank:
            await asyncio.sleep(0.01 * comm.rank)
            for nbytes in SIZES:
                inner.isend(pattern(nbytes, comm.rank), 0)
            return
        seen = {1: [], 2: []}
        async for data, status in inner.messages():
            assert intact(data, status.nbytes, status.source)
            seen[status.source].append(len(data))
        assert seen == {1: list(SIZES), 2: list(SIZES)}
        assert [item async for item in inner.messages(1)] == []


@rule(3)
async def test_an_exception_that_leaves_a_session_fails_that_rank_there_only(comm):
    try:
        async with mpi.Session() as session:
            inner = await sibling(session, comm)
            await comm.barrier()
            if comm.rank == 1:
                raise KeyError("on purpose")
            with pytest.raises(mpi.RankFailedError, match="on purpose") as caught:
                await inner.recv(1)
            assert caught.value.ranks == (1,)
            assert await inner.sendrecv(1, 2 - comm.rank, source=2 - comm.rank) == 1
    except KeyError:
        assert comm.rank == 1
    assert await comm.sendrecv(1, (comm.rank + 1) % 3) == 1


@rule(2)
async def test_sessions_close_in_any_order(comm):
    sessions = [await mpi.Session().__aenter__() for _ in range(3)]
    inners = [await sibling(session, comm) for session in sessions]
    for number, inner in enumerate(inners):
        await inner.send(number, 1 - comm.rank)
    with raises("ERR_SESSION"):
        await sessions[0].__aenter__()
    for number in (1, 0, 2) if comm.rank else (0, 2, 1):
        assert await inners[number].recv() == number
        await sessions[number].__aexit__(None, None, None)


async def warned(scenario):
    """Return the warnings that this process gives during a scenario."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        await scenario
        gc.collect()
    return [str(warning.message) for warning in seen]


async def leave_a_message(comm):
    async with mpi.Session() as session:
        if comm.rank == 0:
            await session.world.send(np.zeros(3), 1, 17)
        await meet(comm)


async def forget_an_await(comm):
    if comm.rank == 1:
        comm.recv(0)
    await meet(comm)
    await comm.sendrecv("kept", 1 - comm.rank)


REPORTS = {
    leave_a_message: "rank 1 closed with 1 message(s) that nobody received, from rank 0; the first "
    "has tag 17",
    forget_an_await: "recv() was never awaited",
}


async def test_what_no_call_can_raise_is_reported_once(run, transport):
    async def main(comm):
        return [await warned(scenario(comm)) for scenario in REPORTS]

    if transport == "inprocess":
        reports = [await warned(run(scenario, 2)) for scenario in REPORTS]
    else:
        quiet, reports = await run(main, 2)
        assert quiet == [[]] * len(REPORTS)
    for (report,), expected in zip(reports, REPORTS.values(), strict=True):
        assert expected in report


@rule(2)
async def test_a_forgotten_receive_in_a_reference_cycle_gives_its_message_back(comm):
    await comm.send(["kept"], comm.rank)
    cycle = [comm.recv(comm.rank)]
    cycle.append(cycle)
    del cycle
    with pytest.warns(RuntimeWarning, match="never awaited"):
        gc.collect()
    assert await comm.recv(comm.rank) == ["kept"]
