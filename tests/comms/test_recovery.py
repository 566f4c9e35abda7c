"""`failed`, `revoke`, `agree` and `shrink`: without failures, with exceptions, with SIGKILL."""

import asyncio
import os
import random
import signal
from contextlib import suppress

import numpy as np
import pytest
from batching import on_ranks, refused

import actormpi as mpi
from actormpi.launcher import launch

rule = on_ranks(4, ACTORMPI_MEMORY_BUDGET="256k")
over_processes = pytest.mark.parametrize("transport", ["shm", "zmq"])


class Crash(Exception):
    """Leaves a session, so that the others see the rank as failed there."""


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def survivors(results):
    return {rank: r for rank, r in enumerate(results) if not isinstance(r, mpi.RankFailedError)}


@rule
async def test_agree_gives_the_and_of_all_flags(comm):
    assert await comm.agree(np.True_) is True
    assert await comm.agree(comm.rank != 2) is False
    calls = [comm.agree(0xFF ^ 1 << comm.rank), comm.agree(-1)]
    assert (await calls[1], await calls[0], comm.failed) == (-1, 0xF0, ())
    for bad in (None, "yes", 0.5, 1 << 64):
        with refused("ERR_ARG"):
            await comm.agree(bad)


@rule
async def test_one_ranks_revoke_fails_all_operations_there_and_none_elsewhere(comm):
    twin = await comm.dup()
    pending = [twin.irecv(tag=1), twin.issend(0, (comm.rank + 1) % 4)]
    if comm.rank:
        pending.append(twin.ibarrier())
    await comm.barrier()
    if comm.rank == 3:
        twin.revoke()
    for request in pending:
        with pytest.raises(mpi.RevokedError):
            await request
    for call in (twin.barrier, twin.recv, twin.dup, twin.iprobe, lambda: twin.send(1, 0)):
        with pytest.raises(mpi.RevokedError):
            await call()
    twin.revoke()
    assert await twin.agree(True)
    assert await (await twin.shrink()).allreduce(1) == await comm.allreduce(1) == 4
    await twin.free()


@rule
async def test_a_revocation_reaches_ranks_that_are_yet_to_have_the_communicator(comm):
    async with mpi.Session() as signals:
        if comm.rank == 0:
            twin = await comm.dup()
            twin.revoke()
        await signals.world.barrier()
    if comm.rank:
        twin = await comm.dup()
    with pytest.raises(mpi.RevokedError):
        await twin.recv()


@rule
async def test_a_revocation_reaches_operations_on_a_freed_communicator(comm):
    twin = await comm.dup()
    receive = twin.irecv()
    if comm.rank:
        await twin.free()
    await comm.barrier()
    if comm.rank == 0:
        twin.revoke()
    with pytest.raises(mpi.RevokedError):
        await receive


@rule
async def test_a_revocation_fails_a_flush_and_empties_the_buffer(comm):
    twin = await comm.dup()
    twin.attach_buffer(400_000)
    await twin.bsend(bytes(300_000), (comm.rank + 1) % 4)
    flush = twin.iflush_buffer()
    await comm.barrier()
    twin.revoke()
    with pytest.raises(mpi.RevokedError):
        await flush
    assert (await twin.detach_buffer())[1] == 400_000


@rule
async def test_agree_and_shrink_do_not_match_each_other(comm):
    with pytest.raises(mpi.CollectiveMismatchError):
        await (comm.shrink() if comm.rank == 1 else comm.agree(True))
    assert await comm.agree(True)


@rule
async def test_a_rank_that_closes_in_place_of_agreeing_is_named(comm):
    for absent in (0, 2):
        async with mpi.Session() as session:
            if comm.rank != absent:
                with pytest.raises(mpi.DeadlockError, match=f"rank {absent} closed"):
                    await session.world.agree(True)


@rule
async def test_a_cancelled_agreement_goes_on(comm):
    if comm.rank == 0:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(comm.agree(1), 0.01)
    await comm.barrier()
    if comm.rank:
        assert await comm.agree(3) == 1
    assert await comm.agree(6) == 6


@rule
async def test_shrinking_leaves_out_a_rank_that_raised_and_forgives_dropped_requests(comm):
    for victim in range(4):
        with suppress(Crash):
            async with mpi.Session() as session:
                if comm.rank == victim:
                    raise Crash
                world = session.world
                world.irecv(victim)
                world.iallreduce(1)
                world.revoke()
                smaller = await world.shrink()
                assert (world.failed, smaller.failed) == ((victim,), ())
                assert smaller.group == world.group.excl([victim])
                assert await smaller.allgather(smaller.rank) == [0, 1, 2]


@over_processes
@pytest.mark.parametrize("victim", [0, 3])
async def test_survivors_of_a_kill_in_a_collective_recover(transport, victim):
    async def main(comm):
        await comm.agree(True)
        if comm.rank == victim:
            asyncio.get_running_loop().call_later(0.02, die)
        with pytest.raises((mpi.RankFailedError, mpi.RevokedError)):
            while True:
                await comm.allreduce(np.ones(50_000))
        comm.revoke()
        smaller = await comm.shrink()
        return comm.failed, await smaller.allgather(comm.rank), await comm.agree(comm.rank != 1)

    results = await launch(main, 4, transport=transport, survive=True)
    living = [rank for rank in range(4) if rank != victim]
    assert survivors(results) == dict.fromkeys(living, ((victim,), living, False))


@over_processes
async def test_a_flush_and_a_detach_raise_when_the_receiver_is_killed(transport):
    async def main(comm):
        if comm.rank == 1:
            die(await comm.recv(0, tag=1))
        buffer = bytearray(61 << 20)
        comm.attach_buffer(buffer)
        await comm.bsend(bytes(60 << 20), 1)
        waits = [comm.iflush_buffer(), comm.detach_buffer()]
        await comm.send("die", 1, tag=1)
        errors = await asyncio.gather(*waits, return_exceptions=True)
        comm.attach_buffer(buffer)
        with pytest.raises(mpi.RankFailedError):
            await comm.bsend(1, 1)
        return [error.ranks for error in errors]

    assert (await launch(main, 2, transport=transport, survive=True))[0] == [(1,), (1,)]


@over_processes
@pytest.mark.parametrize("seed", range(3))
async def test_survivors_see_one_history_whoever_is_killed_during_agree_or_shrink(transport, seed):
    async def main(world):
        choose = random.Random(seed)
        victims = [0, *choose.sample(range(1, 6), 2)]
        delays = {victim: choose.uniform(0.005, 0.03) for victim in victims}
        await world.agree(True)
        if world.rank in victims:
            signal.signal(signal.SIGALRM, die)
            signal.setitimer(signal.ITIMER_REAL, delays[world.rank])
        comm, history = world, []
        while comm.size > 3:
            flags = await comm.agree(0xFF ^ 1 << world.rank)
            comm = await comm.shrink()
            history.append((flags, tuple(comm.group)))
        return history

    results = survivors(await launch(main, 6, transport=transport, survive=True))
    (history,) = set(map(tuple, results.values()))
    assert history[-1][1] == tuple(results)
    assert not any(flags & 1 << rank for flags, _ in history for rank in results)
