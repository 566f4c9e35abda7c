"""A collective that cannot finish raises, on the ranks that need it, and never gives wrong data."""

import asyncio
import os
import signal

import numpy as np
import pytest

import actormpi as mpi
from actormpi.launcher import launch

LARGE = 300_000  # Elements: several segments, and past the eager limit.


async def outcome(call, *args, **kwargs):
    """Return a call's result, or the exception that it or its wait raised."""
    try:
        return await call(*args, **kwargs)
    except Exception as error:
        return error


async def still_works(comm):
    assert (await comm.allreduce(np.ones(3))).tolist() == [comm.size] * 3
    assert await comm.bcast(comm.rank, 1) == 1


def divide_by_zero(a, b):
    return 1 / 0


async def raising_operations(comm):
    for op, data in [
        (divide_by_zero, 1),
        (divide_by_zero, np.ones(LARGE)),
        (mpi.Op(divide_by_zero, commute=True, elementwise=True), np.ones(LARGE)),
    ]:
        for call, needed in [
            (comm.allreduce, True),
            (comm.reduce, comm.rank == 0),
            (comm.scan, comm.rank > 0),
        ]:
            result = await outcome(call, data, op)
            if needed:
                assert isinstance(result, ZeroDivisionError) or result.error_class == "ERR_OP"
                assert "division by zero" in str(result)
            elif comm.rank in (0, comm.size - 1):
                assert not isinstance(result, Exception)
            await still_works(comm)


async def test_an_operation_that_raises_fails_the_ranks_that_need_its_result(run):
    await run(raising_operations, 5)


async def bad_arguments(comm):
    rank, first = comm.rank, comm.rank == 0
    if first:  # These spend no tag, so one rank alone may try them.
        for root in (-1, comm.size, 0.5, None, mpi.PROC_NULL):
            assert (await outcome(comm.bcast, 1, root)).error_class == "ERR_ROOT"
        for op in (mpi.REPLACE, 3, None):
            assert (await outcome(comm.allreduce, 1, op)).error_class == "ERR_OP"
    assert (await outcome(comm.allreduce, "text")).error_class == "ERR_OP"
    assert (await outcome(comm.scan, np.array([True]))).error_class == "ERR_OP"
    endless = [np.ones(1)]
    endless.append(endless)
    assert "holds itself" in str(await outcome(comm.allreduce, endless))
    assert "holds itself" in str(await outcome(mpi.reduce_local, endless, endless, mpi.SUM))
    assert (await outcome(comm.allgather, endless, out=np.zeros(9))).error_class == "ERR_TYPE"
    assert "pickled" in str(await outcome(comm.bcast, (x for x in ()) if first else None))
    assert "2 entries" in str(await outcome(comm.scatter, [1, 2] if first else None))
    assert "one entry" in str(await outcome(comm.alltoall, "abcd" if first else range(4)))
    for count in (3, LARGE):
        data = np.full(count, rank)
        result = await outcome(comm.bcast, data)
        assert result is data if first else isinstance(result, TypeError)
        result = await outcome(comm.allreduce, data, out=np.zeros(count, "f4") if first else None)
        assert result.error_class == "ERR_TYPE"

        # Rank 2 forwards to rank 3, which is no worse off for rank 2's mistake.
        await comm.set_info({"bcast_algorithm": "pipeline"})
        result = await outcome(comm.bcast, data, out=np.zeros(count - (rank == 2), int))
        assert isinstance(result, mpi.TruncationError) if rank == 2 else not result.any()
        result = await outcome(comm.allgather, data, out=np.zeros(4 * count - (rank == 2), int))
        assert isinstance(result, mpi.TruncationError) if rank == 2 else len(result) == 4
        result = await outcome(comm.gather, data, out=np.zeros((3, count), int))
        assert isinstance(result, mpi.TruncationError) if first else result is None
        await still_works(comm)


async def test_bad_arguments_raise_and_leave_the_communicator_usable(run):
    await run(bad_arguments, 4)


