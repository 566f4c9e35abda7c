"""One rank's window memory, as this process has it mapped.

Invariant: an atomic action runs on one block at a time, under that block's latch, whether
an origin does it directly or the target does it for one. A latch is never held across a
wait, and names its holder, so that a death inside it is an error and not a hang.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import array_address, is_contiguous
from cython.cimports.actormpi.base.native import compare_swap, copy, load, relinquish, store
from cython.cimports.actormpi.services.windows.actions import ACCUMULATE, FETCH, PUT, SWAP

from actormpi.base.strided import copy_range
from actormpi.services.windows.actions import Action

BLOCK = 64 << 10  # Bytes. Blocks take turns at the latches.
LATCHES = cython.declare(cython.Py_ssize_t, 16)  # A cache line each, at the start of `control`.
PUBLISHED = 64 * LATCHES  # The offset of a word that holds the array's address at its owner, or 0.
LATCH_BYTES = PUBLISHED + 64
GRAIN = cython.declare(cython.Py_ssize_t, 4096)
SPINS = cython.declare(cython.int, 4096)  # Then the core is offered to the holder a few times.


@cython.cfunc
@cython.exceptval(check=False)
def _word(address: cython.size_t, nbytes: cython.Py_ssize_t) -> cython.size_t:
    word: cython.size_t = 0
    copy(cython.cast(cython.size_t, cython.address(word)), address, nbytes)
    return word


class Region:
    array: Any
    control: Any  # Bytes that hold the latches, and after them the lock table and the signals.
    address: cython.size_t  # 0 if the array is strided.
    latches: cython.size_t
    count: cython.Py_ssize_t
    itemsize: cython.Py_ssize_t
    shift: cython.int  # A block has 2**shift elements.
    name: cython.size_t  # What this rank writes into a latch.

    def __init__(self, array: Any, control: Any, rank: int) -> None:
        """`rank` is the one that acts through this region, which need not be its owner."""
        self.control = control
        self.latches = array_address(control)
        self.count = array.size
        self.itemsize = array.itemsize
        self.shift = max(BLOCK // array.itemsize, 1).bit_length() - 1
        self.name = rank + 1
        self.adopt(array)

    def adopt(self, array: Any) -> cython.int:
        self.array = array
        self.address = array_address(array) if is_contiguous(array) else 0
        return 0

    def publish(self) -> None:
        """Let origins on this host ask the kernel to copy. The array must then stay in place."""
        store(self.latches + PUBLISHED, self.address)

    def reach(
        self, action: Action, offset: cython.Py_ssize_t, count: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        """Return how many of these elements one `apply` can take."""
        if action.verb < ACCUMULATE:
            return count
        return min(count, ((offset >> self.shift) + 1 << self.shift) - offset)

    def apply(
        self,
        action: Action,
        offset: cython.Py_ssize_t,
        count: cython.Py_ssize_t,
        source: cython.size_t,
        result: cython.size_t,
    ) -> cython.bint:
        """Act on elements that are in range. False: their latch is busy, and nothing was done."""
        latch: cython.size_t = self._latch(offset) if action.verb >= ACCUMULATE else 0
        if latch and not compare_swap(latch, 0, self.name) and not self._contend(latch):
            return False
        try:
            if self.address:
                self._change(action, self.address + offset * self.itemsize, count, source, result)
            else:
                self._change_strided(action, offset, count, source, result)
        finally:
            if latch:
                # Release: pairs with the next holder's compare_swap, which then sees the update.
                store(latch, 0)
        return True

    def holder(self, offset: cython.Py_ssize_t) -> cython.long:
        """Return the rank that holds an element's latch, or -1."""
        return load(self._latch(offset)) - 1

    def _latch(self, offset: cython.Py_ssize_t) -> cython.size_t:
        return self.latches + 64 * (offset >> self.shift & LATCHES - 1)

    def _contend(self, latch: cython.size_t) -> cython.bint:
        attempt: cython.int
        for attempt in range(SPINS + 8):
            if not load(latch) and compare_swap(latch, 0, self.name):
                return True
            if attempt >= SPINS:
                relinquish()
        return False

    def _change(
        self,
        action: Action,
        target: cython.size_t,
        count: cython.Py_ssize_t,
        source: cython.size_t,
        result: cython.size_t,
    ) -> cython.int:
        nbytes: cython.Py_ssize_t = count * self.itemsize
        if action.verb == FETCH and action.writes and nbytes > 2 * GRAIN:
            # In halves, so that the update finds in the nearest cache what was just fetched.
            half: cython.Py_ssize_t = count >> 1
            at: cython.Py_ssize_t = half * self.itemsize
            if half:
                self._change(action, target, half, source, result)
                return self._change(action, target + at, count - half, source + at, result + at)
        if action.fetches:
            copy(result, target, nbytes)
        if action.verb == SWAP:
            if _word(target, nbytes) == _word(source + nbytes, nbytes):
                copy(target, source, nbytes)
        elif action.verb == PUT:
            copy(target, source, nbytes)
        elif action.writes:
            action.kernel.apply(target, source, target, count)
        return 0

    def _change_strided(
        self,
        action: Action,
        offset: cython.Py_ssize_t,
        count: cython.Py_ssize_t,
        source: cython.size_t,
        result: cython.size_t,
    ) -> cython.int:
        stage = np.empty(count, self.array.dtype)
        if action.verb != PUT:
            copy_range(self.array, offset, stage, store=False)
        self._change(action, array_address(stage), count, source, result)
        if action.writes:
            copy_range(self.array, offset, stage, store=True)
        return 0
