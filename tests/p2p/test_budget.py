"""Unmatched payload is bounded, and a matching pair is never blocked by it."""

import asyncio
import tracemalloc

import numpy as np
import pytest

import actormpi as mpi
from actormpi.runtime.diagnosis import describe_ranks

from .support import intact, meet, pattern, raises, settle, wait_until_idle

BUDGET = 2 << 20


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setenv("ACTORMPI_MEMORY_BUDGET", str(BUDGET))


async def flood(comm, nbytes):
    """Send three budgets' worth to a rank that does not receive, then let it."""
    count = 3 * BUDGET // max(nbytes, 1024)
    data = pattern(nbytes)
    if comm.rank == 1:
        await settle(comm)
        assert intact(await comm.recv(tag=2), 3 * BUDGET)
        assert await comm.recv(tag=3) == "urgent"
        assert await comm.allreduce(1) == 2
        for _ in range(count):
            assert np.array_equal(await comm.recv(tag=1), data)
        return
    sends = [comm.isend(data, 1, 1) for _ in range(count)]
    await settle(comm)
    await comm.send(pattern(3 * BUDGET), 1, 2)
    await comm.ssend("urgent", 1, 3)
    finished = sum(send.done() for send in sends)
    assert 0 < finished * max(nbytes, 1024) <= BUDGET
    assert await comm.allreduce(1) == 2
    await mpi.waitall(sends)


async def refill(comm):
    """Consumed messages give their credit back, however they were consumed."""
    data = pattern(60_000)
    for number in range(240):
        if comm.rank == 0:
            await comm.send(data, 1, 1)
        await meet(comm)
        if comm.rank == 1 and number % 3 == 0:
            await comm.recv(tag=1)
        elif comm.rank == 1 and number % 3 == 1:
            await (await comm.mprobe(tag=1)).recv()
        elif comm.rank == 1:
            with pytest.raises(mpi.TruncationError):
                await comm.recv(tag=1, out=np.empty(1, np.uint8))
        await meet(comm)


async def test_sends_past_the_budget_wait_and_matching_pairs_go_on(run):
    async def main(comm):
        for nbytes in (0, 1000, 100_000, 600_000):
            await flood(comm, nbytes)
        await refill(comm)
        return True

    assert await run(main, 2) == [True, True]


async def test_the_budget_covers_all_senders_and_collectives(run):
    async def main(comm):
        data = pattern(20_000)
        if comm.rank == 0:
            for rank in (1, 2):
                await meet(comm, rank)
            await wait_until_idle(comm)
            finished = [await comm.sendrecv(None, r, source=r, recvtag=2) for r in (1, 2)]
            assert sum(finished) * len(data) <= BUDGET
            for _ in range(150):
                assert len(await comm.gather(data)) == 3
                assert all([intact(await comm.recv(r, tag=1), len(data)) for r in (1, 2)])
            return
        requests = [r for _ in range(150) for r in (comm.igather(data), comm.isend(data, 0, 1))]
        await meet(comm, 0)
        await comm.recv(0)
        await comm.send(sum(request.done() for request in requests), 0, 2)
        await mpi.waitall(requests)

    assert await run(main, 3) == [None] * 3


async def test_a_budget_of_nothing_makes_every_send_wait_for_its_match(run, monkeypatch):
    async def main(comm):
        send = comm.isend(b"", 1 - comm.rank, 1)
        await settle(comm)
        assert not send.done()
        await meet(comm)
        assert await comm.recv(tag=1) == b""
        await send
        return await comm.allreduce(comm.rank)

    monkeypatch.setenv("ACTORMPI_MEMORY_BUDGET", "0")
    assert await run(main, 2) == [1, 1]


async def test_revoked_messages_give_the_budget_back(run):
    async def main(comm):
        peer, data = 1 - comm.rank, pattern(BUDGET // 4)
        for _ in range(3):
            twin = await comm.dup()
            sends = [twin.isend(data, peer) for _ in range(4)] + [twin.issend(data, peer, 1)]
            message = await twin.mprobe(tag=1)
            await settle(comm)
            twin.revoke()
            with raises("ERR_REVOKED"):
                await message.recv()
            await asyncio.gather(*sends, return_exceptions=True)
            await twin.free()
            await settle(comm)
            assert comm._actor.inbox.reserved <= 2048  # The peer's next `meet` may have come.
            await meet(comm)
            await comm.send(data, peer)
            assert intact(await comm.recv(peer), len(data))
            await meet(comm)

    await run(main, 2)


async def test_the_budget_counts_the_bookkeeping_of_small_messages():
    async def main(comm):
        tracemalloc.start()
        count, data = 0, np.zeros(1)
        while (send := comm.isend(data, 0, count)).done():
            count += 1
        assert comm.iprobe(tag=mpi.TAG_UB) is None  # This builds the index.
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        for tag in range(count + 1):
            await comm.recv(tag=tag)
        await send
        return held

    (held,) = await mpi.run_inprocess(main, 1)
    assert BUDGET // 2 < held <= BUDGET


async def test_a_full_budget_is_reported_once_with_whose_messages_fill_it():
    async def main(comm):
        if comm.rank == 1:
            for _ in range(5):
                await comm.send(pattern(BUDGET // 4), 0, 1)
            return
        reply = comm.irecv(1, tag=2)
        while not warned:
            assert not reply.done()
            await asyncio.sleep(0.01)
        assert describe_ranks([comm._services])[0]["budget"] == str(warned[0].message)
        await wait_until_idle(comm)
        for _ in range(5):
            await comm.recv(1, tag=1)
        reply.cancel()

    with pytest.warns(
        mpi.MPIWarning, match=r"budget is full .*: 2 from rank 1 \(1.0 MiB"
    ) as warned:
        await mpi.run_inprocess(main, 2)
    assert len(warned) == 1


async def test_replies_to_requests_that_timed_out_do_not_fill_the_budget(run):
    async def main(comm):
        for tag in range(1, 20):
            if comm.rank == 0:
                with pytest.raises(TimeoutError):
                    async with asyncio.timeout(0):
                        await mpi.waitall([comm.irecv(1, tag=tag)])
            await meet(comm)
            if comm.rank == 1:
                await comm.send(pattern(BUDGET // 4), 0, tag)
        await meet(comm)
        return comm._actor.inbox.unexpected.count

    assert (await run(main, 2))[0] == 0
