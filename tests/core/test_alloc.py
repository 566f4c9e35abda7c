import gc
import mmap
import os
import random
import socket
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import actormpi as mpi
from actormpi.base import arena
from actormpi.base.arena import ARENA_MIN_BYTES, MAX_SPARE_PAGES, own_file
from actormpi.base.free_list import FreeList

MIB = 1 << 20
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def resident():
    """Return the bytes that arenas hold, without their headers."""
    gc.collect()  # Earlier tests may have left arrays in cycles.
    mpi.alloc(2 * mmap.PAGESIZE, "u1")  # Any call notices the children that have ended.
    return os.fstat(own_file().fd).st_blocks * 512 - len(arena._heap.arenas) * mmap.PAGESIZE


@contextmanager
def child(check, generations=1):
    """Fork a process that outlives the block, and must then find `check()` true."""
    ours, theirs = socket.socketpair()
    if (pid := os.fork()) == 0:
        try:
            for _ in range(generations - 1):
                if os.fork():
                    os._exit(0)
            os.closerange(3, theirs.fileno())  # As a daemon does.
            os.closerange(theirs.fileno() + 1, 4096)
            theirs.recv(1)
            theirs.send(b"%d" % check())
        finally:
            os._exit(0)
    theirs.close()
    if generations > 1:
        os.waitpid(pid, 0)
    with ours:
        yield
        ours.send(b"!")
        assert ours.recv(1) == b"1"
        assert ours.recv(1) == b""  # It has exited, and so holds nothing when the next test starts.
    if generations == 1:
        os.waitpid(pid, 0)


@pytest.mark.parametrize("shape", [0, 5, (), (3, 0), (2, 3, 4)])
@pytest.mark.parametrize("dtype", ["u1", ">f8", "M8[s]", [("a", "i2"), ("b", "f4", 3)]])
def test_alloc_gives_what_zeros_gives(shape, dtype):
    array, expected = mpi.alloc(shape, dtype), np.zeros(shape, dtype)
    assert type(array) is np.ndarray and array.flags.writeable and array.flags.c_contiguous
    np.testing.assert_array_equal(array, expected, strict=True)


def test_pages_go_back_with_the_last_view_and_come_again_as_zeros():
    before = resident()
    array = mpi.alloc(8 << 20, "u1")
    array[:] = 1
    view = array[5:10]
    del array
    assert view.sum() == 5 and resident() == before + (8 << 20)
    del view
    assert resident() == before
    assert not mpi.alloc(8 << 20, "u1").any()


def test_small_arrays_come_again_as_zeros_and_few_pages_are_kept():
    before = resident()
    for _ in range(2):
        arrays = [mpi.alloc(100, "u1") for _ in range(1000)]
        assert not np.any(arrays)
        assert len({array.ctypes.data for array in arrays}) == 1000
        while arrays:
            arrays.pop()[:] = 1
    assert resident() <= before + MAX_SPARE_PAGES * mmap.PAGESIZE


def test_an_array_may_be_larger_than_an_arena():
    array = mpi.alloc(300 * ARENA_MIN_BYTES + 1, "u1")
    array[-1] = 3
    assert (array[0], array[-1]) == (0, 3)


def test_blocks_never_overlap_and_freed_ones_merge():
    rng, live, free = random.Random(0), {}, FreeList(256)
    for _ in range(3000):
        if (size := rng.randint(1, 20)) <= free.largest():
            start = free.take(size)
            assert all(start + size <= at or at + n <= start for at, n in live.items())
            live[start] = size
        while live and rng.random() < 0.5:
            start = rng.choice(list(live))
            free.give_back(start, live.pop(start))
    for block in live.items():
        free.give_back(*block)
    assert free.largest() == 256 and free.take(256) == 0 and free.largest() == 0


def test_the_smallest_range_that_fits_is_taken():
    free = FreeList(0)
    for start, size in [(0, 5), (10, 2), (20, 3), (30, 9)]:
        free.give_back(start, size)
    assert [free.take(3), free.take(3), free.take(2), free.take(2)] == [20, 0, 3, 10]


@pytest.mark.parametrize("generations", [1, 2])
@pytest.mark.parametrize("nbytes", [8, MIB])
def test_a_child_keeps_an_array_that_its_parent_drops(nbytes, generations):
    arrays = [mpi.alloc(nbytes, "u1")]
    arrays[0][:] = 7
    with child(lambda: (arrays[0] == 7).all(), generations):
        arrays.clear()
        for _ in range(3):
            mpi.alloc(nbytes, "u1")[:] = 9


def test_pages_go_back_once_the_children_that_inherited_them_have_ended():
    before = resident()
    with child(lambda: True):  # Forked before the array was made, so it holds nothing.
        arrays = [mpi.alloc(MIB, "u1")]
        arrays[0][:] = 7
        with child(lambda: (arrays[0] == 7).all()):
            with child(lambda: (arrays[0] == 7).all()):
                arrays.clear()
            assert resident() == before + MIB
        assert resident() == before


def test_a_forked_child_shares_the_array_and_does_not_free_it():
    array = mpi.alloc(2, "i8")
    if (pid := os.fork()) == 0:
        array[0] = 7
        mpi.alloc(2, "i8")[:] = 9
        del array
        os._exit(0)
    os.waitpid(pid, 0)
    assert array.tolist() == [7, 0] and not mpi.alloc(2, "i8").any()


def test_an_array_that_outlives_the_librarys_modules_goes_quietly():
    code = "import os, actormpi.base.arena as a; os.kept = a, a.alloc(5)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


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
