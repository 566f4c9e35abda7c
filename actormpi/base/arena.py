"""Arrays in memory that the other processes of this host can map.

Blocks are carved from a few sparse memfds, so a peer maps each arena once and not each
array. A freed block's pages go back to the kernel at once, and read as zero again. Only a
few blocks of one page are kept and wiped instead, which costs a tenth as much.
"""

import math
import mmap
import os
import sys
import threading
from bisect import bisect
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from actormpi.base.descriptors import sealed_memory
from actormpi.base.errors import ArgumentError, ArgumentTypeError

SPARE_PAGES = 64
_NOTHING = np.dtype([])  # An array of these has a shape and no bytes.
_MEMORY = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
FIRST_ARENA = 256 << 20  # Address space, not memory. Each later arena is twice the last.


class Arena:
    def __init__(self, nbytes: int) -> None:
        self.fd = sealed_memory(nbytes)
        self.memory = mmap.mmap(self.fd, nbytes)
        self.address: int = np.frombuffer(self.memory, np.uint8).ctypes.data
        self.nbytes = nbytes
        self.pid = os.getpid()
        self.spare: list[int] = []  # Free blocks of one page, which have not been given back.
        self._gaps = [(0, nbytes)]  # Sorted, and never adjacent.
        # A finalizer may run in the middle of `take`, so it only leaves a note here.
        self._freed: deque[tuple[int, int]] = deque()

    def take(self, nbytes: int) -> int | None:
        """Return the offset of a block, or None if no gap is wide enough."""
        gaps = self._gaps
        while self._freed:
            start, stop = self._freed.pop()
            low = high = bisect(gaps, (start, stop))
            if low and gaps[low - 1][1] == start:
                low, start = low - 1, gaps[low - 1][0]
            if high < len(gaps) and gaps[high][0] == stop:
                high, stop = high + 1, gaps[high][1]
            gaps[low:high] = [(start, stop)]
        for index in reversed(range(len(gaps))):
            start, stop = gaps[index]
            if stop - start >= nbytes:
                gaps[index : index + 1] = [(start + nbytes, stop)] if stop - start > nbytes else []
                return start
        return None

    def give_back(self, offset: int, nbytes: int) -> None:
        # A forked child does not own the pages. At exit, peers may still be reading them.
        if self.pid == os.getpid() and not sys.is_finalizing():
            self.memory.madvise(mmap.MADV_REMOVE, offset, nbytes)
            self._freed.append((offset, offset + nbytes))


class _Block:
    """The base of an allocated array and of all its views."""

    def __init__(self, arena: Arena, offset: int, nbytes: int) -> None:
        self._place = arena, offset, nbytes
        self.__array_interface__ = {
            "data": (arena.address + offset, False),
            "shape": (nbytes,),
            "typestr": "|u1",
            "version": 3,
        }

    def __del__(self) -> None:
        arena, offset, nbytes = self._place
        if nbytes == mmap.PAGESIZE and len(arena.spare) < SPARE_PAGES:
            arena.spare.append(offset)
        else:
            arena.give_back(offset, nbytes)


arenas: list[Arena] = []
_lock = threading.Lock()
os.register_at_fork(after_in_child=arenas.clear)


def arena_of(address: int) -> Arena | None:
    for arena in arenas:
        if arena.address <= address < arena.address + arena.nbytes:
            return arena
    return None


def alloc(shape: int | Sequence[int], dtype: DTypeLike = float) -> NDArray[Any]:
    """Return a zeroed array that ranks on this host can map, for the fastest transfers.

    Large messages from or into it are copied once, not twice. It is freed with its last
    view. A forked child shares it, and does not get a copy.
    """
    try:
        element, grid = np.empty((), dtype), np.empty(shape, _NOTHING)
    except TypeError as error:
        raise ArgumentTypeError(f"cannot allocate {shape!r} of {dtype!r}: {error}") from error
    except ValueError as error:
        raise ArgumentError(f"cannot allocate shape {shape!r}: {error}", "ERR_SIZE") from error
    if element.dtype.hasobject:
        raise ArgumentTypeError(
            f"dtype {element.dtype} holds Python objects, which cannot be shared."
        )
    nbytes = math.prod(grid.shape) * element.nbytes
    if nbytes > _MEMORY:
        raise MemoryError(f"{nbytes} bytes are more than this machine's memory.")
    with _lock:
        block = _carve(max(math.ceil(nbytes / mmap.PAGESIZE), 1) * mmap.PAGESIZE)
    return np.ndarray(grid.shape + element.shape, element.dtype, np.asarray(block))


def _carve(nbytes: int) -> _Block:
    for arena in arenas:
        if nbytes == mmap.PAGESIZE and arena.spare:
            start = arena.spare.pop()
            arena.memory[start : start + nbytes] = bytes(nbytes)
            return _Block(arena, start, nbytes)
        if (offset := arena.take(nbytes)) is not None:
            return _Block(arena, offset, nbytes)
    arenas.append(Arena(max(nbytes, 2 * arenas[-1].nbytes if arenas else FIRST_ARENA)))
    return _carve(nbytes)