async def mismatches(comm):
    odd = comm.rank == 1
    ones = np.ones(4)
    comms = [await comm.dup() for _ in range(14)]
    calls = iter(comms)
    requests = [
        next(calls).iallreduce(ones.astype("i8" if odd else "f8")),
        next(calls).iallreduce(ones.reshape(2, 2) if odd else ones),
        next(calls).iallreduce(np.ones(4 + odd)),
        next(calls).iallreduce(np.ones(4 if odd else LARGE)),
        next(calls).iallreduce(ones, mpi.MAX if odd else mpi.SUM),
        next(calls).iallreduce(1.0 if odd else ones),
        next(calls).iallreduce({"b" if odd else "a": ones}),
        next(calls).iallreduce([1, 2] if odd else [1]),
        next(calls).iallreduce(np.float32(1) if odd else np.float64(1)),
        next(calls).ibarrier() if odd else next(calls).iallgather(1),
        next(calls).ireduce_scatter([ones[: 2 + odd]] * comm.size),
        # In these, everyone waits and no message meets a receive.
        next(calls).ibcast(None, (comm.rank + 1) % comm.size),
        next(calls).iscatter(None, (comm.rank + 1) % comm.size),
        next(calls).ibcast(None, 0) if comm.rank else next(calls).ireduce(ones),
    ]
    errors = [await outcome(asyncio.ensure_future, request) for request in requests]
    assert all(isinstance(error, mpi.CollectiveMismatchError) for error in errors), errors
    assert "barrier" in str(errors[9]) and "allgather" in str(errors[9])
    for each in comms:
        await still_works(each)


async def test_ranks_that_differ_in_kind_root_op_structure_shape_or_dtype_all_raise(run):
    await run(mismatches, 3)


async def finished_something_else(comm):
    if comm.rank == 0:
        await comm.gather(1, root=1)
    else:
        with pytest.raises(mpi.CollectiveMismatchError, match="rank 0"):
            await comm.bcast(None, root=0)
    await still_works(comm)


async def test_a_rank_that_has_finished_another_collective_is_found_by_asking():
    await mpi.run_inprocess(finished_something_else, 3)


async def late(comm):
    await asyncio.sleep(1.5 * comm.rank)
    return await comm.allreduce(1)


async def test_a_rank_that_is_only_late_is_no_mismatch():
    assert await mpi.run_inprocess(late, 2) == [2, 2]


async def both_are_root(comm):
    await comm.bcast("mine", comm.rank)


async def test_what_is_left_of_a_collective_raises_at_close(run):
    with pytest.raises((mpi.CollectiveMismatchError, mpi.DeadlockError)):
        await run(both_are_root, 2)


async def one_leaves(comm):
    if comm.rank == 2:
        return None
    with pytest.raises(mpi.DeadlockError):
        await comm.recv(2)
    return [type(await outcome(comm.allreduce, np.ones(count))) for count in (1, LARGE)]


@pytest.mark.filterwarnings("ignore::actormpi.MPIWarning")
async def test_a_rank_that_has_closed_is_a_deadlock_for_all_who_need_it(run):
    results = await run(one_leaves, 5)
    assert results[:2] + results[3:] == [[mpi.DeadlockError] * 2] * 4


async def one_dies(comm, victim):
    data = np.ones(LARGE)
    await comm.set_info({"bcast_algorithm": "binary"})
    await comm.barrier()
    if comm.rank == victim:
        await asyncio.sleep(0.05)
        os.kill(os.getpid(), signal.SIGKILL)
    requests = [
        comm.ibcast(data, out=data),
        comm.iallreduce(1),
        comm.iallreduce(np.ones(LARGE)),
        comm.ibarrier(),
        comm.iallgather(comm.rank),
        comm.ialltoall(range(comm.size)),
    ]
    results = [await outcome(asyncio.ensure_future, request) for request in requests]
    assert [error.ranks for error in results[1:]] == [(victim,)] * 5
    return results[0] is data


