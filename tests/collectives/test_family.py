"""Every collective against numpy, over rank counts, roots, trees, dtypes and awkward sizes."""

import asyncio
import functools
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import actormpi as mpi
from actormpi.base.settings import TREES

SEGMENT = 256
UFUNCS = {mpi.SUM: np.add, mpi.MAX: np.maximum, mpi.BXOR: np.bitwise_xor, np.minimum: np.minimum}


def same(actual, expected):
    assert_array_equal(actual, expected, strict=True)


def arrays_of(comm, seed, shape, dtype):
    generator = np.random.default_rng(seed)
    return [generator.integers(0, 9, shape).astype(dtype) for _ in range(comm.size)]


def placed(array, way):
    """Return `data` and `out` for one of the ways in which a caller may lay them out."""
    data = array.copy()
    if way == "strided":
        return np.repeat(data, 2, axis=-1)[..., ::2], np.repeat(np.zeros_like(data), 3, axis=-1)[
            ..., ::3
        ]
    return data, {"fresh": None, "out": np.zeros_like(data), "in place": data}[way]


async def random_cases(comm, seed, cases):
    choose = random.Random(seed)
    for case in range(cases):
        tree = choose.choice(["auto", *TREES])
        await comm.set_info(
            {
                "bcast_algorithm": tree,
                "reduce_algorithm": tree,
                "allreduce_algorithm": choose.choice(["auto", "latency", "bandwidth", "tree"]),
                "segment_size": choose.choice([SEGMENT, SEGMENT, 100, 0, "auto"]),
                "max_send_requests": choose.randint(1, 3),
                "max_recv_requests": choose.randint(1, 3),
                "synchronous_send": choose.random() < 0.3,
                "reduce_order": choose.choice(["fixed", "arrival"]),
            },
        )
        op = choose.choice(list(UFUNCS))
        dtypes = ["i1", "u2", ">i4", "i8"] + ["f2", "f4", "f8"] * (op is not mpi.BXOR)
        dtype = np.dtype(choose.choice(dtypes + ["c16"] * (op is mpi.SUM)))
        count = choose.choice([0, 1, 1, 2, 7]) * SEGMENT // dtype.itemsize + choose.randint(-1, 1)
        shape = choose.choice([(max(count, 0),), (max(count, 0), 2)])
        arrays = arrays_of(comm, case, shape, dtype)
        prefixes = UFUNCS[op].accumulate(arrays, dtype=dtype.newbyteorder("=")).astype(dtype)
        way = choose.choice(["fresh", "out", "in place", "strided"])
        await check_all(comm, arrays, prefixes, op, case % comm.size, way)


async def check_all(comm, arrays, prefixes, op, root, way):
    rank = comm.rank

    async def check(call, expected, *args):
        data, out = placed(arrays[rank], way)
        result = await call(data, *args, out=out)
        if expected is None:
            assert result is None
        else:
            same(result, expected)
            assert out is None or result is out
        if out is not data or expected is None:
            same(data, arrays[rank])

    await check(comm.allreduce, prefixes[-1], op)
    await check(comm.reduce, prefixes[-1] if rank == root else None, op, root)
    await check(comm.scan, prefixes[rank], op)
    await check(comm.exscan, prefixes[rank - 1] if rank else None, op)
    data, out = placed(arrays[rank], way)
    same(await comm.bcast(data if rank == root else None, root, out=out), arrays[root])
    if out is not None:
        same(out, arrays[root])
    await comm.barrier()


@pytest.mark.parametrize("size", range(1, 10))
async def test_trees_segments_and_layouts_do_not_change_results(size):
    await mpi.run_inprocess(random_cases, size, size, 90)


async def test_results_are_the_same_on_every_transport(run):
    await run(random_cases, 5, 105, 40)


async def large_arrays(comm):
    for root, (count, way) in enumerate(
        [(8193, "in place"), (32768, "out"), (100_001, "strided"), (300_007, "fresh")]
    ):
        arrays = arrays_of(comm, count, count, "f8")
        await check_all(comm, arrays, np.cumsum(arrays, axis=0), mpi.SUM, root % comm.size, way)


@pytest.mark.parametrize("size", [2, 3])
async def test_large_arrays_under_the_default_settings(run, size):
    await run(large_arrays, size)


