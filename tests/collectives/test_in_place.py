"""Large arrays are reduced and moved where they lie: strided, allocated, or plain."""

import asyncio

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import actormpi as mpi
from actormpi.launcher import launch

SHAPE = (1201, 449)  # Just over 4 MiB, past which a strided array is not copied.
LAYOUTS = {
    "plain": lambda: np.empty(SHAPE),
    "alloc": lambda: mpi.alloc(SHAPE),
    "columns": lambda: np.empty((SHAPE[0], 2 * SHAPE[1]))[:, ::2],
    "reversed": lambda: np.empty(SHAPE)[::-1],
    "fortran": lambda: np.empty(SHAPE, order="F"),
}


def operand(rank):
    return np.arange(float(np.prod(SHAPE))).reshape(SHAPE) * (rank + 1) + rank


async def reduce_every_way(comm):
    kinds = list(LAYOUTS.values())
    sums = np.cumsum([operand(rank) for rank in range(comm.size)], axis=0)
    minus = mpi.Op(lambda a, b: a - -b, elementwise=True)
    for turn in range(len(kinds)):
        data, out = (kinds[(turn + step * comm.rank) % len(kinds)]() for step in (1, 3))
        data[...] = operand(comm.rank)
        for op in (mpi.SUM, minus):
            out[...] = -1
            assert await comm.allreduce(data, op, out=out) is out
            assert_array_equal(out, sums[-1])
        assert_array_equal((await comm.allreduce({"a": data}, out={"a": out}))["a"], sums[-1])
        assert_array_equal(await comm.scan(data, out=out), sums[comm.rank])
        if await comm.reduce(data, root=turn % comm.size, out=out) is not None:
            assert_array_equal(out, sums[-1])
        assert_array_equal(await comm.bcast(data, 1, out=out), operand(1))
        assert_array_equal(data, operand(comm.rank))
        assert_array_equal(await comm.allreduce(data, out=data), sums[-1])
    return turn


@pytest.mark.parametrize("size", [2, 3])
async def test_ranks_may_each_lay_out_their_arrays_differently(run, size):
    assert await run(reduce_every_way, size) == [len(LAYOUTS) - 1] * size


async def test_a_relay_forwards_what_lands_in_a_strided_out(run):
    async def main(comm):
        await comm.set_info({"bcast_algorithm": "pipeline", "segment_size": "100001"})
        dtype = np.dtype([("a", "u1"), ("b", "f8"), ("c", "i4")])  # Segments cut its elements.
        expected = np.zeros(50_000, dtype)
        expected["b"] = expected["c"] = np.arange(50_000)
        out = np.zeros(100_000, dtype)[::2]
        return (await comm.bcast(expected if comm.rank == 0 else None, out=out) == expected).all()

    assert all(await run(main, 3))


@pytest.mark.parametrize("count", [3, 20_000])
async def test_many_ranks_exchange_rows_of_any_size(count):
    async def main(comm):
        items = np.arange(comm.size * count).reshape(comm.size, count) * (comm.rank + 1)
        out = np.empty_like(items)
        await comm.alltoall(items, out=out)
        first = np.arange(count) + comm.rank * count
        assert_array_equal(out, np.outer(np.arange(comm.size) + 1, first))
        assert_array_equal(await comm.reduce_scatter(items), out.sum(axis=0))
        await comm.allgather(items[0], out=out)
        assert_array_equal(out, np.outer(np.arange(comm.size) + 1, np.arange(count)))
        return comm.rank

    assert await launch(main, 10) == list(range(10))


async def test_a_cancelled_exchange_keeps_the_rows_that_had_come(run):
    async def main(comm):
        data, out = np.full(2, comm.rank), np.zeros((3, 2), int)
        if comm.rank == 2:
            await comm.recv(0)
        request = comm.iallgather(data, out=out)
        if comm.rank == 1:
            await comm.send(None, 0)
        elif comm.rank == 0:
            await comm.recv(1)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(request, 0.01)
            data[:] = out[:] = -1
            await comm.send(None, 2)
        rows = await request
        assert comm.rank or (out == -1).all()
        return np.array(rows).tolist()

    assert await run(main, 3) == [[[0, 0], [1, 1], [2, 2]]] * 3


