"""Groups and the arithmetic of grids, which need no other rank."""

import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import actormpi as mpi

WORLD = mpi.Group(range(8))
ranks = st.lists(st.integers(0, 7), unique=True)


@settings(derandomize=True, deadline=None)
@given(ranks, ranks)
def test_set_operations_keep_the_first_groups_order(a, b):
    first, second = WORLD.incl(a), WORLD.incl(b)
    assert list(first) == a and len(first) == len(a)
    assert first.union(second) == WORLD.incl(a + [rank for rank in b if rank not in a])
    assert first.intersection(second) == WORLD.incl([rank for rank in a if rank in b])
    assert first.difference(second) == WORLD.incl([rank for rank in a if rank not in b])
    assert first.excl(range(0, len(a), 2)) == first[1::2] == WORLD.incl(a[1::2])
    assert (first == second) == (a == b) == (len({first, second}) == 1)
    assert first.translate([*range(len(a)), mpi.PROC_NULL], second) == [
        *(b.index(rank) if rank in b else None for rank in a),
        mpi.PROC_NULL,
    ]


@pytest.mark.parametrize("bad", [[8], [-1], [1, 1], [0.5], "01", 3, None])
def test_a_group_refuses_ranks_that_it_lacks_or_that_repeat(bad):
    for method in (WORLD.incl, WORLD.excl):
        with pytest.raises(mpi.MPIError, match="ranks"):
            method(bad)


def test_dims_create_gives_the_most_even_grid():
    for n, ndims in itertools.product(range(1, 130), (1, 2, 3, 4)):
        divisors = [factor for factor in range(n, 0, -1) if n % factor == 0]
        grids = itertools.combinations_with_replacement(divisors, ndims)
        assert mpi.dims_create(n, ndims) == min(dims for dims in grids if math.prod(dims) == n)
    assert mpi.dims_create(2**31 - 1, 3) == (2**31 - 1, 1, 1)
    assert math.prod(mpi.dims_create(2095133040, 1000)) == 2095133040
    assert mpi.dims_create(24, [0, 4, 0]) == (3, 4, 2)
    assert mpi.dims_create(1, 0) == ()


@pytest.mark.parametrize(
    ("n", "ndims"), [(0, 2), (4, 0), (4, -1), (4.0, 2), (7, [2, 0]), (4, [2]), (10**30, 2)]
)
def test_dims_create_refuses_a_grid_that_cannot_be(n, ndims):
    with pytest.raises(mpi.MPIError):
        mpi.dims_create(n, ndims)