def multiply_into(a, b):
    b[...] = a @ b


async def ordered_products(comm):
    matrices = arrays_of(comm, 1, (3, 3), "i8")
    products = list(functools.reduce(lambda p, m: [*p, p[-1] @ m], matrices[1:], matrices[:1]))
    digits = [np.full(100, rank + 1) for rank in range(comm.size)]
    numbers = [np.full(100, int("123456789"[: rank + 1])) for rank in range(comm.size)]
    append = mpi.Op(lambda a, b: a * 10 ** (np.log10(b).astype(int) + 1) + b, elementwise=True)
    await comm.set_info({"segment_size": SEGMENT, "reduce_order": "arrival"})
    for root in range(comm.size):
        for op in (np.matmul, mpi.Op(multiply_into, inplace=True)):
            await check_all(comm, matrices, products, op, root, "out")
        await check_all(comm, digits, numbers, append, root, "in place")
    joined = await comm.reduce_scatter([f"{comm.rank}" for _ in digits], lambda a, b: a + b)
    assert joined == "012345678"[: comm.size]


@pytest.mark.parametrize("size", range(1, 10))
async def test_an_operation_that_does_not_commute_sees_rank_order_for_every_root(size):
    await mpi.run_inprocess(ordered_products, size)


async def moved_values(comm):
    rank, ranks = comm.rank, range(comm.size)
    for make in (
        lambda a, b: np.arange((a + 2 * b) % 4, dtype="i2") + a,
        lambda a, b: np.full(a % 3 * 40_000, b + a / 2),
        lambda a, b: {"from": a, "to": (b,), "rows": [np.full((a, 1500), b)]},
        lambda a, b: None,
    ):
        root = comm.size // 2
        own = make(rank, 0)
        everyone = [make(source, 0) for source in ranks]
        items = [make(rank, dest) for dest in ranks]
        np.testing.assert_equal(await comm.allgather(own), everyone)
        np.testing.assert_equal(await comm.gather(own, root), everyone if rank == root else None)
        np.testing.assert_equal(await comm.scatter(items, root), make(root, rank))
        np.testing.assert_equal(await comm.alltoall(items), [make(a, rank) for a in ranks])
        np.testing.assert_equal(await comm.bcast(own if rank == root else 0, root), make(root, 0))
    own = [np.zeros(2)]
    assert not np.shares_memory((await comm.allgather(own))[rank][0], own[0])
    ragged = [np.full(dest, rank) for dest in ranks]
    same(await comm.reduce_scatter(ragged), np.full(rank, sum(ranks)))


async def test_values_of_any_kind_and_ragged_sizes_are_moved(run):
    await run(moved_values, 3)


@pytest.mark.parametrize("size", [1, 2, 10])
async def test_values_are_moved_among_few_ranks_and_among_many(size):
    await mpi.run_inprocess(moved_values, size)


def add_into_left(a, b):
    a += b
    return a


async def careless_operation(comm):
    data = np.ones(100_000)
    same(await comm.scan(data, add_into_left), data * (comm.rank + 1))
    same(await comm.allreduce(data, add_into_left), data * comm.size)
    same(data, np.ones(100_000))


async def test_an_operation_that_changes_its_operand_harms_no_caller():
    await mpi.run_inprocess(careless_operation, 5)


async def outs(comm, width):
    rank, size = comm.rank, comm.size
    table = np.arange(size * width).reshape(size, width)
    for out in (np.zeros_like(table), np.zeros(table.size + 3, int), list(np.zeros_like(table))):
        views = await comm.allgather(table[rank], out=out)
        same(np.stack(views), table)
        same(np.ravel(out)[: table.size], table.ravel())
    flat = np.zeros(sum(range(size)) * width, int)
    await comm.gather(np.full(rank * width, rank), size - 1, out=flat)
    same(flat, np.repeat(range(size), np.arange(size) * width) * (rank == size - 1))

    for shape in (table.shape, table.size):
        own = np.where(np.arange(size)[:, None] == rank, table, 0).reshape(shape)
        await comm.allgather(own, out=own)
        same(own, table.reshape(shape))
    items = table + 10**6 * rank
    await comm.alltoall(items, out=items)
    same(items, table[rank] + 10**6 * np.arange(size)[:, None])
    items = table.copy()
    same(await comm.reduce_scatter(items, out=items[0]), table[rank] * size)
    items = table.copy()
    same(await comm.reduce_scatter(items, out=items), table[rank] * size)
    row = np.zeros(width, int)
    assert await comm.scatter(table, out=row) is row
    same(row, table[rank])
    longer = np.full(table.size + 1, -1)
    same(await comm.allreduce(table, out=longer), table.ravel() * size)
    assert longer[-1] == -1
    shifted = np.arange(width + 1)
    same(await comm.allreduce(shifted[:-1], out=shifted[1:]), np.arange(width) * size)


