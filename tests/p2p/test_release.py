"""Long copies are made in steps, between which the loop runs and the arrays may be used."""

import asyncio
import random
import resource

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import actormpi as mpi
from actormpi.base.arrays import array_address
from actormpi.base.payload import of_array, of_parts
from actormpi.launcher import launch

from .support import interrupt, pattern

MIB = 1 << 20


def contents(payload):
    array = np.empty(payload.nbytes, np.uint8)
    payload.read(array_address(array))
    return array


@pytest.mark.parametrize("strides", [[1], [2], [1, -1, 1, 3]], ids=str)
def test_a_payload_is_read_and_written_between_the_steps_of_its_release(strides):
    rng = random.Random(0)
    count = 6 * MIB // 13 // len(strides)
    arrays = [pattern(13 * count * abs(stride)).view("V13")[::stride] for stride in strides]
    parts = [of_array(array, True) for array in arrays]
    payload = parts[0] if len(parts) == 1 else of_parts(parts)
    expected = contents(payload)
    steps = 0
    while not payload.release():
        steps += 1
        for _ in range(5):
            piece = pattern(rng.randrange(1, 50_000), rng.randrange(99))
            offset = rng.randrange(payload.nbytes - len(piece))
            payload.write(offset, array_address(piece), len(piece))
            expected[offset : offset + len(piece)] = piece
        assert np.array_equal(contents(payload), expected)
    for array in arrays:
        array[...] = b""
    assert steps >= 3 and np.array_equal(contents(payload), expected)


async def test_with_no_memory_for_a_copy_a_cancelled_send_keeps_its_array():
    async def main(comm):
        if comm.rank == 1:
            await comm.recv(0, tag=1)
            return bool((await comm.recv(0, tag=0) == 1).all())
        data = np.ones(128 * MIB, np.uint8)
        limits = resource.getrlimit(resource.RLIMIT_AS)
        task = asyncio.ensure_future(comm.ssend(data, 1))
        await asyncio.sleep(0)
        used = psutil.Process().memory_info().vms
        resource.setrlimit(resource.RLIMIT_AS, (used + 100 * MIB, limits[1]))
        task.cancel()
        for _ in range(1000):
            await asyncio.sleep(0)
        waited = not task.done()
        await comm.send(None, 1, tag=1)
        await asyncio.wait([task])
        resource.setrlimit(resource.RLIMIT_AS, limits)
        data[:] = 2
        return waited and task.cancelled()

    assert await launch(main, 2) == [True, True]


class Steps:
    """Counts how many states of `array` the loop sees while it is written from front to back."""

    def __init__(self, array):
        self.samples = array.reshape(-1)[:: MIB // array.itemsize]
        self.seen = set()

    async def during(self, awaitable):
        task = asyncio.ensure_future(awaitable)
        while not task.done():
            self.seen.add(self.samples.tobytes())
            await asyncio.sleep(0)
        return task.result()


@pytest.mark.ranks(2, transport="inprocess")
async def test_the_loop_runs_while_a_nested_out_is_filled(comm):
    data = {"a": np.ones(8 * MIB)}
    other = 1 - comm.rank
    calls = [
        lambda out: comm.sendrecv(data, other, source=other, out=out),
        lambda out: comm.bcast(data, out=out),
        lambda out: comm.scatter([data, data], out=out),
        lambda out: comm.allgather(data, out=[out, {"a": np.empty(8 * MIB)}]),
        lambda out: comm.allreduce(data, lambda a, b: b, out=out),
    ]
    for index, call in enumerate(calls):
        out = {"a": np.zeros(8 * MIB)}
        steps = Steps(out["a"])
        await steps.during(call(out))
        assert out["a"].all() and len(steps.seen) > 4, index


@pytest.mark.parametrize("call", ["recv", "irecv"])
@pytest.mark.ranks(1, transport="inprocess")
async def test_a_cancel_while_a_nested_out_is_filled_loses_nothing(comm, call):
    out = [np.zeros(8 * MIB)]
    comm.isend([np.ones(8 * MIB)], 0)
    request = getattr(comm, call)(0, out=out)
    task = asyncio.ensure_future(request)
    while not out[0][0]:
        await asyncio.sleep(0)
    assert not out[0][-1]
    task.cancel()
    await asyncio.wait([task])
    out[0][:] = 0
    (got,) = await (comm.recv(0) if call == "recv" else request)
    assert task.cancelled() and got.all() and not out[0].any()


@pytest.mark.ranks(2)
async def test_large_exchanges_in_place_send_the_old_contents(comm):
    other = 1 - comm.rank
    data = pattern(8 * MIB, comm.rank)
    await comm.sendrecv(data, other, source=other, out=data)
    assert np.array_equal(data, pattern(8 * MIB, other))
    rows = data.reshape(2, -1)
    await comm.alltoall(rows, out=rows)
    expected = [pattern(8 * MIB, 1 - rank).reshape(2, -1)[comm.rank] for rank in range(2)]
    assert np.array_equal(rows, expected)
    await comm.bcast(data[1:], out=data[:-1])
    assert np.array_equal(data[:1000], pattern(8 * MIB, 1)[1:1001])


@pytest.mark.ranks(2)
async def test_a_cancel_at_any_moment_of_a_large_reduction_changes_no_sum(comm):
    for turns in (1, 2, 4, 8):
        data = np.full(MIB, comm.rank + 1.0)
        request = comm.iallreduce(data, out=data)
        if comm.rank == 0:
            await interrupt(request, turns)
            if not request.done():
                data[:] = -1
        assert_array_equal(await request, 3)


@pytest.mark.ranks(3)
async def test_large_pairs_are_located_as_small_ones_are(comm):
    def values(rank, count):
        array = np.random.default_rng(rank).integers(0, 3, (count, 2)).astype("f4")
        array[rank] = np.nan
        return array[:, 0]

    for count in (5, 300_000):
        table = np.array([values(rank, count) for rank in range(3)])
        mine = values(comm.rank, count)
        records = np.rec.fromarrays([mine, np.full(count, comm.rank)]).view(np.ndarray)
        for op, locate in ((mpi.MAXLOC, np.argmax), (mpi.MINLOC, np.argmin)):
            ranks = locate(table, axis=0)
            expected = (table[ranks, np.arange(count)], ranks)
            out = (np.empty(count, "f4"), np.empty(count, int))
            await comm.allreduce((mine, np.full(count, comm.rank)), op, out=out)
            tree = await comm.allreduce([(mine, comm.rank), (1.0, comm.rank), records], op)
            assert tree[1] == (1.0, 0)
            for got in (out, tree[0], (tree[2]["f0"], tree[2]["f1"])):
                for array, wanted in zip(got, expected, strict=True):
                    assert_array_equal(array, wanted, strict=True)
            prefix = await comm.scan((mine, comm.rank), op)
            assert_array_equal(prefix[1], locate(table[: comm.rank + 1], axis=0), strict=True)
