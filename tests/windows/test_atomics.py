"""The accumulate family: its operations, and atomicity between origins."""

import numpy as np
import pytest

import actormpi as mpi

from .support import BULK, raises, rule

UFUNCS = {
    mpi.SUM: np.add,
    mpi.PROD: np.multiply,
    mpi.MIN: np.minimum,
    mpi.MAX: np.maximum,
    mpi.BAND: np.bitwise_and,
    mpi.BOR: np.bitwise_or,
    mpi.BXOR: np.bitwise_xor,
    mpi.LAND: np.logical_and,
    mpi.LOR: np.logical_or,
    mpi.LXOR: np.logical_xor,
    mpi.REPLACE: lambda old, new: new,
    mpi.NO_OP: lambda old, new: old,
}


@rule(2)
async def test_each_operation_updates_as_numpy_does_and_fetches_the_old_values(comm, make):
    other, random = 1 - comm.rank, np.random.default_rng(1)
    for dtype in ("i2", ">i8"):
        win = await make(comm, 40_000, dtype)
        async with win.lock(other):
            for op, ufunc in UFUNCS.items():
                for shape in ((1,), (2, 3), (40_000,)):
                    old, new = random.integers(-3, 4, (2, *shape)).astype(dtype)
                    win.accumulate(old, other, op=mpi.REPLACE)
                    fetched = win.get_accumulate(new, other, op=op)
                    result = await win.get_accumulate(new, other, op=mpi.NO_OP)
                    assert np.array_equal(await fetched, old)
                    assert np.array_equal(result, ufunc(old, new)), op
        await win.free()


@rule(2)
async def test_a_fetch_may_land_in_its_own_data(comm, make):
    win = await make(comm, BULK)
    win.local[:] = 5
    await win.fence()
    for start, count in ((0, 3), (3, BULK - 3)):
        data = np.ones(count, np.int64)
        assert await win.get_accumulate(data, 1 - comm.rank, start, out=data) is data
        assert (data == 5).all()
    await win.free()
    assert (win.local == 6).all()


@rule(4)
async def test_minloc_takes_a_structured_pair_and_a_tie_takes_the_smaller_index(comm, make):
    win = await make(comm, 1, [("value", "f8"), ("index", "i4")])
    await win.fence()
    win.accumulate((-1.0 * (comm.rank // 2), comm.rank), 0, op=mpi.MINLOC)
    await win.fence()
    assert await win.fetch_and_op(None, 0, op=mpi.NO_OP) == (-1.0, 2)
    await win.free()


@rule(2)
async def test_user_operations_and_undefined_ones_are_refused(comm, make):
    win = await make(comm, 1, float)
    await win.fence()
    for op in (mpi.NO_OP, mpi.BOR, mpi.MINLOC, mpi.Op(max), max, 3):
        with raises("ERR_OP"):
            win.accumulate(1, 0, op=op)
    with raises("ERR_OP", match="predefined"):
        win.fetch_and_op(1, 0, op=max)
    with raises("ERR_TYPE", match="integers"):
        win.compare_and_swap(1, 0, 0)
    await win.free()
    assert not win.local.any()


@rule(2)
async def test_compare_and_swap_writes_only_on_a_match(comm, make):
    other = 1 - comm.rank
    for dtype in ("?", "i1", ">u2", "i8"):
        win = await make(comm, 3, dtype)
        await win.fence()
        assert await win.compare_and_swap(1, 1, other, 1) == 0
        assert await win.compare_and_swap(1, 0, other, 1) == 0
        assert await win.compare_and_swap(0, 0, other, 1) == 1
        one, zero = np.ones(1, dtype), np.zeros(1, dtype)
        assert (await win.compare_and_swap(one, zero, other, 2)).tolist() == [0]
        with raises("ERR_COUNT"):
            win.compare_and_swap(np.ones(2, dtype), 0, other)
        await win.free()
        assert win.local.tolist() == [0, 1, 1]


@rule(4)
async def test_fetch_and_add_hands_out_each_number_once_under_any_ordering(comm, make):
    for ordering in ("rar,raw,war,waw", "none"):
        win = await make(comm, 1, info={"accumulate_ordering": ordering})
        async with win.lock_all():
            drawn = [await win.fetch_and_op(1, 0) for _ in range(50)]
            drawn += await mpi.waitall([win.fetch_and_op(1, 0) for _ in range(5000)])
        await win.free()
        assert sorted(np.concatenate(await comm.allgather(drawn))) == list(range(4 * 5050))


@rule(4)
async def test_bulk_and_single_updates_from_all_origins_lose_nothing(comm, make):
    win = await make(comm, 50_000, complex)
    ones = np.full(50_000, 1 + 1j)
    async with win.lock_all():
        for _ in range(20):
            win.accumulate(ones, 0)
            for offset in range(0, 50_000, 100):
                win.accumulate(1 + 1j, 0, offset)
            seen = await win.get_accumulate(ones, 0, op=mpi.NO_OP)
            assert np.array_equal(seen.real, seen.imag), "an element was torn"
    await win.free()
    if comm.rank == 0:
        assert np.array_equal(win.local, ones * np.where(np.arange(50_000) % 100, 80, 160))


@rule(4)
async def test_compare_and_swap_makes_a_counter(comm, make):
    win = await make(comm, 1)
    async with win.lock_all():
        guess = 0
        for _ in range(30):
            while (seen := await win.compare_and_swap(guess + 1, guess, 0)) != guess:
                guess = seen
    await win.free()
    assert comm.rank or win.local[0] == 120


@rule(2)
async def test_a_long_run_of_updates_needs_no_waiting(comm, make):
    win = await make(comm, 1000)
    await win.fence()
    for index in range(200_000):
        win.accumulate(1, 1 - comm.rank, index % 1000)
    await win.free()
    assert (win.local == 200).all()


@pytest.mark.ranks(3, transport="shm")
async def test_origins_that_share_memory_race_without_loss(comm):
    win, pair = await comm.win_allocate(2, float), np.ones(2)
    await win.fence()
    for _ in range(500_000):
        win.accumulate(pair, 0)
    await win.free()
    assert comm.rank or win.local.tolist() == [1_500_000] * 2
