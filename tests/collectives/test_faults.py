"""A collective that cannot finish raises, on the ranks that need it, and never gives wrong data."""

import asyncio
import gc
import os
import signal
import sys
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from batching import on_ranks
from busy import new_and_busy

import actormpi as mpi
from actormpi.launcher import launch
from actormpi.services.collectives import faults

LARGE = 300_000  # Elements: several segments, and past the eager limit.
on_four_ranks = on_ranks(4)


def rule(body):
    return on_four_ranks(new_and_busy(body))


async def outcome(call, *args, **kwargs):
    """Return a call's result, or the exception that it or its wait raised."""
    try:
        return await call(*args, **kwargs)
    except BaseException as error:
        if asyncio.current_task().cancelling():
            raise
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


class Unusual(BaseException):
    pass


UNUSUAL = [StopIteration, StopAsyncIteration, asyncio.CancelledError, GeneratorExit, Unusual]


def raising(kind, *_):
    raise kind(kind.__name__)


def is_caused_by(error, kind):
    """Python's own rule for coroutines wraps a StopIteration, and so do we."""
    while error is not None and kind.__name__ not in repr(error):
        error = error.__cause__
    return error is not None


@rule
async def test_any_exception_of_an_operation_is_an_error_and_never_a_result(comm):
    for kind in [*UNUSUAL, KeyboardInterrupt, SystemExit]:
        function = partial(raising, kind)
        elementwise = mpi.Op(function, commute=True, elementwise=True)
        for op, data in [(function, 1), (elementwise, np.ones(3)), (elementwise, np.ones(LARGE))]:
            for call, needed in [
                (comm.allreduce, True),
                (comm.reduce, comm.rank == 0),
                (comm.scan, comm.rank > 0),
                (comm.exscan, comm.rank > 1),
                (lambda data, op: comm.reduce_scatter([data] * comm.size, op), True),
            ]:
                error = await outcome(call, data, op)
                assert not isinstance(error, asyncio.CancelledError | StopIteration)
                assert not needed or is_caused_by(error, kind), (kind, call, error)
    await still_works(comm)


class Hooked:
    def __init__(self, kind, when):
        self.kind, self.when = kind, when

    def __reduce__(self):
        return raising(self.kind) if self.when == "dump" else (raising, (self.kind,))


@rule
async def test_any_exception_of_a_pickling_hook_is_an_error_and_never_a_result(comm):
    for kind, when in product(UNUSUAL, ["dump", "load"]):
        value = Hooked(kind, when) if comm.rank == 1 else 0
        for call, needed in [
            (partial(comm.bcast, value, 1), comm.rank != 1),
            (partial(comm.gather, value), comm.rank == 0),
            (partial(comm.allgather, value), True),
            (partial(comm.scatter, [value] * comm.size, 1), True),
            (partial(comm.alltoall, [value] * comm.size), True),
            (partial(comm.allreduce, value, lambda a, b: a), True),
        ]:
            error = await outcome(call)
            assert not needed or is_caused_by(error, kind), (kind, when, call, error)
    await still_works(comm)


@pytest.mark.parametrize("size", [3, 40])
async def test_a_value_that_cannot_be_unpickled_names_its_rank(size):
    async def main(comm):
        with pytest.raises(mpi.MPIError, match="from rank 1 cannot be rebuilt"):
            await comm.allgather(Hooked(ValueError, "load") if comm.rank == 1 else 0)

    await mpi.run_inprocess(main, size)


@rule
async def test_a_bad_root_or_op_spends_no_tag(comm):
    if comm.rank == 0:
        for root in (-1, comm.size, 0.5, None, mpi.PROC_NULL):
            assert (await outcome(comm.bcast, 1, root)).error_class == "ERR_ROOT"
        for op in (mpi.REPLACE, 3, None):
            assert (await outcome(comm.allreduce, 1, op)).error_class == "ERR_OP"
    await still_works(comm)


@rule
async def test_data_that_the_operation_does_not_take_is_refused(comm):
    assert (await outcome(comm.allreduce, "text")).error_class == "ERR_OP"
    assert (await outcome(comm.scan, np.array([True]))).error_class == "ERR_OP"
    await still_works(comm)


