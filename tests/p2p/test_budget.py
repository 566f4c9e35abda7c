"""Unmatched payload is bounded, and a matching pair is never blocked by it."""

import asyncio

import numpy as np
import pytest

import actormpi as mpi

from .support import intact, linger, meet, pattern

BUDGET = 2 << 20


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setenv("ACTORMPI_MEMORY_BUDGET", str(BUDGET))


async def flood(comm, nbytes):
    """Send three budgets' worth to a rank that does not receive, then let it."""
    count = 3 * BUDGET // max(nbytes, 256)
    data = pattern(nbytes)
    if comm.rank == 1:
        await linger(comm)
        assert intact(await comm.recv(tag=2), 3 * BUDGET)
        assert await comm.recv(tag=3) == "urgent"
        assert await comm.allreduce(1) == 2
        for _ in range(count):
            assert np.array_equal(await comm.recv(tag=1), data)
        return
    sends = [comm.isend(data, 1, 1) for _ in range(count)]
    await linger(comm)
    await comm.send(pattern(3 * BUDGET), 1, 2)
    await comm.ssend("urgent", 1, 3)
    finished = sum(send.done() for send in sends)
    assert 0 < finished * max(nbytes, 256) <= BUDGET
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
            await asyncio.sleep(0.1)
            finished = [await comm.sendrecv(None, r, source=r, recvtag=2) for r in (1, 2)]
            assert sum(finished) * len(data) <= BUDGET
            for _ in range(150):
                assert len(await comm.gather(data)) == 3
                assert all([intact(await comm.recv(r, tag=1), len(data)) for r in (1, 2)])
            return
        requests = [r for _ in range(150) for r in (comm.igather(data), comm.isend(data, 0, 1))]
        await comm.recv(0)
        await comm.send(sum(request.done() for request in requests), 0, 2)
        await mpi.waitall(requests)

    assert await run(main, 3) == [None] * 3


async def test_a_budget_of_nothing_makes_every_send_wait_for_its_match(run, monkeypatch):
    async def main(comm):
        send = comm.isend(b"", 1 - comm.rank, 1)
        await linger(comm)
        assert not send.done()
        await meet(comm)
        assert await comm.recv(tag=1) == b""
        await send
        return await comm.allreduce(comm.rank)

    monkeypatch.setenv("ACTORMPI_MEMORY_BUDGET", "0")
    assert await run(main, 2) == [1, 1]