@pytest.mark.ranks(1, transport="inprocess")
async def test_one_rank_gathers_in_place(comm):
    for shape in [(1, 2, 3), (1, 4), (4,), (4, 3)]:
        data = np.arange(float(np.prod(shape))).reshape(shape)
        for gather in (comm.gather, comm.allgather):
            (row,) = await gather(data, out=data)
            assert row.shape == (shape[1:] if shape[0] == 1 else shape)
            assert row.ravel().tolist() == list(range(data.size))


@pytest.mark.ranks(3)
async def test_uneven_rows_lie_end_to_end(comm):
    for counts in [(2, 0, 3), (1, 1, 1), (0, 2, 1), (1, 900, 2)]:
        for columns in (2, 300):
            blocks = [np.full((count, columns), rank) for rank, count in enumerate(counts)]
            mine, whole = blocks[comm.rank], np.concatenate(blocks)
            for call in (
                comm.gather,
                comm.allgather,
                lambda x, out: comm.alltoall([x] * 3, out=out),
            ):
                out = np.full_like(whole, -1)
                views = await call(mine, out=out)
                if views is not None:
                    assert_array_equal(out, whole)
                    assert [view.shape for view in views] == [block.shape for block in blocks]
    out = np.zeros((6, 2))
    out[2 * comm.rank : 2 * comm.rank + 2] = comm.rank
    await comm.allgather(out, out=out)
    assert out[:, 0].tolist() == [0, 0, 1, 1, 2, 2]
    out = np.zeros(6, np.uint8)
    await comm.allgather(
        [b"a", bytearray(b"bc"), np.array([100, 101, 102], "u1")][comm.rank], out=out
    )
    assert out.tobytes() == b"abcdef"


@pytest.mark.ranks(4, transport="inprocess")
async def test_an_out_with_the_wrong_number_of_rows_is_told_the_cure(comm):
    with pytest.raises(mpi.TruncationError, match=r"give it 4 rows.*\(k, 128\).*reshape"):
        await comm.allgather(np.zeros(128), out=np.zeros((512, 128)))


@pytest.mark.parametrize("size", [1, 3])
async def test_a_lone_operand_of_a_logical_operation_becomes_zero_or_one(size):
    async def main(comm):
        values = [5, [5], np.int8(5), np.full(3, 5), np.full(400_000, 5), {"a": np.full(3, 5)}]
        for value in [*values, [np.full(9000, 5)]]:
            for op in (mpi.LAND, mpi.LOR, mpi.LXOR):
                results = [
                    await call(value, op) for call in (comm.scan, comm.allreduce, comm.reduce)
                ]
                results += [
                    await comm.exscan(value, op),
                    await comm.reduce_scatter([value] * size, op),
                ]
                for result in results:
                    if result is not None:
                        assert type(result) is type(value)
                        assert np.max(result["a"] if type(value) is dict else result) <= 1
        data = np.arange(400_000)
        assert await comm.scan(data, mpi.LAND, out=data) is data
        return data[:3].tolist()

    assert await mpi.run_inprocess(main, size) == [[0, 1, 1]] * size


@pytest.mark.ranks(2, transport="inprocess")
async def test_shapes_of_one_size_mismatch_and_equal_keys_do_not(comm):
    for shapes in [((2, 8191), (1, 16382)), ((2, 3), (3, 2)), ((6,), (6, 1)), ((0, 1), (0, 2))]:
        with pytest.raises(mpi.CollectiveMismatchError):
            await comm.allreduce(np.ones(shapes[comm.rank]))
    for keys in [(1, np.int64(1)), (np.float32(2), 2), (True, 1.0), ((np.int8(7), "a"), (7, "a"))]:
        total = await comm.allreduce({keys[comm.rank]: np.ones(2), "b": 1})
        assert total[keys[0]].tolist() == [2, 2]