@pytest.mark.parametrize(("size", "width"), [(1, 3), (3, 2), (3, 40_000), (9, 2), (9, 2000)])
async def test_out_takes_rows_pieces_end_to_end_a_list_or_the_input_itself(size, width):
    await mpi.run_inprocess(outs, size, width)


async def pytrees(comm):
    rank, size = comm.rank, comm.size
    total = sum(range(size))

    def gradients(scale, count):
        entries = {
            "w": np.full((count, 3), scale, "f4"),
            "b": [np.full(count, scale, "f4"), np.zeros(0), (np.full(5, scale),)],
            "t": np.full((2, count), scale, "f4").T,
            "loss": scale / 2,
            "seen": np.int32(scale),
        }
        return dict(reversed(entries.items())) if rank % 2 else entries

    for count in (4, 30_000):
        own, expected = gradients(rank, count), gradients(total, count)
        result = await comm.allreduce(own)
        np.testing.assert_equal(result, expected)
        assert list(result) == list(own)
        assert type(result["b"][2]) is tuple
        np.testing.assert_equal(await comm.reduce(own, root=1), expected if rank == 1 else None)
        np.testing.assert_equal(await comm.scan(own), gradients(sum(range(rank + 1)), count))
        np.testing.assert_equal(await comm.reduce_scatter([own] * size), expected)
        for _ in range(2):  # With a strided leaf, and without.
            assert (await comm.allreduce(own, out=own))["w"] is own["w"]
            same(own["w"], expected["w"])
            own = gradients(rank, count)
            del own["t"]
        tied = np.full(count, rank)
        await comm.allreduce([tied, tied], out=[tied, tied])
        same(tied, np.full(count, total))

    assert await comm.allreduce({}) == {}
    assert await comm.allreduce({(1, 2): 1, None: 2**80}) == {(1, 2): size, None: size * 2**80}
    assert await comm.allreduce([0, 0.5, np.float64(1)][rank]) == 1.5
    assert await comm.allreduce((rank % 2, rank), mpi.MINLOC) == (0, 0)
    values, where = await comm.allreduce((np.array([rank, -rank]), rank), mpi.MAXLOC)
    assert (values.tolist(), where.tolist()) == ([size - 1, 0], [size - 1, 0])


async def test_operations_map_over_pytrees_and_numbers(run):
    await run(pytrees, 3)


async def float_bits(comm, seed):
    data = np.random.default_rng(comm.rank).normal(size=150_000) * 10.0**comm.rank
    results = []
    for part in (data[:5], data):
        await asyncio.sleep(random.Random(f"{seed} {comm.rank}").random() / 200)
        results += [await comm.allreduce(part), await comm.bcast(await comm.reduce(part))]
    return b"".join(result.tobytes() for result in results)


async def test_floats_reduce_to_the_same_bits_on_every_rank_and_run(run):
    assert len({bits for seed in range(2) for bits in await run(float_bits, 5, seed)}) == 1


async def many_outstanding(comm):
    wildcard = comm.irecv()
    requests = []
    for index in range(700):
        root = index % comm.size
        requests += [
            (comm.iallreduce(np.array([index])), [index * comm.size]),
            (comm.ibcast(index + comm.rank, root), index + root),
            (comm.iallgather(index), [index] * comm.size),
        ]
    random.Random(comm.rank).shuffle(requests)
    for request, expected in requests:
        assert await request == expected
    assert not wildcard.done()
    await comm.barrier()
    await comm.send("last", (comm.rank + 1) % comm.size)
    assert await wildcard == "last"


async def test_thousands_of_collectives_never_cross_each_other_or_a_wildcard(run):
    await run(many_outstanding, 3)
