"""Making windows, put and get, and the calls that are refused."""

import asyncio
import gc
import weakref

import numpy as np
import pytest

import actormpi as mpi

from .support import BULK, allocated, raises, rule

PAIR = np.dtype([("value", "f8"), ("index", "i4")])


@rule(4)
async def test_shapes_may_differ_and_offsets_count_in_c_order(comm, make):
    win = await make(comm, (comm.rank, 3))
    assert win.local.shape == (comm.rank, 3) and not win.local.any()
    assert (win.rank, win.size) == (comm.rank, 4) and isinstance(win, mpi.Window)
    await win.fence()
    win.put(np.array([[10], [20]]) + comm.rank, 3, 2 * comm.rank)
    await win.fence()
    assert (await win.get(3)).tolist() == [10, 20, 11, 21, 12, 22, 13, 23, 0]
    assert (await win.get(3, 7)).tolist() == [23, 0]
    assert (await win.get(3, 1, 2)).tolist() == [20, 11]
    assert (await win.get(0)).size == (await win.get(3, 9)).size == 0
    await win.free()
    assert comm.rank != 3 or win.local[1].tolist() == [21, 12, 22]


@rule(2)
async def test_values_arrive_intact_at_every_size_and_stride(comm, make):
    other = 1 - comm.rank
    win = await make(comm, BULK + 5)
    for count in (0, 1, 3, 8192, 8193, 40_000, BULK):
        for step in (1, 2):
            data = np.arange(count * step)[::step] + comm.rank
            out = np.zeros(count * step, np.int64)[::step]
            async with win.lock(other):
                win.put(data, other, 5)
                await win.flush(other)
                assert await win.get(other, 5, out=out) is out
                fresh = win.get(other, 5, count)
            assert np.array_equal(out, data) and np.array_equal(fresh.result(), data)
    await win.free()
    assert np.array_equal(win.local, [0] * 5 + list(range(other, 2 * BULK + other, 2)))


@rule(2)
async def test_any_dtype_of_fixed_size_serves(comm, make):
    for dtype in ("?", "u1", ">i4", "f2", "g", "c16", "M8[s]", "S3", "U2", PAIR, "V70000"):
        values = np.frombuffer(b"\1\0\0\0" * 70_000, dtype, 3)
        win = await make(comm, 4, dtype)
        async with win.lock_all():
            win.put(values, 1 - comm.rank, 1)
            await win.flush()
            old = await win.get_accumulate(values, 1 - comm.rank, 1, mpi.REPLACE)
        await win.free()
        assert old.dtype == dtype and old.tobytes() == win.local[1:].tobytes() == values.tobytes()


@rule(2)
async def test_out_takes_any_shape_of_that_size_or_a_longer_vector(comm, make):
    win = await make(comm, 6)
    win.local[:] = range(6)
    await win.fence()
    assert (await win.get(0, out=np.empty((3, 2), np.int64).T)).tolist() == [[0, 1, 2], [3, 4, 5]]
    long = np.full(4, -1)
    assert (await win.get(0, 4, 2, out=long)).tolist() == [4, 5] and long.tolist() == [4, 5, -1, -1]
    memory = bytearray(8)
    await win.get(0, 3, out=memoryview(memory).cast("l"))
    assert memory[0] == 3
    with raises("ERR_TRUNCATE"):
        win.get(0, 0, 5, out=long)
    with raises("ERR_TYPE", TypeError):
        win.get(0, out=np.empty(2))
    with raises("ERR_BUFFER"):
        win.get(0, out=np.broadcast_to(0, 2))
    with raises("ERR_BUFFER"):
        win.get(comm.rank, 1, out=win.local[:3])
    await win.free()


@rule(2)
async def test_a_refused_call_leaves_the_target_untouched_and_the_window_usable(comm, make):
    other, one = 1 - comm.rank, np.ones(1, np.int64)
    win = await make(comm, 4)
    calls = [
        win.put,
        win.accumulate,
        win.get_accumulate,
        win.fetch_and_op,
        lambda data, *where: win.compare_and_swap(data, 0, *where),
    ]
    for call in [*calls, lambda data, *where: win.get(*where)]:
        with raises("ERR_RMA_SYNC", match="no epoch"):
            call(one, other, 0)
    async with win.lock_all():
        for call in [*calls, lambda data, *where: win.get(*where, 1)]:
            for offset in (-1, 4, 2**63 - 1, 2**70, -(2**70)):
                with raises("ERR_RMA_RANGE", ValueError):
                    call(one, other, offset)
            for target in (2, mpi.ANY_SOURCE, 2**70):
                with raises("ERR_RANK", ValueError):
                    call(one, target, 0)
            for where in ((0.0, 0), (0, 0.5), (None, 0), (0, "1")):
                with pytest.raises(mpi.ArgumentTypeError):
                    call(one, *where)
        for call in calls:
            for data in (np.ones(1), np.ones(1, "i4"), 0.5, 2**63, "1", {}, None, np.ma.array(one)):
                with raises("ERR_TYPE", TypeError):
                    call(data, other, 0)
        with raises("ERR_RMA_RANGE", match=rf"3 element.* offset 2 of rank {other}.* has 4"):
            win.put(np.ones(3, np.int64), other, 2)
        for where in ((0, -1), (5,)):
            with raises("ERR_RMA_RANGE"):
                win.get(other, *where)
        win.put(7, np.int64(other), np.uint8(3))
    await win.free()
    assert win.local.tolist() == [0, 0, 0, 7]
    with raises("ERR_WIN", match="freed"):
        win.put(1, other)


