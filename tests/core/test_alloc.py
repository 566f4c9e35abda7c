import mmap
import os
import random

import numpy as np
import pytest

import actormpi as mpi
from actormpi.base.arena import FIRST_ARENA, SPARE_PAGES, Arena, arena_of


def resident(array):
    return os.fstat(arena_of(array.ctypes.data).fd).st_blocks * 512


@pytest.mark.parametrize("shape", [0, 5, (), (3, 0), (2, 3, 4)])
@pytest.mark.parametrize("dtype", ["u1", ">f8", "M8[s]", [("a", "i2"), ("b", "f4", 3)]])
def test_alloc_gives_what_zeros_gives(shape, dtype):
    array, expected = mpi.alloc(shape, dtype), np.zeros(shape, dtype)
    assert type(array) is np.ndarray and array.flags.writeable and array.flags.c_contiguous
    np.testing.assert_array_equal(array, expected, strict=True)


def test_pages_go_back_with_the_last_view_and_come_again_as_zeros():
    anchor = mpi.alloc(1, "u1")
    before = resident(anchor)
    array = mpi.alloc(8 << 20, "u1")
    array[:] = 1
    view = array[5:10]
    del array
    assert view.sum() == 5 and resident(anchor) == before + (8 << 20)
    del view
    assert resident(anchor) == before
    assert not mpi.alloc(8 << 20, "u1").any()


def test_small_arrays_come_again_as_zeros_and_few_pages_are_kept():
    anchor = mpi.alloc(1, "u1")
    before = resident(anchor)
    for _ in range(2):
        arrays = [mpi.alloc(100, "u1") for _ in range(1000)]
        assert not np.any(arrays)
        assert len({array.ctypes.data for array in arrays}) == 1000
        while arrays:
            arrays.pop()[:] = 1
    assert resident(anchor) <= before + SPARE_PAGES * mmap.PAGESIZE


def test_an_array_may_be_larger_than_an_arena():
    array = mpi.alloc(FIRST_ARENA + 1, "u1")
    array[-1] = 3
    assert (array[0], array[-1]) == (0, 3)


def test_blocks_never_overlap_and_freed_ones_merge():
    page, rng, live = os.sysconf("SC_PAGESIZE"), random.Random(0), {}
    arena = Arena(256 * page)
    for _ in range(3000):
        size = rng.randint(1, 20) * page
        if (offset := arena.take(size)) is not None:
            assert all(offset + size <= at or at + n <= offset for at, n in live.items())
            live[offset] = size
        while live and rng.random() < 0.5:
            offset = rng.choice(list(live))
            arena.give_back(offset, live.pop(offset))
    for block in live.items():
        arena.give_back(*block)
    assert arena.take(256 * page) == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_shares_the_array_and_does_not_free_it():
    array = mpi.alloc(2, "i8")
    if (pid := os.fork()) == 0:
        array[0] = 7
        mpi.alloc(2, "i8")[:] = 9
        del array
        os._exit(0)
    os.waitpid(pid, 0)
    assert array.tolist() == [7, 0] and not mpi.alloc(2, "i8").any()


@pytest.mark.parametrize(
    ("shape", "dtype", "error", "words"),
    [
        (-1, "u1", ValueError, "shape -1"),
        (1.5, "u1", TypeError, "1.5"),
        (3, "nonsense", TypeError, "nonsense"),
        (3, object, TypeError, "Python objects"),
        (1 << 55, "u1", MemoryError, "more than this machine"),
    ],
)
def test_a_bad_request_names_its_cause(shape, dtype, error, words):
    with pytest.raises(error, match=words):
        mpi.alloc(shape, dtype)
