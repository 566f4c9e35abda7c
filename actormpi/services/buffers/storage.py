"""Share one block of memory out among messages that end in any order.

A message takes the smallest hole that fits it, or else several holes. So fragments never
make it fail: whatever fits by the count of bytes fits in fact.
"""

from __future__ import annotations

import mmap
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import array_address, array_nbytes
from cython.cimports.actormpi.base.payload import of_memory, of_parts

from actormpi.base.free_list import FreeList
from actormpi.base.payload import Payload

# Extents begin at multiples of this. A message's overhead pays for the rounding.
ALIGNMENT = cython.declare(cython.Py_ssize_t, 64)

Extent = tuple[int, int]  # Where it starts, and its size.


class Storage:
    memory: Any  # A contiguous array.
    address: cython.size_t
    size: cython.Py_ssize_t
    charged: cython.Py_ssize_t  # What its messages cost, overhead included.
    free: FreeList

    def __init__(self, memory: Any) -> None:
        self.memory = memory
        self.address = array_address(memory)
        self.size = array_nbytes(memory)
        self.free = FreeList(self.size - self.size % ALIGNMENT)

    def take(self, nbytes: cython.Py_ssize_t) -> list[Extent]:
        """Return extents that add up to `nbytes`. The caller has checked that they fit."""
        extents = []
        while nbytes:
            size: cython.Py_ssize_t = min(self.free.largest(), nbytes)
            extents.append((self.free.take(size + -size % ALIGNMENT), size))
            nbytes -= size
        return extents

    def give_back(self, extents: list[Extent]) -> cython.int:
        size: cython.Py_ssize_t
        start: cython.Py_ssize_t
        for start, size in extents:
            self.free.give_back(start, size + -size % ALIGNMENT)
        return 0

    def payload(self, extents: list[Extent]) -> Payload:
        parts = [of_memory(self.memory, self.address + start, size) for start, size in extents]
        return parts[0] if len(parts) == 1 else of_parts(parts)


def fresh_memory(size: int) -> Any:
    """Return bytes that cost nothing until written, and go back to the system when dropped."""
    return np.frombuffer(mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE), np.uint8)[:size]
