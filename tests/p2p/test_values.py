"""A value arrives as it left, as the receiver's own writable copy."""

import array
import collections
import dataclasses
import enum
import mmap
import threading

import msgpack
import numpy as np
import pytest

import actormpi as mpi

from .sameness import assert_same
from .support import pattern, raises, rule

RECORD = np.dtype([("id", "<i2"), ("at", [("x", ">f8"), ("when", "M8[s]")]), ("v", "f4", (2, 3))])
DTYPES = [
    *map(np.dtype, [*"?bBhHiIlLqQefdgFDG", ">i4", ">f8", ">c16", ">f2", "S5", "U3", ">U3", "V7"]),
    *map(np.dtype, ["M8[ns]", "M8[3D]", "m8[ms]", ">m8[s]"]),
    RECORD,
    np.dtype([("a", "u1"), ("b", "f8")], align=True),
    np.dtype({"names": ["b", "a"], "formats": ["i4", "u1"], "offsets": [8, 0], "itemsize": 19}),
    np.dtype([(("a title", "a"), "i4")]),
    np.dtype("f8", metadata={"unit": "m"}),
]
Point = collections.namedtuple("Point", "x y")


class Colour(enum.IntEnum):
    RED = 1


class Tagged(np.ndarray):
    pass


@dataclasses.dataclass
class Box:
    content: object


class Tensor:
    """Offers its memory by DLPack alone."""

    def __init__(self, data):
        self.data = data

    def __dlpack__(self, **options):
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.data.__dlpack_device__()


class Unbuildable:
    def __init__(self, ballast):
        self.ballast = ballast

    def __reduce__(self):
        return int, ("no number",), self.ballast


def filled(dtype, shape):
    raw = pattern(int(np.prod(shape)) * dtype.itemsize)
    if dtype.kind in "bU":
        return (raw[:: dtype.itemsize] % 2).astype(dtype).reshape(shape)
    return raw.view(dtype).reshape(shape)


def layouts(cube):
    """Yield every kind of view of a 3-D array."""
    yield from (cube, cube.ravel(), cube.T, cube[0, 0, 0, ...], cube[:0], cube[:, :0], cube[:1])
    yield from (cube[::2, 1:, ::-1], cube.transpose(1, 0, 2), cube.ravel()[::-3], cube[..., 0])
    yield np.broadcast_to(cube[0, 0], (3, cube.shape[2]))
    yield np.frombuffer(b"\0" + cube.tobytes(), cube.dtype, offset=1)  # Unaligned, read-only.


async def swap(comm, value, out=None):
    return await comm.sendrecv(value, 1 - comm.rank, source=1 - comm.rank, out=out)


@rule(2)
async def test_every_dtype_and_layout_arrives_as_it_left(comm):
    for dtype in DTYPES:
        for view in layouts(filled(dtype, (3, 4, 5))):
            assert_same(await swap(comm, view), view)
            assert_same(await swap(comm, [view]), [view])


@rule(2)
async def test_large_arrays_of_every_layout_arrive_as_they_left(comm):
    for dtype in (np.dtype("f8"), np.dtype("S5"), RECORD):
        for view in layouts(filled(dtype, (21, 53, 67))):
            assert_same(await swap(comm, view), view)
            assert_same(await swap(comm, {"view": view}), {"view": view})


@rule(2)
async def test_any_layout_is_received_into_any_layout(comm):
    for dtype, shape in [(RECORD, (2, 3, 4)), (np.dtype("i4"), (21, 53, 67))]:
        for view in layouts(filled(dtype, shape)):
            outs = [np.zeros(view.shape, dtype, order) for order in "CF"]
            outs.append(np.zeros((*view.shape, 2), dtype)[..., 1])
            outs += [np.zeros(view.size + 3, dtype), np.zeros(2 * view.size + 2, dtype)[::-2]]
            for out in outs:
                got = await swap(comm, view, out)
                assert got.tobytes() == view.tobytes() == out.ravel()[: view.size].tobytes()
                assert got is out or got.shape == (view.size,)


@rule(2)
async def test_python_values_keep_their_types(comm):
    values = [None, True, 0, -(2**63), 2**64 - 1, 2**64, -(10**40), -0.0, float("nan"), 1j, ...]
    values += ["", "é\0😀", "\udc80", "x" * 100_000, b"", b"x", bytes(300_000), bytearray(b"ab")]
    values += [(), (1, (2,)), [], {}, {1: 2, None: 3, (1,): 4}, {"b": 1, "a": 2}, {"\udc80": 1}]
    values += [{1}, frozenset("a"), range(3), Colour.RED, Point(1, 2), Box(b"x"), bytearray(99_999)]
    values += [collections.OrderedDict(a=1), collections.deque([1]), msgpack.ExtType(1, b"x")]
    values += [np.dtype(char).type(1) for char in "?bBhHiIlLefdgFDG"]
    values += [np.str_("a"), np.bytes_(b"a"), np.datetime64("2020-01-02"), np.dtype("f4"), Box]
    for value in values:
        for wrapped in (value, [value], {"key": [value]}):
            assert_same(await swap(comm, wrapped), wrapped)


@rule(2)
async def test_long_lists_of_numbers_keep_every_entry(comm):
    integers, floats = [-(2**63), *range(40), 2**63 - 1], [-0.0, float("inf"), *[0.1] * 40]
    odd = [True, 1, 1.0, 2**63, -(2**63) - 1, Colour.RED, np.float64(1), None, [1]]
    lists = [integers, floats, list(range(100_000))]
    for base in (integers, floats):
        lists += [[*base[:at], entry, *base[at:]] for entry in odd for at in (0, 9, len(base))]
    for value in lists:
        assert repr(await swap(comm, value)) == repr(value)