@rule(2)
async def test_scalars_convert_without_loss_or_not_at_all(comm, make):
    cases = {
        "i1": ([-128, 127, 3.0, True, np.int64(5)], [128, -129, 1.5, float("nan"), 1j]),
        "u8": ([0, 2**64 - 1, np.uint8(3)], [-1, 2**64]),
        "f4": ([0.5, 2**24, float("inf"), np.float32(0.1)], [0.1, 2**24 + 1, 1e300]),
        "f8": ([0.1, -(2**53), 2**70], [2**53 + 1, 10**400, np.complex128(1j)]),
        "c8": ([1 + 2j, 3], [0.1j]),
        "?": ([True, 0], [2]),
        "U2": (["ab"], ["abc", 12]),
        PAIR: ([(0.5, 3)], [(0.5, 3.5), (1, 2, 3), 1]),
    }
    for dtype, (exact, lossy) in cases.items():
        win = await make(comm, 1, dtype)
        async with win.lock(1 - comm.rank):
            for value in exact:
                win.put(value, 1 - comm.rank)
                old = await win.fetch_and_op(value, 1 - comm.rank, op=mpi.NO_OP)
                assert old == value and isinstance(old, np.generic) == isinstance(value, np.generic)
            for value in lossy:
                with raises("ERR_TYPE", match="without loss"):
                    win.put(value, 1 - comm.rank)
        await win.free()


@rule(2)
async def test_each_request_is_an_object_of_its_own_that_asyncio_takes(comm, make):
    win = await make(comm, 3)
    async with win.lock_all():
        requests = [win.put(1, 0), win.accumulate(1, 0, 1), win.put(1, 0), win.get(0, 2)]
        assert len(set(map(id, requests))) == 4 and "accumulate" in repr(requests[1])
        assert await asyncio.gather(*requests) == [None, None, None, [0]]
    await win.free()


@rule(2)
async def test_proc_null_is_a_target_that_does_nothing(comm, make):
    win, out = await make(comm, 1), np.full(3, 9)
    async with win.lock(mpi.PROC_NULL), win.expose([mpi.PROC_NULL]):
        assert await win.put(out, mpi.PROC_NULL) is await win.get(mpi.PROC_NULL) is None
        assert await win.fetch_and_op(1, mpi.PROC_NULL) is None
        assert (await win.get(mpi.PROC_NULL, out=out)).tolist() == [9] * 3
        await win.flush(mpi.PROC_NULL)
    await win.free()


@rule(2)
async def test_data_may_overlap_the_elements_that_it_changes(comm, make):
    win = await make(comm, BULK)
    for count in (5, BULK - 1):
        win.local[:] = expected = np.arange(BULK)
        async with win.lock(comm.rank):
            await win.accumulate(win.local[:count], comm.rank, 1)
            await win.put(win.local[:count], comm.rank, 1)
        expected[1 : count + 1] += expected[:count].copy()
        expected[1 : count + 1] = expected[:count].copy()
        assert np.array_equal(win.local, expected)
    await win.free()


@rule(2)
async def test_a_created_window_may_be_a_strided_view(comm, make):
    grid = np.zeros((402, 302))
    win = await comm.win_create(grid[1:-1, 1:-1].T)
    data = np.arange(120_000.0)
    await win.fence()
    win.put(data, 1 - comm.rank)
    await win.fence()
    win.accumulate(data[:500], 0, 399)
    await win.fence()
    data[399:899] += 2 * np.arange(500)
    assert np.array_equal(await win.get(0), data)
    await win.free()
    assert comm.rank or np.array_equal(grid[1:-1, 1:-1].T.ravel(), data)
    assert not grid[[0, -1]].any() and not grid[:, [0, -1]].any()


@rule(2)
async def test_windows_and_messages_never_cross(comm, make):
    first, second = await make(comm, 1), await make(comm, 1)
    anything = comm.irecv()
    for value, win in enumerate((first, second), 1):
        async with win.expose([1 - comm.rank]), win.access([1 - comm.rank]):
            win.put(value, 1 - comm.rank)
    assert (first.local[0], second.local[0]) == (1, 2) and anything.cancel()
    await second.free()
    await first.free()


@rule(2)
async def test_what_one_rank_gets_wrong_in_making_a_window_fails_every_rank(comm, make):
    with pytest.raises(mpi.CollectiveMismatchError, match="float64 on rank 0, but int64 on rank 1"):
        await make(comm, 1, np.int64 if comm.rank else float)
    with raises("ERR_TYPE", match="object"):
        await make(comm, 1, object if comm.rank else float)
    with raises("ERR_INFO_VALUE"):
        await make(comm, 1, float, {"accumulate_ordering": "raw" if comm.rank else "soon"})
    for memory in (None, [1, 2], b"read only"):
        with raises("ERR_BUFFER"):
            await comm.win_create(memory)
    await (await make(comm, 1)).free()


@rule(2)
async def test_a_freed_window_lets_go_of_its_memory(comm, make):
    win = await make(comm, 10)
    memory = weakref.ref(win.local)
    async with win.lock_all():
        await win.get(1 - comm.rank)
    await win.free()
    await comm.barrier()
    del win
    gc.collect(1)
    assert memory() is None


@pytest.mark.ranks(2)
async def test_shared_query_gives_a_peers_array_only_where_memory_is_shared(comm):
    win = await allocated(comm, (comm.rank + 1, 2))
    assert win.shared_query(comm.rank) is win.local
    hosts = comm._actor.node.placement.hosts
    if hosts[0] == hosts[1]:
        win.shared_query(1 - comm.rank)[:] = 7
        win.sync()
        await comm.barrier()
        win.sync()
        assert win.local.tolist() == [[7, 7]] * (comm.rank + 1)
    else:
        with raises("ERR_RMA_FLAVOR"):
            win.shared_query(1 - comm.rank)
    await win.free()
