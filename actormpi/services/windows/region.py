"""One rank's window memory, as this process has it mapped.

Invariant: an atomic action runs on one block at a time, under that block's latch, whether
an origin does it directly or the target does it for one. A latch is never held across a
wait, and names its holder, so that a death inside it is an error and not a hang.

The owner can withdraw its array at any time. It clears OPEN, and then waits until no latch or
guard is held. An origin takes one of those, and then reads OPEN. Both steps are full fences, so
either the origin stays out, or the owner waits for it.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import array_address, is_contiguous
from cython.cimports.actormpi.base.native import compare_swap, copy, load, relinquish, store, swap
from cython.cimports.actormpi.services.windows.actions import ACCUMULATE, FETCH, PUT, SWAP
from cython.cimports.actormpi.services.windows.control import ADDRESS, LATCHES, OPEN, guard_offset

from actormpi.base.strided import copy_range
from actormpi.services.windows.actions import Action

BLOCK_BYTES = 64 << 10  # Consecutive blocks have different latches.
FETCH_STEP_BYTES = cython.declare(cython.Py_ssize_t, 8192)  # Stays in the nearest cache.
LATCH_SPINS = cython.declare(cython.int, 4096)  # Then the core is offered to the holder.


@cython.cfunc
@cython.exceptval(check=False)
def _word(address: cython.size_t, nbytes: cython.Py_ssize_t) -> cython.size_t:
    word: cython.size_t = 0
    copy(cython.cast(cython.size_t, cython.address(word)), address, nbytes)
    return word


class Region:
    array: Any
    control: cython.size_t  # The address of the owner's control memory.
    guard: cython.size_t  # This rank's guard there, or 0 if the owner is in this process.
    address: cython.size_t  # 0 if the array is strided.
    count: cython.Py_ssize_t
    itemsize: cython.Py_ssize_t
    shift: cython.int  # A block has 2**shift elements.
    name: cython.size_t  # What this rank writes into a latch.

    def __init__(self, array: Any, control: int, rank: int, guard: int) -> None:
        """`rank` is the one that acts through this region, which need not be its owner."""
        self.control = control
        self.guard = guard
        self.count = array.size
        self.itemsize = array.itemsize
        self.shift = max(BLOCK_BYTES // array.itemsize, 1).bit_length() - 1
        self.name = rank + 1
        self.adopt(array)

    def adopt(self, array: Any) -> None:
        self.array = array
        self.address = array_address(array) if array is not None and is_contiguous(array) else 0

    def is_open(self) -> cython.bint:
        return load(self.control + OPEN) != 0

    def publish(self) -> None:
        """Let plain copies go straight to the array's address. It must then stay in place."""
        store(self.control + ADDRESS, self.address)

    def withdraw(self) -> None:
        """As the owner, refuse all accesses that have not begun."""
        swap(self.control + OPEN, 0)

    def is_in_use(self, ranks: int, origins: list[int]) -> bool:
        """Say whether one of these origins, of so many ranks, is inside an access."""
        names = [load(self.control + 64 * index) for index in range(LATCHES)]
        for origin in origins:
            if origin + 1 in names or load(self.control + guard_offset(ranks, origin)):
                return True
        return False

    def reach(
        self, action: Action, offset: cython.Py_ssize_t, count: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        """Return how many of these elements one `apply` can take."""
        if action.verb < ACCUMULATE:
            return count
        rest: cython.Py_ssize_t = ((offset >> self.shift) + 1 << self.shift) - offset
        # A wide element belongs to the block in which it begins. Widths are powers of two.
        return min(count, rest + action.width - 1 & -action.width)

    def apply(
        self,
        action: Action,
        offset: cython.Py_ssize_t,
        count: cython.Py_ssize_t,
        source: cython.size_t,
        result: cython.size_t,
    ) -> cython.bint:
        """Act on elements that are in range.

        False means that nothing was done: their latch is busy, or the array is withdrawn.
        """
        latch: cython.size_t = self._latch(offset) if action.verb >= ACCUMULATE else self.guard
        if latch and not compare_swap(latch, 0, self.name) and not self._contend(latch):
            return False
        try:
            if not self.is_open():
                return False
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
        return self.control + 64 * (offset >> self.shift & LATCHES - 1)

    def _contend(self, latch: cython.size_t) -> cython.bint:
        attempt: cython.int
        for attempt in range(LATCH_SPINS + 8):
            if not load(latch) and compare_swap(latch, 0, self.name):
                return True
            if attempt >= LATCH_SPINS:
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
        if action.verb == FETCH and action.writes and nbytes > FETCH_STEP_BYTES:
            # In halves, so that the update finds in the nearest cache what was just fetched.
            half: cython.Py_ssize_t = count >> 1 & -action.width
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
            action.kernel.apply(target, source, target, count // action.width)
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
