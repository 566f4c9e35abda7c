"""Share one block of memory out among messages that end in any order.

A message takes the smallest hole that fits it, or else several holes. So fragments never
make it fail: whatever fits by the count of bytes fits in fact.

Invariant: holes and taken extents tile the block, and no two holes touch.
"""

from __future__ import annotations

import mmap
from bisect import bisect_left, insort
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import array_address, array_nbytes
from cython.cimports.actormpi.base.payload import of_memory, of_parts

from actormpi.base.payload import Payload

# Extents begin at multiples of this. A message's overhead pays for the rounding.
GRAIN = cython.declare(cython.Py_ssize_t, 64)

Extent = tuple[int, int]  # Where it starts, and its size.


class Storage:
    memory: Any  # A contiguous array.
    address: cython.size_t
    size: cython.Py_ssize_t
    charged: cython.Py_ssize_t  # What its messages cost, overhead included.
    holes: list[tuple[int, int]]  # Size and start, sorted.
    starts: dict[int, int]  # Of each hole, by its end,
    ends: dict[int, int]  # and the other way round.

    def __init__(self, memory: Any) -> None:
        self.memory = memory
        self.address = array_address(memory)
        self.size = array_nbytes(memory)
        self.holes = []
        self.starts = {}
        self.ends = {}
        self._add_hole(0, self.size - self.size % GRAIN)

    def take(self, nbytes: cython.Py_ssize_t) -> list[Extent]:
        """Return extents that add up to `nbytes`. The caller has checked that they fit."""
        extents = []
        size: cython.Py_ssize_t
        start: cython.Py_ssize_t
        while nbytes:
            size, start = self.holes[min(bisect_left(self.holes, (nbytes,)), len(self.holes) - 1)]
            taken: cython.Py_ssize_t = min(size, nbytes)
            self._remove_hole(start, start + size)
            self._add_hole(start + taken + -taken % GRAIN, start + size)
            extents.append((start, taken))
            nbytes -= taken
        return extents

    def give_back(self, extents: list[Extent]) -> cython.int:
        size: cython.Py_ssize_t
        start: cython.Py_ssize_t
        for start, size in extents:
            end: cython.Py_ssize_t = start + size + -size % GRAIN
            first: cython.Py_ssize_t = self.starts.get(start, start)
            last: cython.Py_ssize_t = self.ends.get(end, end)
            self._remove_hole(first, start)
            self._remove_hole(end, last)
            self._add_hole(first, last)
        return 0

    def payload(self, extents: list[Extent]) -> Payload:
        parts = [of_memory(self.memory, self.address + start, size) for start, size in extents]
        return parts[0] if len(parts) == 1 else of_parts(parts)

    def _add_hole(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.int:
        if start < end:
            insort(self.holes, (end - start, start))
            self.starts[end] = start
            self.ends[start] = end
        return 0

    def _remove_hole(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.int:
        if start < end:
            del self.holes[bisect_left(self.holes, (end - start, start))]
            del self.starts[end], self.ends[start]
        return 0


def fresh_memory(size: int) -> Any:
    """Return bytes that cost nothing until written, and go back to the system when dropped."""
    return np.frombuffer(mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE), np.uint8)[:size]
