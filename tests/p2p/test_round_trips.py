"""Generated values arrive as they left."""

import asyncio

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import actormpi as mpi
from actormpi.base.out_buffers import overlaps

from .sameness import assert_same

quick = settings(
    max_examples=100,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@st.composite
def views(draw):
    dtype = draw(npst.scalar_dtypes() | npst.nested_dtypes(max_leaves=3, max_itemsize=64))
    array = draw(npst.arrays(dtype, npst.array_shapes(min_dims=0, min_side=0, max_side=3)))
    if array.ndim and draw(st.booleans()):
        array = np.tile(array, draw(st.sampled_from([2, 700, 20_000 // max(array.size, 1)])))
    array = array[
        (*(slice(None, None, draw(st.sampled_from([1, 1, 2, -1]))) for _ in array.shape), ...)
    ]
    return array.transpose(draw(st.permutations(range(array.ndim))))


atoms = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
values = st.recursive(
    atoms | views() | st.complex_numbers() | st.binary().map(bytearray) | st.dates(),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.lists(inner, max_size=4).map(tuple)
        | st.dictionaries(st.text(max_size=3) | st.integers(), inner, max_size=4)
    ),
    max_leaves=8,
)


def through_a_rank(value, out=None):
    async def main(comm):
        return await comm.sendrecv(value, 0, out=out)

    return asyncio.run(mpi.run_inprocess(main, 1))[0]


@quick
@given(values)
def test_any_value_arrives_as_it_left(value):
    assert_same(through_a_rank(value), value)


@quick
@given(views(), st.sampled_from([1, 2, -1]), st.booleans())
def test_any_array_fills_an_out_of_any_stride(array, stride, flat):
    shape = (array.size,) if flat else array.shape
    out = np.zeros((*shape, 2), array.dtype)[..., 0]
    out = out[::stride] if stride < 0 and out.ndim else out.copy() if stride == 1 else out
    through_a_rank(array, out)
    assert_same(out.reshape(array.shape).copy(), array.copy())


@quick
@given(npst.basic_indices((4, 6)), npst.basic_indices((4, 6)))
def test_an_overlap_is_found_exactly_between_arrays_and_never_missed_in_containers(first, second):
    memory = np.zeros((4, 6))
    a, b = np.asarray(memory[first]), np.asarray(memory[second])
    assert overlaps(a, b) == np.shares_memory(a, b)
    assert overlaps({"a": [1, a]}, (np.zeros(3), b)) >= np.shares_memory(a, b)
