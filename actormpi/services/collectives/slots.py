"""Collect a list of values, one from each of some ranks, in the parts of an `out`.

`out` is a list, one array of rows, or one flat array. In the last the values lie end to end,
so a value's place is known only when the one before it has come.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import array_ndim, item_at
from cython.cimports.actormpi.base.codec import BYTES, PACKED, check_out
from cython.cimports.actormpi.services.collectives.collective import copy_at_once

from actormpi.base.errors import ArgumentTypeError, MPIError, TruncationError
from actormpi.base.payload import Payload
from actormpi.base.pytree import describe
from actormpi.services.collectives.collective import Collective, Driver, Piece

_ndarray = np.ndarray


class Slots(Driver):
    """As a driver it takes each value from this rank if that has it, and else from its source."""

    sources: list[Any]  # A negative one gives `None`, or its untouched part of `out`.
    own: Payload | None  # For each source that is this rank,
    local: list[Any] | None  # or else a payload or None for each source.
    entries: list[Any]  # The values so far, or the pieces that bring them.
    over: cython.Py_ssize_t  # How many of those are known to have come.
    flat: cython.bint
    filled: cython.Py_ssize_t  # Elements of a flat `out`.

    def proceed(self, collective: Collective) -> cython.int:
        while True:
            index: cython.Py_ssize_t = len(self.entries)
            self.last = index == len(self.sources)
            piece: Piece | None = self.missing() if self.last or self.flat else None
            if piece is not None:
                return piece.listen(collective)
            if self.last:
                break
            source: cython.long = self.sources[index]
            payload: Payload | None = self.own if source == collective.context.rank else None
            payload = payload if self.local is None else self.local[index]
            if payload is not None:
                self.hold(collective, payload)
            elif source >= 0:
                self.entries.append(collective.receive(source, self.next_out()))
            else:
                self.entries.append(
                    self.out[:0] if self.flat and self.out is not None else self.next_out()
                )
        if collective.sends is None:
            collective.settled = True
            return collective.conclude(self.results())
        collective.coroutine = _results_once_sent(collective, self)
        return 0

    def next_out(self) -> Any:
        if self.out is None:
            return None
        return self.out[self.filled :] if self.flat else item_at(self.out, len(self.entries))

    def hold(self, collective: Collective, payload: Payload) -> cython.int:
        """Add a value that this rank holds."""
        out = self.next_out()
        self.entries.append(out if copy_at_once(payload, out) else collective.copy(payload, out))
        return 0

    def missing(self) -> Piece | None:
        """Return the first piece that has yet to come, if any. That of a failed one is raised."""
        while self.over < len(self.entries):
            entry = self.entries[self.over]
            if isinstance(entry, Piece):
                piece: Piece = entry
                if not piece.finished:
                    return piece
                if piece.error is not None:
                    raise piece.error
            if self.flat and self.out is not None:
                self.filled += self._elements_of(entry)
            self.over += 1
        return None

    def _elements_of(self, entry: Any) -> cython.Py_ssize_t:
        if isinstance(entry, Piece):
            piece: Piece = entry
            if piece.payload is not None and not PACKED <= piece.payload.form < BYTES:
                count: cython.Py_ssize_t = piece.payload.nbytes // max(self.out.itemsize, 1)
                return count
            with suppress(MPIError):  # `results` raises it, when no rank waits any more.
                entry = piece.outcome()
        return entry.size if isinstance(entry, _ndarray) else 1

    def results(self) -> list[Any]:
        index: cython.Py_ssize_t
        for index in range(len(self.entries)):
            entry = self.entries[index]
            if isinstance(entry, Piece):
                self.entries[index] = cython.cast(Piece, entry).result()
        return self.entries

    def abandon(self, plain: cython.bint) -> cython.bint:
        if self.out is not None:
            self.out = None
            self.entries = [e.copy() if type(e) is _ndarray else e for e in self.entries]
        return True


def slots_in(collective: Collective, out: Any, sources: list[Any]) -> Slots:
    """Check `out`, and return the collective's new driver."""
    slots: Slots = Slots.__new__(Slots)
    slots.finished = True  # It receives nothing itself.
    slots.sources = sources
    slots.entries = []
    slots.out = out = check_out(out)
    collective.driver = slots
    if out is None:
        return slots
    is_array: cython.bint = type(out) is _ndarray
    slots.flat = is_array and array_ndim(out) == 1
    if isinstance(out, dict) or (is_array and not array_ndim(out)):
        raise ArgumentTypeError(f"out is {describe(out)}. Pass a list of arrays, or one array.")
    if not slots.flat and len(out) != len(sources):
        raise TruncationError(
            f"out is {describe(out)}, but {len(sources)} values will come. "
            "Give it one entry or row for each, or pass a 1-D array."
        )
    return slots


async def _results_once_sent(collective: Collective, slots: Slots) -> Any:
    await collective.drain()
    return slots.results()
