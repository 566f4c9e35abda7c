"""A window touches only what a dtype names, and drops no mask or unit in silence."""

import numpy as np
import pytest

from actormpi import MAXLOC, REPLACE

from .support import raises, rule

POINT = np.dtype([("x", "f8"), ("id", "i8"), ("y", "f8")])


def points(count, value, identity):
    array = np.zeros(count, POINT)
    array["x"], array["y"], array["id"] = value, -value, identity
    return array


@pytest.mark.ranks(2)
@pytest.mark.parametrize("count", [3, 200_000])
async def test_bytes_that_a_dtype_does_not_name_are_never_written(comm, count):
    memory, source, out = points(count, 1, 11), points(count, 2, 22), points(count, 0, 33)
    other, data, into = 1 - comm.rank, source[["x", "y"]], out[["x", "y"]]
    win = await comm.win_create(memory[["x", "y"]])
    await win.fence()
    win.put((7, 7), other)
    win.put(data, other)
    await win.fence()
    assert np.array_equal(memory, points(count, 2, 11))
    await win.fence()
    await win.get(other, out=into)
    assert np.array_equal(out, points(count, 2, 33))
    win.accumulate(points(count, 3, 44)[["x", "y"]], other, op=MAXLOC)
    win.get_accumulate(points(count, 4, 55)[["x", "y"]], other, op=REPLACE, out=into)
    await win.free()
    assert np.array_equal(out, points(count, 3, 33))
    assert np.array_equal(memory, points(count, 4, 11))

    win = await comm.win_allocate(count, data.dtype)
    async with win.lock(other):
        win.put(data, other)
        await win.get(other, out=into)
    await win.free()
    assert np.array_equal(out, points(count, 2, 33))


@rule(2)
async def test_an_array_with_rules_of_its_own_is_refused(comm, make):
    masked = np.ma.array([1, 2], mask=[False, True])
    win = await make(comm, 2)
    async with win.lock_all():
        for data in (masked, [masked], masked[1]):
            for call in (win.put, win.accumulate, win.get_accumulate):
                with raises("ERR_TYPE", match="mask"):
                    call(data, 0)
        with raises("ERR_TYPE", match="mask"):
            win.get(0, out=masked)
        with raises("ERR_TYPE", match="mask"):
            win.fetch_and_op(np.ones(2, np.int64), 0, out=masked)
    with raises("ERR_TYPE", match="mask"):
        await comm.win_create(masked)
    await win.free()
    assert not win.local.any() and masked.tolist() == [1, None]


@pytest.mark.ranks(1)
async def test_a_memmap_is_just_an_array(comm, tmp_path):
    memory, data = (np.memmap(tmp_path / name, ">f8", "w+", shape=2) for name in "ab")
    win = await comm.win_create(memory)
    data[:] = 3
    async with win.lock(0):
        win.accumulate(data, 0)
        win.accumulate(data, 0)
        win.get(0, out=data)
    await win.free()
    assert memory.tolist() == data.tolist() == [6, 6]


@pytest.mark.ranks(2, transport="inprocess")
async def test_tensors_serve_as_window_data_and_out(comm):
    torch = pytest.importorskip("torch")
    memory, out, other = torch.zeros(2), torch.empty(2), 1 - comm.rank
    win = await comm.win_create(memory)
    async with win.lock(other):
        win.put(torch.ones(2), other)
        assert (await win.get_accumulate(torch.ones(2), other)).equal(torch.ones(2))
        assert await win.get(other, out=out) is out
    await win.free()
    assert memory.tolist() == out.tolist() == [2, 2]


@pytest.mark.ranks(1, transport="inprocess")
async def test_fields_of_an_array_cannot_be_a_send_buffer(comm):
    with raises("ERR_BUFFER", match="not contiguous"):
        comm.attach_buffer(points(100, 0, 1)[["x", "y"]])