@pytest.mark.parametrize("transport", ["shm", "zmq"])
async def test_a_death_fails_exactly_the_ranks_that_need_the_dead(transport):
    results = await launch(one_dies, 6, 1, transport=transport, survive=True)
    # Rank 1 is the parent of ranks 3 and 5. Its own parent hears of the loss only if a send failed.
    assert results[2:] == [True, False, True, False]


async def stalled_child(comm):
    """Rank 1 makes its call only after its siblings have finished theirs."""
    await comm.set_info({"bcast_algorithm": "linear", "reduce_algorithm": "linear"})
    for info in ({"synchronous_send": "true"}, {"segment_size": "64k", "reduce_order": "arrival"}):
        await comm.set_info(info)
        for call in (comm.bcast, comm.reduce):
            data = np.full(LARGE, 1.0 + comm.rank)
            if comm.rank == 1:
                await mpi.waitall([comm.irecv(2), comm.irecv(3)])
            result = await call(data, out=data)
            if comm.rank > 1:
                await comm.send("done", 1)
            if result is not None:
                assert (result == (1 if call == comm.bcast else 10)).all()


async def test_a_stalled_child_does_not_hold_up_its_siblings(run):
    await run(stalled_child, 4)


async def synchronous_root(comm):
    await comm.set_info({"synchronous_send": "true"})
    for start, waits in [(comm.ibcast, comm.rank == 0), (comm.ireduce, comm.rank == 1)]:
        request = start(1) if waits else None
        await comm.sendrecv(None, 1 - comm.rank)
        assert not waits or not request.done()
        await comm.sendrecv(None, 1 - comm.rank)
        await (request if waits else start(1))


async def test_the_synchronous_setting_makes_the_first_sender_wait_for_its_receiver(run):
    await run(synchronous_root, 2)


async def cancelled_waits(comm):
    """Rank 0 gives up on each call before the others begin, and then reuses its arrays."""
    size = comm.size
    for count in (3, 20_000, LARGE):
        for call, wrap, expected in [
            (comm.iallreduce, lambda a: a, size),
            (comm.iallreduce, lambda a: {"a": a[:1], "b": a[1:]}, size),
            (lambda d, out: comm.iallreduce(d, lambda a, b: a + b, out=out), lambda a: a, size),
            (comm.ireduce, lambda a: a, size),
            (comm.iscan, lambda a: a, comm.rank + 1),
            (lambda d, out: comm.ibcast(d, 0, out=out), lambda a: a, 1),
            (lambda d, out: comm.ibcast(d, 1, out=out), lambda a: a, 1),
            (comm.ialltoall, lambda a: a.reshape(size, -1), 1),
        ]:
            data, out = np.ones(count * size), np.zeros(count * size)
            if comm.rank:
                await comm.recv(0)
            request = call(wrap(data), out=wrap(out))
            if comm.rank == 0:
                waiting = asyncio.create_task(request)
                await asyncio.sleep(0)
                waiting.cancel()
                await asyncio.wait([waiting])
                # One that had finished, and only let the loop run, has its result in `out`.
                cancelled = waiting.cancelled() and not request.operation.finished
                if cancelled:
                    data[...] = out[...] = -1
                await mpi.waitall([comm.isend(None, rank) for rank in range(1, size)])
            result = await request
            parts = [] if result is None else result.values() if type(result) is dict else [result]
            assert all((np.asarray(part) == expected).all() for part in parts), (call, count)
            assert comm.rank or not cancelled or (out == -1).all()


async def test_a_cancelled_collective_goes_on_without_the_callers_arrays(run):
    await run(cancelled_waits, 3)


async def test_a_mismatch_is_found_behind_hundreds_of_collectives_that_rightly_wait(run):
    async def main(comm):
        pair = await comm.split(comm.rank // 2)
        if comm.rank == 2:
            await comm.recv(0)
        waiting = [comm.iallreduce(1) for _ in range(600)]
        if comm.rank < 2:
            with pytest.raises(mpi.CollectiveMismatchError):
                await pair.bcast(None, 1 - comm.rank)  # Each waits for the other.
        if comm.rank == 0:
            await comm.send(None, 2)
        return sum(await mpi.waitall(waiting))

    assert await run(main, 3) == [1800] * 3