@rule
async def test_a_value_that_holds_itself_is_refused(comm):
    endless = [np.ones(1)]
    endless.append(endless)
    assert "holds itself" in str(await outcome(comm.allreduce, endless))
    assert "holds itself" in str(await outcome(mpi.reduce_local, endless, endless, mpi.SUM))
    assert (await outcome(comm.allgather, endless, out=np.zeros(9))).error_class == "ERR_TYPE"
    await still_works(comm)


@rule
async def test_one_ranks_bad_data_is_quoted_to_those_that_need_it(comm):
    first = comm.rank == 0
    assert "pickled" in str(await outcome(comm.bcast, (x for x in ()) if first else None))
    assert "2 entries" in str(await outcome(comm.scatter, [1, 2] if first else None))
    error = await outcome(comm.alltoall, "abcd" if first else range(4))
    assert "one entry" in error.cause and (error.rank, error.call) == (comm.rank, "alltoall()")
    await still_works(comm)


@rule
async def test_an_array_that_a_broadcast_would_leave_stale_is_refused(comm):
    for count in (3, LARGE):
        data = np.ones(count)
        result = await outcome(comm.bcast, data)
        assert result is data if comm.rank == 0 else isinstance(result, TypeError)
    await still_works(comm)


@rule
async def test_one_ranks_out_of_the_wrong_dtype_fails_an_allreduce_everywhere(comm):
    for count in (3, LARGE):
        out = np.zeros(count, "f4") if comm.rank == 0 else None
        assert (await outcome(comm.allreduce, np.ones(count), out=out)).error_class == "ERR_TYPE"
    await still_works(comm)


@rule
async def test_an_out_that_is_too_short_fails_only_its_own_rank(comm):
    await comm.set_info({"bcast_algorithm": "pipeline"})  # Rank 2 forwards to rank 3.
    short = comm.rank == 2
    for count in (3, LARGE):
        data = np.full(count, comm.rank)
        result = await outcome(comm.bcast, data, out=np.zeros(count - short, int))
        assert isinstance(result, mpi.TruncationError) if short else not result.any()
        result = await outcome(comm.allgather, data, out=np.zeros(4 * count - short, int))
        assert isinstance(result, mpi.TruncationError) if short else len(result) == 4
        result = await outcome(comm.gather, data, 2, out=np.zeros((3, count), int))
        assert isinstance(result, mpi.TruncationError) if short else result is None
    await still_works(comm)


@rule
async def test_a_mismatch_shows_what_each_side_passed(comm):
    many = {f"layer{index}": np.ones(2) for index in range(100)}
    for usual, odd, shown in [
        (np.ones(4), np.ones(4, "i8"), ["float64[4]", "int64[4]"]),
        (np.ones(4), np.ones((2, 2)), ["float64[4]", "float64[2, 2]"]),
        (np.ones(4), np.ones(LARGE), ["float64[4]", f"float64[{LARGE}]"]),
        (np.ones(LARGE), np.ones(LARGE + 1), [f"[{LARGE}]", f"[{LARGE + 1}]"]),
        (np.ones(4), 1.0, ["float64[4]", "one float"]),
        (many, many | {"layer70": np.ones(3)}, ["'layer70': float64[2]", "'layer70': float64[3]"]),
    ]:
        for culprit in (0, 3):
            error = await outcome(comm.allreduce, odd if comm.rank == culprit else usual)
            assert isinstance(error, mpi.CollectiveMismatchError)
            assert all(text in error.cause for text in [*shown, f"rank {culprit} called"]), error
    error = await outcome(comm.allreduce, 1, mpi.MAX if comm.rank else mpi.SUM)
    assert "op=MAX" in error.cause and "op=SUM" in error.cause
    error = await outcome(comm.cart, [4] if comm.rank else [2, 2])
    assert "dims=(4,)" in error.cause and "dims=(2, 2)" in error.cause
    await still_works(comm)


