"""Small collectives through the shared segment behave as they do through messages."""

import asyncio
import gc
import os
import random
import signal
import sys
import threading
import time
from itertools import product

import numpy as np
import pytest
from batching import on_ranks
from busy import make_busy
from test_family import moved_values, ordered_products, random_cases
from test_faults import cancelled_waits, outcome

import actormpi as mpi
from actormpi.launcher import launch

rule = on_ranks(5)


@pytest.fixture(params=["inprocess", "shm"])
def transport(request):
    return request.param


def written(comm):
    return comm._coll.segment.records_written


def every_call(comm, data, root):
    rows = np.stack([data + rank for rank in range(comm.size)])
    return [
        comm.ibarrier(),
        comm.ibcast(data if comm.rank == root else None, root),
        comm.ireduce(data, root=root),
        comm.iallreduce(data),
        comm.iallreduce(data[::-1]),
        comm.iallreduce({"a": data}),
        comm.iallreduce(float(data[0])),
        comm.iallreduce((data, comm.rank), mpi.MAXLOC),
        comm.iscan(data),
        comm.iexscan(float(data[0])),
        comm.ireduce_scatter(rows if comm.rank % 2 else list(rows)),
        comm.igather(data[: comm.rank], root),
        comm.iallgather(data if comm.rank else np.tile(data, 20_000 // len(data))),
        comm.iscatter(rows, root),
        comm.ialltoall(rows),
    ]


def bits(value):
    if isinstance(value, dict | list | tuple):
        return [bits(each) for each in (value.values() if type(value) is dict else value)]
    return value if value is None else np.asarray(value).tobytes()


@rule
async def test_results_have_the_same_bits_before_in_and_beyond_the_segment(comm):
    largest = (128 << 10) // 8 // comm.size
    for count in (1, 20, largest, largest + 1):
        data = np.random.default_rng([comm.rank, count]).standard_normal(count)
        new = await comm.dup()
        expected = bits(await mpi.waitall(every_call(new, data, 2)))
        assert new._coll.segment is None
        await make_busy(new)
        before = written(new)
        assert bits(await mpi.waitall(every_call(new, data, 2))) == expected
        assert written(new) >= before + (8 if count <= largest else 3)
        if comm.rank == 1:  # The others run out of slots meanwhile.
            await comm.recv(0)
        before = written(new)
        rounds = [every_call(new, data, 2) for _ in range(20)]
        if comm.rank == 0:
            assert written(new) - before <= 128
            await comm.send(None, 1)
        for requests in rounds:
            assert bits(await mpi.waitall(requests)) == expected
        await new.free()


@rule
async def test_all_values_and_operations_work_on_a_busy_communicator(comm):
    await make_busy(comm)
    await moved_values(comm)
    await ordered_products(comm)
    await random_cases(comm, 5, 20)


async def test_a_cancelled_call_on_a_busy_communicator_leaves_the_callers_arrays(run):
    async def main(comm):
        await cancelled_waits(await make_busy(comm))

    await run(main, 3)


@rule
async def test_rows_are_filled_whatever_the_other_ranks_pass(comm):
    await make_busy(comm)
    for count, odd in product((1, 700, 12_000), (None, 0, 3)):
        items = np.arange(5.0 * count).reshape(5, count) + comm.rank
        sent = [np.arange(5.0 * count).reshape(5, count) + rank for rank in range(5)]
        given = list(items) if comm.rank == odd else items
        out = np.zeros((5, 2 * count))[:, ::2] if comm.rank == odd else np.zeros((5, count))
        before = written(comm)
        assert np.array_equal(await comm.allgather(items[0], out=out), [each[0] for each in sent])
        assert written(comm) == before + 1 and np.array_equal(out, [each[0] for each in sent])
        await comm.alltoall(given, out=out)
        assert np.array_equal(out, [each[comm.rank] for each in sent])
        await comm.gather(items[1], 3, out=out)
        assert comm.rank != 3 or np.array_equal(out, [each[1] for each in sent])
        assert np.array_equal(await comm.scatter(given, 3, out=out[0]), sent[3][comm.rank])
        assert np.array_equal(await comm.bcast(items[2], 3, out=out[0]), sent[3][2])
        await comm.alltoall(items, out=items)
        assert np.array_equal(items, [each[comm.rank] for each in sent])
    error = await outcome(comm.allgather, np.ones(2 + (comm.rank == 1)), out=np.zeros((5, 2)))
    assert isinstance(error, mpi.TruncationError)


@rule
async def test_thousands_of_calls_may_be_under_way_and_awaited_in_any_order(comm):
    await make_busy(comm)
    requests = [(comm.iallreduce(np.full(2, index)), 5 * index) for index in range(1500)]
    requests += [(comm.ibcast([index], index % 5), index) for index in range(1500)]
    random.Random(comm.rank).shuffle(requests)
    assert all([(await request)[0] == expected for request, expected in requests])


@rule
async def test_a_late_rank_holds_up_only_the_calls_that_need_it(comm):
    await make_busy(comm)
    large = np.ones(300_000)
    if comm.rank == 1:
        await mpi.waitall([comm.irecv(rank) for rank in (0, 2, 3, 4)])
    waiting = [comm.ibcast("late", 1) for _ in range(40)]
    assert await comm.bcast(comm.rank, 2) == 2
    gathering = comm.igather(large, 0)
    if comm.rank != 1:
        await (gathering if comm.rank else comm.sendrecv(None, 0, source=0))
        await comm.send("done", 1)
    assert set(await mpi.waitall(waiting)) == {"late"}
    await gathering


@rule
async def test_calls_that_differ_in_kind_or_root_raise_on_a_busy_communicator(comm):
    odd = comm.rank == 1
    comms = [await make_busy(await comm.dup()) for _ in range(4)]
    requests = [
        comms[0].ibarrier() if odd else comms[0].iallgather(1),
        comms[1].ibcast(None, (comm.rank + 1) % 5),
        comms[2].ireduce_scatter(np.ones((5, 1000 if odd else 2))),
        comms[3].idup() if odd else comms[3].ibarrier(),
    ]
    for each, request in zip(comms, requests, strict=True):
        assert isinstance(await outcome(request.__await__), mpi.CollectiveMismatchError)
        assert await each.allreduce(1) == 5


@rule
async def test_a_revocation_ends_a_wait_on_the_segment(comm):
    twin = await make_busy(await comm.dup())
    request = twin.iallreduce(np.ones(1)) if comm.rank else None
    await comm.barrier()
    if comm.rank == 0:
        twin.revoke()
    else:
        with pytest.raises(mpi.RevokedError):
            await request


async def test_a_value_that_nobody_has_read_raises_at_close(run):
    async def main(comm):
        await make_busy(comm)
        before = written(comm)
        await comm.bcast("mine", comm.rank)
        assert written(comm) == before + 1
        await comm.sendrecv("Neither closes before both have written.", 1 - comm.rank)

    with pytest.raises(mpi.CollectiveMismatchError, match="left over"):
        await run(main, 2)


async def test_what_a_rank_wrote_outlives_it_and_what_it_did_not_raises(run):
    async def main(comm):
        await make_busy(comm)
        if comm.rank == 0:
            return await comm.bcast("last")
        with pytest.raises(mpi.DeadlockError):
            await comm.recv(0)
        last = await comm.bcast(None)
        with pytest.raises(mpi.DeadlockError):
            await comm.allreduce(np.ones(1))
        return last

    assert await run(main, 3) == ["last"] * 3


@pytest.mark.parametrize("victim", [0, 2])
async def test_a_death_ends_the_waits_on_the_segment(victim):
    async def main(comm):
        await make_busy(comm)
        if comm.rank == victim:
            await mpi.waitall([comm.irecv() for _ in range(3)])
            os.kill(os.getpid(), signal.SIGKILL)
        requests = every_call(comm, np.ones(1), victim)
        await comm.send("waiting", victim)
        errors = [await outcome(request.__await__) for request in requests]
        assert [errors[index].ranks for index in (0, 1, 3, 6, 12, 13, 14)] == [(victim,)] * 7
        return await (await make_busy(await comm.shrink())).allreduce(1)

    results = await launch(main, 4, transport="shm", survive=True)
    assert results[:victim] + results[victim + 1 :] == [3] * 3


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_sleeping_rank_is_woken_by_the_write_and_not_by_its_tick(blocking):
    async def main(comm):
        await make_busy(comm)
        before, cpu, delays = written(comm), time.process_time(), []
        for step in range(10):
            if comm.rank == step % 2:
                time.sleep(0.03)
            request = comm.iallreduce(np.array([time.monotonic()]), mpi.MAX)
            latest = request.wait() if blocking else await request
            delays.append(time.monotonic() - latest[0])
        assert written(comm) == before + 10
        return sorted(delays)[-3], time.process_time() - cpu

    for delay, cpu in await launch(main, 2, transport="shm"):
        assert delay < 0.15 and cpu < 0.1  # A tick comes after 0.22 s, and spinning takes 0.15 s.


async def test_threads_use_a_segment_each():
    async def main(comm):
        comms = [await make_busy(await comm.dup()) for _ in range(3)]
        sums = []

        def work(each):
            sums.append(sum(each.allreduce(np.full(1, n)).wait()[0] for n in range(200)))

        sys.setswitchinterval(1e-5)
        threads = [threading.Thread(target=work, args=[each]) for each in comms]
        for thread in threads:
            thread.start()
        for thread in threads:
            await asyncio.to_thread(thread.join)
        return sums, min(map(written, comms)) > 200

    assert await launch(main, 3, transport="shm") == [([3 * 199 * 100] * 3, True)] * 3


async def test_actors_and_processes_share_one_segment():
    async def main(comm):
        await moved_values(await make_busy(comm))
        return written(comm) > 5

    assert all(await launch(main, 7, transport="shm", ranks_per_process=3))


async def test_a_segment_goes_with_its_communicator(run):
    async def main(comm):
        for _ in range(40):
            await (await make_busy(await comm.dup())).free()
        gc.collect()
        return len(comm._services.collective_errors.segments._owned)

    assert max(await run(main, 2)) <= 4