@rule(2)
async def test_unusual_arrays_keep_their_types(comm):
    big = np.arange(20_000.0)
    big.flags.writeable = False
    for value in [
        np.array([1, "a", None, [big]], object),
        np.array([(1, "a")], [("n", "i4"), ("o", "O")]),
        np.array(["a", "long " * 20], np.dtypes.StringDType()),
        np.ma.masked_greater(big, 5),
        big.view(Tagged),
        np.zeros(4, RECORD).view(np.recarray),
        np.zeros((3, 2), np.dtype([])),
        np.ones((1,) * 64),
        np.zeros(2, [(f"field {number}", "i2") for number in range(2000)]),
        [np.full(1100, number) for number in range(2100)],
    ]:
        assert_same(await swap(comm, value), value)


@rule(2)
async def test_shared_and_circular_references_survive(comm):
    for shared in ([1], {}, np.zeros(2), np.zeros(50_000)):
        first, second = await swap(comm, [shared, shared])
        assert first is second
    circle = [1]
    circle.append(circle)
    got = await swap(comm, circle)
    assert got[1] is got


@rule(2)
async def test_the_receiver_owns_its_copy(comm):
    for length in (1, 500_000):
        data = np.zeros(length, [("a", "i4"), ("b", "i4")])
        for value, leaf in [(data, lambda got: got), (Box(data), lambda got: got.content)]:
            for _ in range(2):
                got = leaf(await comm.sendrecv(value, comm.rank, source=comm.rank))
                assert got.dtype.names == ("a", "b") and not got["a"].any()
                got["a"] = 1
                got.dtype.names = ("renamed", "too")
    assert data.dtype.names == ("a", "b") and not data["a"].any()


@rule(2)
async def test_data_other_than_arrays_is_captured_at_the_call(comm):
    for length in (2, 400_000):
        values = [[0] * length, bytearray(length), Box(bytearray(length))]
        sends = [comm.issend(value, 1 - comm.rank) for value in values]
        values[0][0] = values[1][0] = values[2].content[0] = 1
        got = [await comm.recv() for _ in values]
        assert got == [[0] * length, bytearray(length), Box(bytearray(length))]
        await mpi.waitall(sends)


@rule(2)
async def test_buffers_and_tensors_serve_as_out(comm):
    for length in (4, 300_000):
        raw, numbers = pattern(length), np.arange(float(length))
        for out in (bytearray(length), memoryview(bytearray(length)), mmap.mmap(-1, length)):
            for data in (raw, raw[::-1].tobytes(), bytearray(length)):
                await swap(comm, data, out)
                assert bytes(out[:]) == bytes(data)
        out = array.array("d", bytes(8 * length))
        await swap(comm, numbers, out)
        assert out.tobytes() == numbers.tobytes()
        for data in (numbers, Tensor(numbers)):
            out = Tensor(np.zeros(2 * length)[::2])
            await swap(comm, data, out)
            assert np.array_equal(out.data, numbers)


@rule(2)
async def test_a_container_of_arrays_serves_as_out(comm):
    value = {"w": np.arange(30_000.0), "rest": (np.ones((2, 2), int), [np.float32(3)])}
    out = {"rest": (np.zeros((2, 2), int), [np.zeros((), "f4")]), "w": np.zeros(30_000)}
    got = await swap(comm, value, out)
    assert got["w"] is out["w"] and np.array_equal(out["w"], value["w"])
    assert out["rest"][0].all() and out["rest"][1][0] == 3


@rule(2)
async def test_nothing_is_reinterpreted_to_fit_out(comm):
    numbers = np.arange(6.0)
    for value, out, error_class in [
        (numbers, np.zeros(6, np.int64), "ERR_TYPE"),
        (numbers, np.zeros(6, ">f8"), "ERR_TYPE"),
        (numbers, bytearray(48), "ERR_TYPE"),
        (numbers, np.zeros(6, object), "ERR_TYPE"),
        (numbers, {"a": np.zeros(6)}, "ERR_TYPE"),
        (numbers.astype("M8[s]"), np.zeros(6, "M8[ms]"), "ERR_TYPE"),
        (numbers.tobytes(), np.zeros(6), "ERR_TYPE"),
        ("text", np.zeros(6), "ERR_TYPE"),
        ({"a": numbers}, {"b": np.zeros(6)}, "ERR_TYPE"),
        (numbers.reshape(2, 3), np.zeros((3, 2)), "ERR_TRUNCATE"),
        ([numbers], [np.zeros(5)], "ERR_TRUNCATE"),
    ]:
        with raises(error_class, match="out"):
            await swap(comm, value, out)
    assert await swap(comm, "next") == "next"


@rule(2)
async def test_a_value_that_cannot_be_pickled_is_refused_at_the_call(comm):
    deep = []
    for _ in range(100_000):
        deep = [deep]
    for value in (threading.Lock(), [np.zeros(9999), (x for x in "")], deep):
        for send in (comm.send, comm.isend, comm.issend, comm.sendrecv):
            with raises("ERR_TYPE", TypeError, match="cannot be pickled"):
                send(value, 1 - comm.rank)
    assert_same(await swap(comm, (np.ones(9999),)), (np.ones(9999),))


@rule(2)
async def test_a_value_that_cannot_be_unpickled_fails_that_one_receive(comm):
    for ballast in (None, np.zeros(400_000)):
        sends = [comm.issend(value, 1 - comm.rank) for value in (Unbuildable(ballast),) * 2 + (5,)]
        for out in (None, np.zeros(3)):
            with pytest.raises(mpi.MPIError, match=f"from rank {1 - comm.rank}.*no number"):
                await comm.recv(out=out)
        assert await comm.recv() == 5
        await mpi.waitall(sends)
