"""Small updates between fences, for an array on this host that origins cannot map.

A system call costs more than the whole fence. So an origin leaves the update in a ring in the
target's control memory, and the target applies it before its own fence returns.

    BUSY, TAIL        a cache line for the origins, one of which appends at a time
    APPLIED, FENCES   one for the target: how many updates, and fences, it is done with
    slots             each a record, as in `records`

Invariant: the target drains the ring before it carries out any order, and no CMA copy passes
an update of its own origin, or of an earlier epoch.
"""

from __future__ import annotations

import cython
from cython.cimports.actormpi.base.native import compare_swap, copy, load, store
from cython.cimports.actormpi.services.windows.control import STAGING_BYTES
from cython.cimports.actormpi.services.windows.records import HEADER, code_in, count_in, label

from actormpi.services.windows.actions import Action, Actions
from actormpi.services.windows.region import Region

BUSY = cython.declare(cython.size_t, 0)
TAIL = cython.declare(cython.size_t, 8)
APPLIED = cython.declare(cython.size_t, 64)
FENCES = cython.declare(cython.size_t, 72)
FIRST_SLOT = cython.declare(cython.size_t, 128)
SLOT_BYTES = cython.declare(cython.Py_ssize_t, 256)
SLOTS = cython.declare(cython.size_t, (STAGING_BYTES - FIRST_SLOT) // SLOT_BYTES)


@cython.cfunc
@cython.exceptval(check=False)
def _slot(ring: cython.size_t, number: cython.size_t) -> cython.size_t:
    return ring + FIRST_SLOT + (number & SLOTS - 1) * SLOT_BYTES


class Staging:
    """A rank's own ring."""

    region: Region
    actions: Actions
    ring: cython.size_t
    fences: cython.size_t  # How many of the window's collectives have ended here.

    def __init__(self, region: Region, actions: Actions, ring: int) -> None:
        self.region = region
        self.actions = actions
        self.ring = ring

    def drain(self) -> cython.int:
        # Acquire: pairs with the store of TAIL in `stage`.
        tail: cython.size_t = load(self.ring + TAIL)
        applied: cython.size_t = load(self.ring + APPLIED)
        if applied == tail:
            return 0
        while applied < tail:
            record: cython.size_t = _slot(self.ring, applied)
            action: Action = self.actions.decode(code_in(record))
            # Only its owner takes the latches of such an array, so none can be busy.
            self.region.apply(action, load(record), count_in(record), record + HEADER, 0)
            applied += 1
        store(self.ring + APPLIED, applied)  # Release: whoever sees this sees the elements.
        return 0

    def end_epoch(self) -> cython.int:
        """Call this once all ranks have arrived at a fence."""
        self.drain()
        self.fences += 1
        store(self.ring + FENCES, self.fences)
        return 0


class Stager:
    """An origin's side of one target's ring."""

    own: Staging
    ring: cython.size_t
    staged: cython.size_t  # The tail after this origin's latest update.
    applied: cython.size_t  # As last read, which saves fetching the target's cache line.

    def __init__(self, own: Staging, ring: int) -> None:
        self.own = own
        self.ring = ring

    def stage(
        self,
        action: Action,
        offset: cython.Py_ssize_t,
        count: cython.Py_ssize_t,
        source: cython.size_t,
    ) -> cython.bint:
        """Append an update if it is small, the ring has room, and no other origin is at it."""
        nbytes: cython.Py_ssize_t = count * self.own.region.itemsize
        if nbytes > SLOT_BYTES - HEADER or not compare_swap(self.ring + BUSY, 0, 1):
            return False
        tail: cython.size_t = load(self.ring + TAIL)
        if tail - self.applied >= SLOTS:
            self.applied = load(self.ring + APPLIED)
        fits: cython.bint = tail - self.applied < SLOTS
        if fits:
            record: cython.size_t = _slot(self.ring, tail)
            store(record, offset)
            store(record + 8, label(action, count))
            copy(record + HEADER, source, nbytes)
            self.staged = tail + 1
            store(self.ring + TAIL, self.staged)
        store(self.ring + BUSY, 0)
        return fits

    def may_bypass(self) -> cython.bint:
        """Say whether a copy straight into the array would pass no update that it must follow."""
        tail: cython.size_t = load(self.ring + TAIL)
        self.applied = load(self.ring + APPLIED)
        if self.applied >= tail:
            return True
        return self.applied >= self.staged and load(self.ring + FENCES) >= self.own.fences
