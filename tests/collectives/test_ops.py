import datetime
import pickle
from collections import OrderedDict, namedtuple
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actormpi.base import ops
from actormpi.base.errors import CollectiveMismatchError, MPIError
from actormpi.base.ops import MAX, MAXLOC, MIN, MINLOC, SUM, Op, reduce_local

INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "q", ">i4"]
FLOATS = ["f2", "f4", "f8", "g", ">f8"]
DEFINED = {
    ops.SUM: (np.add, [*INTEGERS, *FLOATS, "c8", "c16"]),
    ops.PROD: (np.multiply, [*INTEGERS, *FLOATS, "c8", "c16"]),
    ops.MIN: (np.minimum, INTEGERS + FLOATS),
    ops.MAX: (np.maximum, INTEGERS + FLOATS),
    ops.LAND: (np.logical_and, [*INTEGERS, "?"]),
    ops.LOR: (np.logical_or, [*INTEGERS, "?"]),
    ops.LXOR: (np.logical_xor, [*INTEGERS, "?"]),
    ops.BAND: (np.bitwise_and, INTEGERS),
    ops.BOR: (np.bitwise_or, INTEGERS),
    ops.BXOR: (np.bitwise_xor, INTEGERS),
}


def error_class(call, *args, **kwargs):
    with pytest.raises(MPIError) as caught:
        call(*args, **kwargs)
    return caught.value.error_class


def subtract_into(a, b):
    np.subtract(a, b, out=b)


@pytest.mark.parametrize("op", DEFINED, ids=repr)
@settings(max_examples=15, deadline=None, derandomize=True)
@given(count=st.integers(0, 200), shift=st.integers(0, 1), target=st.integers(0, 2))
def test_a_kernel_agrees_with_numpy_at_any_alignment_and_aliasing(op, count, shift, target):
    ufunc, dtypes = DEFINED[op]
    random = np.random.default_rng(count)
    for dtype in map(np.dtype, dtypes):
        arrays = [np.empty(count * dtype.itemsize + shift, "u1")[shift:].view(dtype) for _ in "abc"]
        for array in arrays:
            array[...] = random.integers(0, 5, count).astype(dtype)
        expected = ufunc(arrays[0], arrays[1]).astype(dtype)
        a, b, out = (array.ctypes.data for array in (*arrays[:2], arrays[target]))
        op.kernel(dtype).apply(a, b, out, count)
        np.testing.assert_array_equal(arrays[target], expected, strict=True)


@pytest.mark.parametrize(
    "op",
    [
        np.subtract,
        lambda a, b: a - b,
        Op(lambda a, b: a - b, elementwise=True),
        Op(subtract_into, inplace=True),
        Op(subtract_into, inplace=True, elementwise=True),
    ],
)
@pytest.mark.parametrize("target", ["a", "b", "other", None])
def test_three_buffer_reduction_keeps_operand_order_and_spares_its_inputs(op, target):
    arrays = {"a": np.full(3, 10), "b": np.full(3, 3), "other": np.full(6, 99)[::2], None: None}
    result = reduce_local(arrays["a"], arrays["b"], op, out=arrays[target])
    assert result.tolist() == [7, 7, 7]
    assert target is None or result is arrays[target]
    assert target == "a" or arrays["a"].tolist() == [10] * 3
    assert target == "b" or arrays["b"].tolist() == [3] * 3


@pytest.mark.parametrize("op", [SUM, lambda a, b: a + b])
def test_partial_overlap_is_refused(op):
    memory = np.arange(10)
    assert error_class(reduce_local, memory[:4], memory[6:], op, out=memory[1:5]) == "ERR_BUFFER"
    assert memory.tolist() == list(range(10))


def test_a_result_never_shares_an_operand():
    a = np.zeros(2)
    assert not np.shares_memory(reduce_local(a, np.ones(2), lambda a, b: a), a)


@pytest.mark.parametrize(
    ("op", "value"),
    [
        (SUM, "text"),
        (SUM, None),
        (SUM, np.array([True])),
        (SUM, np.True_),
        (SUM, np.array(["a"])),
        (SUM, np.array([1], object)),
        (MAX, 1j),
        (MAX, np.array([1j])),
        (ops.BAND, 1.5),
        (ops.LAND, np.array([1.5])),
        (MAXLOC, np.array([1.5])),
        (MAXLOC, (1, 2, 3)),
        (ops.REPLACE, 1),
        (ops.NO_OP, 1),
        (3, 1),
        (np.sin, 1),
    ],
)
def test_an_undefined_combination_is_err_op(op, value):
    assert error_class(reduce_local, value, value, op) == "ERR_OP"