@rule
async def test_a_mismatch_shows_the_call_of_a_rank_that_has_finished(comm):
    if comm.rank == 3:
        await comm.reduce(np.ones((2, 2)))
        await comm.send("finished", 0)
    elif comm.rank:
        await outcome(comm.reduce, np.ones(4))
    else:
        await comm.recv(3)
        error = await outcome(comm.reduce, np.ones(4))
        assert "rank 3 called reduce(float64[2, 2], op=SUM, root=0)" in str(error)
    await still_works(comm)


@pytest.mark.parametrize("frees", [False, True])
async def test_failed_collectives_give_their_memory_back(frees):
    async def fail(world, count):
        for _ in range(count):
            comm = await world.dup() if frees else world
            assert await outcome(comm.allreduce, 1 if comm.rank else "text")
            if frees:
                await comm.free()
            await world.barrier()
        gc.collect()
        return sys.getallocatedblocks()

    async def main(comm):
        before = await fail(comm, 1100)
        return await fail(comm, 2000) - before

    assert max(await mpi.run_inprocess(main, 3)) < 2000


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
        with pytest.raises(mpi.CollectiveMismatchError, match=r"rank 0 called gather\(root=1\)"):
            await comm.bcast(None, root=0)
    await still_works(comm)


async def test_a_rank_that_has_finished_another_collective_is_found_by_asking():
    await mpi.run_inprocess(finished_something_else, 3)


async def test_a_rank_that_is_only_late_is_no_mismatch(monkeypatch):
    async def main(comm):
        while comm.rank and not comm._services.collective_errors.early:  # Until it is asked.
            await asyncio.sleep(0.01)
        return await comm.allreduce(1)

    monkeypatch.setattr(faults, "ASK_AFTER_SECONDS", 0.01)
    assert await mpi.run_inprocess(main, 2) == [2, 2]


async def both_are_root(comm):
    await comm.bcast("mine", comm.rank)
    await comm.sendrecv("Neither closes before both have sent.", 1 - comm.rank)


async def test_what_is_left_of_a_collective_raises_at_close(run):
    with pytest.raises(mpi.CollectiveMismatchError, match="left over"):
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
        for _ in range(comm.size - 1):
            await comm.recv()
        os.kill(os.getpid(), signal.SIGKILL)
    requests = [
        comm.ibcast(data, out=data),
        comm.iallreduce(1),
        comm.iallreduce(np.ones(LARGE)),
        comm.ibarrier(),
        comm.iallgather(comm.rank),
        comm.ialltoall(range(comm.size)),
    ]
    await comm.send("waiting", victim)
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


async def cancelled_behind_a_full_ring(comm):
    """Each call has all that it needs, but its sends wait, because rank 1 reads nothing."""
    if comm.rank == 1:
        await comm.send(os.getpid(), 0)
        os.kill(os.getpid(), signal.SIGSTOP)
    calls = [
        (comm.iscan, lambda a: a),
        (comm.ibcast, lambda a: a),
        (lambda a, out: comm.ibcast(a), lambda a: a),
        (lambda a, out: comm.iscatter([a, a], out=out), lambda a: a),
        (lambda a, out: comm.iscan({"a": a}, out={"a": out}), lambda result: result["a"]),
    ]
    if comm.rank == 1:
        for _ in range(await comm.recv(0)):
            await comm.scan(np.ones(500))
        await comm.scan(np.ones(3))
        await mpi.waitall([comm.ibcast(None), comm.ibcast(None), comm.iscatter(None)])
        await comm.scan({"a": np.ones(3)})
        return
    pid, fillers = await comm.recv(1), []
    while Path(f"/proc/{pid}/stat").read_text().split()[2] != "T":
        await asyncio.sleep(0.001)
    while not fillers or fillers[-1].done():
        fillers.append(comm.iscan(np.ones(500)))
    requests = []
    for call, _ in calls:
        data, out = np.ones(3), np.zeros(3)
        requests.append(call(data, out=out))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(requests[-1], 0.01)
        data[...] = out[...] = -1
    os.kill(pid, signal.SIGCONT)
    await comm.send(len(fillers), 1)
    for request, (_, array_of) in zip(requests, calls, strict=True):
        assert array_of(await request).tolist() == [1, 1, 1]


async def test_a_request_awaited_again_after_a_cancel_never_returns_a_reused_array():
    await launch(cancelled_behind_a_full_ring, 2, transport="shm")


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
