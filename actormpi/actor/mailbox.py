# cython: boundscheck=False, wraparound=False
"""Find the oldest match for a message among receives, or for a receive among messages.

Most matches are with one of the few latest entries, or with the oldest, so entries start
in a plain list. When a search would have to go far down that list, they move into a hash
index, once each; a match then costs the same however many are waiting. Everything in the
index is older than everything in the list.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

import cython

from actormpi.base.operation import Operation

if not cython.compiled:
    from actormpi.actor.channel import ANY

REACH = cython.declare(cython.Py_ssize_t, 16)  # How far down the list a search goes.

Key = tuple[int, int, int]


class Tray:
    """An entry's `slot` is its place in `recent`; once indexed, it is minus its serial number."""

    recent: list[Operation]  # In use from `start` to `stop`; inside, None marks a hole.
    start: cython.Py_ssize_t
    stop: cython.Py_ssize_t
    index: dict[Key, OrderedDict[Operation, None]]
    count: cython.Py_ssize_t
    serial: cython.Py_ssize_t

    def __init__(self) -> None:
        self.recent = []
        self.index = {}

    def entries(self) -> list[Operation]:
        filed = {entry: None for bucket in self.index.values() for entry in bucket}
        return [*filed, *filter(None, self.recent)]

    def add(self, entry: Operation) -> cython.int:
        if self.stop == len(self.recent):  # Close up the holes, and make room.
            entries: list[Any] = [other for other in self.recent if other is not None]
            self.start, self.stop = 0, len(entries)
            self.recent = entries + [None] * (len(entries) + 8)
            slot: cython.Py_ssize_t
            for slot in range(self.stop):
                self.recent[slot].slot = slot
        entry.slot = self.stop
        self.recent[self.stop] = entry
        self.stop += 1
        self.count += 1
        return 0

    def remove(self, entry: Operation) -> cython.int:
        self.count -= 1
        if entry.slot < 0:
            for key in self._keys(entry):
                bucket = self.index[key]
                del bucket[entry]
                if not bucket:
                    del self.index[key]
            return 0
        recent: list[Operation] = self.recent
        recent[entry.slot] = None  # type: ignore[call-overload]
        while self.start < self.stop and recent[self.start] is None:
            self.start += 1
        while self.start < self.stop and recent[self.stop - 1] is None:
            self.stop -= 1
        if self.start == self.stop:
            self.start = self.stop = 0
        return 0

    def find(
        self, context: cython.size_t, source: cython.long, tag: cython.long
    ) -> Operation | None:
        """Return the oldest entry that matches, and leave it in place."""
        entry: Operation | None
        if self.index:
            entry = self._look_up(context, source, tag)
            if entry is not None:
                return entry
        slot: cython.Py_ssize_t
        for slot in range(self.start, min(self.start + REACH, self.stop)):
            entry = self.recent[slot]
            if (
                entry is not None
                and entry.context == context
                and (entry.source == source or entry.source == ANY or source == ANY)
                and (entry.tag == tag or entry.tag == ANY or tag == ANY)
            ):
                return entry
        if self.stop <= self.start + REACH:
            return None
        self._file_recent()
        return self._look_up(context, source, tag)

    def _look_up(
        self, context: cython.size_t, source: cython.long, tag: cython.long
    ) -> Operation | None:
        bucket = self.index.get((context, source, tag))
        return None if bucket is None else next(iter(bucket))

    def _keys(self, entry: Operation) -> list[Key]:
        return [(entry.context, entry.source, entry.tag)]

    def _file(self, entry: Operation) -> cython.int:
        self.serial += 1
        entry.slot = -self.serial
        for key in self._keys(entry):
            if key not in self.index:
                self.index[key] = OrderedDict()
            self.index[key][entry] = None
        return 0

    def _file_recent(self) -> cython.int:
        for entry in self.recent:
            if entry is not None:
                self._file(entry)
        self.recent = []
        self.start = self.stop = 0
        return 0


class Posted(Tray):
    """Receives, each filed under its own pattern. A message tries all four patterns."""

    def _look_up(
        self, context: cython.size_t, source: cython.long, tag: cython.long
    ) -> Operation | None:
        oldest: Operation | None = None
        pattern: cython.int
        for pattern in range(4):
            entry: Operation | None = Tray._look_up(
                self, context, ANY if pattern & 1 else source, ANY if pattern & 2 else tag
            )
            if entry is not None and (oldest is None or entry.slot > oldest.slot):
                oldest = entry
        return oldest


class Unexpected(Tray):
    """Messages, each filed under all four patterns. A receive tries its own."""

    returned: dict[Operation, int]  # Those put back, each with its place in the order of arrival.
    unsorted: cython.bint

    def __init__(self) -> None:
        super().__init__()
        self.returned = {}

    def put_back(self, entry: Operation, place: int) -> None:
        """Return a message: ahead of those never taken, and in order among those put back."""
        self.count += 1
        self._file(entry)
        self.returned[entry] = place
        self.unsorted = True

    def remove(self, entry: Operation) -> cython.int:
        if self.returned:
            self.returned.pop(entry, None)
        return Tray.remove(self, entry)

    def _look_up(
        self, context: cython.size_t, source: cython.long, tag: cython.long
    ) -> Operation | None:
        if self.unsorted:
            self.unsorted = False
            for entry in sorted(self.returned, key=self.returned.__getitem__, reverse=True):
                for key in self._keys(entry):
                    self.index[key].move_to_end(entry, last=False)
        return Tray._look_up(self, context, source, tag)

    def _keys(self, entry: Operation) -> list[Key]:
        context = entry.context
        return [
            (context, source, tag) for source in (entry.source, ANY) for tag in (entry.tag, ANY)
        ]