def test_operations_map_over_nests_and_keep_their_types():
    Point = namedtuple("Point", "x y")
    a = OrderedDict(w=np.ones(2, "f4"), rest=[Point(1, 2**70), Fraction(1, 3), np.int8(1)])
    b = {"rest": [Point(1.5, 1), Fraction(1, 3), np.int8(2)], "w": np.ones(2, "f4")}
    result = reduce_local(a, b, SUM)
    assert type(result) is OrderedDict
    assert result["w"].dtype == "f4"
    assert result["rest"] == [Point(2.5, 2**70 + 1), Fraction(2, 3), 3]
    assert [type(part) for part in result["rest"]] == [Point, Fraction, np.int8]


def test_out_mirrors_a_nest():
    a = {"w": np.ones(2), "n": 1}
    assert reduce_local(a, a, SUM, out=a)["n"] == 2
    assert a["w"].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (np.ones(2), np.ones(1)),
        (np.ones(2), np.ones(2, "f4")),
        (np.ones(2), 1.0),
        ({"a": 1}, {"b": 1}),
        ({0: 1}, [1]),
        ([1], [1, 2]),
        ([1], 1),
    ],
)
def test_operands_that_differ_are_never_broadcast(a, b):
    with pytest.raises(CollectiveMismatchError):
        reduce_local(a, b, SUM)


def test_locating_ties_take_the_smaller_index():
    assert reduce_local((5, 3), (5, 1), MAXLOC) == reduce_local((5, 1), (5, 3), MINLOC) == (5, 1)
    values, indices = reduce_local((np.array([1, 5, 9]), 3), (np.array([2, 5, 0]), 1), MAXLOC)
    assert (values.tolist(), indices.tolist()) == ([2, 5, 9], [1, 1, 3])
    pairs = np.array([[(1.0, 0), (2.0, 7)], [(0.5, 1), (2.0, 4)]], "f8,i4")
    assert reduce_local(*pairs, MINLOC).tolist() == [(0.5, 1), (2.0, 4)]


def test_logical_operations_give_zero_or_one_in_the_input_type():
    assert (reduce_local(2, 4, ops.LAND), reduce_local(2, 4, ops.LXOR)) == (1, 0)
    assert reduce_local(True, False, ops.LOR) is True
    assert reduce_local(b"\x03", b"\x06", ops.BAND) == b"\x02"


@pytest.mark.parametrize("wrap", [float, np.float32, lambda x: np.full(40, x)])
def test_nan_propagates_from_either_side(wrap):
    for a, b in [(wrap(np.nan), wrap(1.0)), (wrap(1.0), wrap(np.nan))]:
        assert np.isnan([reduce_local(a, b, MIN), reduce_local(a, b, MAX)]).all()
        assert np.isnan([reduce_local((a, 0), (b, 1), op)[0] for op in (MINLOC, MAXLOC)]).all()


def test_a_ufunc_is_elementwise_without_a_core_signature_and_commutes_if_predefined():
    flags = [(op.elementwise, op.commute) for op in map(Op, (np.add, np.hypot, np.matmul))]
    assert flags == [(True, True), (True, False), (False, False)]


def test_a_predefined_operation_survives_pickling():
    assert pickle.loads(pickle.dumps(SUM)) is SUM


def test_an_index_needs_no_order():
    for index in ({"rate": 0.1}, None, np.arange(3), [1, 2, 3]):
        for loss in (float, np.float64):
            value, found = reduce_local((loss(2), {}), (loss(1), index), MINLOC)
            assert value == 1 and repr(found) == repr(index)
            assert reduce_local((loss(1), index), (loss(1), index), MINLOC)[0] == 1


def test_times_have_a_minimum_and_a_maximum_and_durations_a_sum():
    days = np.array(["2020-01-02", "2020-03-04", "NaT"], "M8[D]")
    assert reduce_local(days, days[[1, 0, 0]], MIN).tolist() == [days[0], days[0], None]
    for early, late in (days[:2], days[:2].tolist(), days[:2].astype("M8[s]").tolist()):
        assert (reduce_local(late, early, MIN), reduce_local(early, late, MAX)) == (early, late)
        assert reduce_local(late - early, late - early, SUM) == 2 * (late - early)
        assert error_class(reduce_local, early, late, SUM) == "ERR_OP"
    assert reduce_local(datetime.time(9), datetime.time(8), MIN) == datetime.time(8)
