"""Every call takes the same view of what an array is, on every transport."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import actormpi as mpi
from actormpi.base import array_types
from actormpi.base.pickling import dump

from .sameness import assert_same
from .support import raises

POINT = np.dtype([("x", "f8"), ("id", "i8"), ("y", "f8")])
LENGTHS = (3, 2000, 200_000)  # In one frame, as an eager stream, and by rendezvous.


async def swap(comm, value, out=None):
    return await comm.sendrecv(value, 1 - comm.rank, source=1 - comm.rank, out=out)


def ways_to_receive(comm):
    """Return functions that put `value`, the same on two ranks, into `out` and return that."""

    async def unexpected(value, out):
        send = comm.isend(value, 1 - comm.rank)
        got = await (await comm.mprobe()).recv(out)
        await send
        return got

    async def nested(value, out):
        return (await swap(comm, {"a": [value]}, {"a": [out]}))["a"][0]

    async def gather(value, out):
        results = [await comm.gather(value, root, out=[out, out.copy()]) for root in range(2)]
        return results[comm.rank][0]

    async def allgather(value, out):
        return (await comm.allgather(value, out=[out, out.copy()]))[0]

    async def alltoall(value, out):
        return (await comm.alltoall([value, value], out=[out.copy(), out]))[1]

    return [
        lambda value, out: swap(comm, value, out),
        lambda value, out: comm.bcast(value if comm.rank == 0 else None, out=out),
        lambda value, out: comm.scatter([value, value], out=out),
        lambda value, out: comm.allreduce(value, lambda a, b: b, out=out),
        *(unexpected, nested, gather, allgather, alltoall),
    ]


def points(length, fill, make=np.empty):
    array = make(length, POINT)
    array["x"], array["id"], array["y"] = np.arange(length) * fill, fill, fill
    return array


@pytest.mark.ranks(2)
async def test_bytes_that_a_dtype_does_not_name_are_never_written(comm):
    last = mpi.Op(lambda a, b: b, elementwise=True)
    ways = ways_to_receive(comm)
    ways.append(lambda value, out: comm.allreduce(value, last, out=out))
    ways.append(lambda value, out: comm.allreduce([value], last, out=[out]))
    for length in LENGTHS:
        for make in (np.empty, mpi.alloc):
            data = points(length, 1, make)[["x", "y"]]
            for receive in ways:
                room = points(length, -1, make)
                await receive(data, room[["x", "y"]])
                assert (room[["x", "y"]] == data).all() and (room["id"] == -1).all()


@pytest.mark.ranks(2)
async def test_a_window_writes_only_the_fields_that_its_dtype_names(comm):
    for length in LENGTHS:
        memory, room = points(length, -1), points(length, -2)
        data = points(length, 1)[["x", "y"]]
        win = await comm.win_create(memory[["x", "y"]])
        await win.fence()
        win.put(data, 1 - comm.rank)
        await win.fence()
        await win.get(1 - comm.rank, out=room[["x", "y"]])
        await win.fence()
        await win.free()
        assert (memory[["x", "y"]] == data).all() and (memory["id"] == -1).all()
        assert (room[["x", "y"]] == data).all() and (room["id"] == -2).all()


@pytest.mark.ranks(2)
async def test_a_masked_out_takes_the_mask(comm):
    for length in (3, 200_000):
        data = np.ma.masked_equal(np.arange(float(length)), 1)
        for receive in ways_to_receive(comm):
            out = np.ma.zeros(length)
            assert await receive(data, out) is out
            assert_array_equal(out.filled(-1), data.filled(-1))
            await receive(np.ones(length), out)
            assert out.count() == out.sum() == length
            with raises("ERR_TYPE", match="MaskedArray"):
                await swap(comm, data, np.zeros(length))
    for out in (np.ma.zeros(6), np.ma.zeros((2, 3))):
        await comm.allgather(np.ma.masked_equal([0.0, 1.0, 2.0], comm.rank), out=out)
        assert out.ravel().tolist() == [None, 1, 2, 0, None, 2]


@pytest.mark.ranks(3)
async def test_reductions_keep_masks(comm):
    def mine():
        return np.ma.masked_equal(np.arange(5), comm.rank)

    expected = [None, None, None, 9, 12]
    data, tree = mine(), {"a": mine(), "b": np.ones(9999)}
    assert await comm.allreduce(data, out=data) is data and data.tolist() == expected
    assert (await comm.allreduce(tree, out=tree))["a"] is tree["a"]
    assert tree["a"].tolist() == expected and tree["b"][0] == 3
    assert (await comm.reduce_scatter([mine()] * 3, out=np.ma.zeros(5, int))).tolist() == expected
    assert (await comm.scan(mine(), mpi.MAX)).count() == 4 - comm.rank
    assert (await comm.allreduce(mine(), mpi.LOR)).tolist() == [None, None, None, 1, 1]
    assert (await comm.allreduce(np.ma.array(1.0, mask=comm.rank == 0))).mask
    values, ranks = await comm.allreduce((mine() - comm.rank, comm.rank), mpi.MINLOC)
    assert (values.tolist(), ranks.tolist()) == ([-2, -1, 1, 1, 2], [2, 2, 1, 2, 2])
    with raises("ERR_TYPE", match="MaskedArray"):
        await comm.allreduce(mine(), out=np.zeros(5, int))


def in_units(library):
    if library == "unyt":
        return pytest.importorskip("unyt").unyt_array
    return pytest.importorskip("astropy.units").Quantity


@pytest.mark.parametrize("library", ["astropy", "unyt"])
@pytest.mark.ranks(2, transport="inprocess")
async def test_units_are_converted_or_refused(comm, library):
    quantity = in_units(library)
    for receive in ways_to_receive(comm):
        out = quantity(np.zeros(3), "m")
        assert await receive(quantity(np.ones(3), "km"), out) is out
        assert out.value.tolist() == [1000] * 3
    for out in (np.zeros(3), quantity(np.zeros(3), "s"), np.ma.zeros(3)):
        with raises("ERR_TYPE", match="out"):
            await swap(comm, quantity(np.ones(3), "km"), out)
    for shape in ((), (3,)):
        data = quantity(np.ones(shape), ["m", "km"][comm.rank])
        assert ((await comm.allreduce(data)).to("m").value == 1001).all()
        await comm.allreduce(data, out=data)
        assert np.allclose(data.value, [1001, 1.001][comm.rank])
    metres, kilometres = (quantity(np.ones(3), unit) for unit in ("m", "km"))
    assert mpi.reduce_local(metres, kilometres, mpi.MAX, out=metres).value.tolist() == [1000] * 3


@pytest.mark.parametrize("library", ["astropy", "unyt"])
@pytest.mark.ranks(1, transport="inprocess")
async def test_a_window_refuses_units_and_masks(comm, library):
    win = await comm.win_allocate(3, float)
    await win.fence()
    for array in (in_units(library)(np.ones(3), "km"), np.ma.masked_equal([1.0, 2, 3], 2)):
        for call in (win.put, win.accumulate, lambda out, rank: win.get(rank, out=out)):
            with raises("ERR_TYPE", match="mask or units"):
                call(array, 0)
        with raises("ERR_TYPE", match="mask or units"):
            await comm.win_create(array)
    assert not win.local.any()
    await win.free()


@pytest.mark.ranks(2)
async def test_a_memmap_is_just_an_array(comm, tmp_path):
    for length in (3, 200_000):
        plain = np.arange(length).astype(">f8")
        mapped = np.memmap(tmp_path / f"{comm.rank}-{length}", ">f8", "w+", shape=length)
        mapped[:] = plain
        assert_same(await swap(comm, mapped), plain)
        assert_same(await swap(comm, [mapped]), [plain])
        mine = mapped if comm.rank else plain
        assert_same(await comm.allreduce(mine), (2 * plain).astype(">f8"))
        assert_array_equal((await comm.allreduce({"a": mine}))["a"], 2 * plain)
        assert await swap(comm, plain[::-1], mapped) is mapped and mapped[0] == length - 1
        assert await comm.allreduce(mapped, out=mapped) is mapped and mapped[0] == 2 * length - 2


@pytest.mark.ranks(2, transport="inprocess")
async def test_subclasses_keep_their_byte_order_and_a_number_its_fields(comm):
    halves = np.dtype((np.int32, [("low", "i2"), ("high", "i2")]))
    for value in (np.ma.masked_equal(np.arange(3, dtype=">f8"), 1), np.ones(3, ">i4,O")):
        assert_same(await swap(comm, value), value)
    data = np.arange(3, dtype=np.int32).view(halves)
    for got in (await swap(comm, data), (await swap(comm, [data]))[0], await comm.allreduce(data)):
        assert got.dtype.names == ("low", "high")


@pytest.mark.ranks(2, transport="inprocess")
async def test_the_long_double_of_another_processor_is_refused(comm, monkeypatch):
    array = np.ones(3, np.longdouble)
    values = [array, [array], array[0], np.zeros(7, "i1,G"), np.ma.array(array)]
    if comm.rank == 0:
        with monkeypatch.context() as patch:
            patch.setattr(array_types, "LONG_DOUBLE_BITS", 200)
            sends = [comm.isend(value, 1) for value in values]
        await mpi.waitall(sends)
    else:
        await comm.probe(0)
        for _ in values:
            with pytest.raises(mpi.MPIError, match="mantissa of 200 bits"):
                await comm.recv(0)
    assert_same(pickle.loads(dump(values)[0])[:3], values[:3])


class Producer:
    """Offers its memory by DLPack alone."""

    def __init__(self, data):
        self.data = data

    def __dlpack__(self, **options):
        return self.data.__dlpack__(**options)


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.data.__dlpack__()


@pytest.mark.ranks(2)
async def test_old_and_new_dlpack_producers_serve_as_out(comm):
    for producer in (Producer, OldProducer):
        for length in (3, 200_000):
            data, memory = np.arange(float(length)), np.zeros(2 * length)[::2]
            await swap(comm, data, producer(memory))
            assert_array_equal(memory, data)
            await comm.allreduce(data, out=producer(memory))
            assert_array_equal(memory, 2 * data)
        memory.flags.writeable = False
        with raises("ERR_BUFFER", match="read-?only"):
            comm.irecv(out=producer(memory))


@pytest.mark.ranks(2, transport="inprocess")
async def test_bytes_arrive_whatever_their_places_in_a_page(comm):
    memory = np.random.default_rng(0).integers(256, size=1 << 18, dtype=np.uint8)
    for nbytes in (2048, 2049, 4096, 10_001):
        for shift in (0, 1, 16, 31, 32):
            sent, out = memory[:nbytes], memory[(1 << 17) + shift :][:nbytes]
            out[:] = 0
            await comm.scatter([sent, sent], 0, out=out)
            assert np.array_equal(out, sent)
