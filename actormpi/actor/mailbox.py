# cython: boundscheck=False, wraparound=False
"""Find the oldest match for a message among receives, or for a receive among messages.

Most matches are with one of the few latest entries, or with the oldest, so entries start
in a plain list. When a search would have to go far down that list, they move into a hash
index, once each; a match then costs the same however many are waiting. Everything in the
index is older than everything in the list.
"""

from __future__ import annotations

from heapq import heappop, heappush
from typing import Any

import cython
from cython.cimports.actormpi.actor.context import ANY

from actormpi.actor.index import Entry, Index
from actormpi.actor.receive import Arrival
from actormpi.base.operation import Operation

SCAN_MAX_ENTRIES = cython.declare(cython.Py_ssize_t, 16)
FILED = cython.declare(cython.Py_ssize_t, -1)
RETURNED = cython.declare(cython.Py_ssize_t, -2)


class MatchQueue:
    """An entry's `slot` is its place in `recent`, or FILED or RETURNED."""

    recent: list[Operation]  # In use from `start` to `stop`; inside, None marks a hole.
    start: cython.Py_ssize_t
    stop: cython.Py_ssize_t
    index: Index
    count: cython.Py_ssize_t
    serial: cython.Py_ssize_t

    def __init__(self) -> None:
        self.recent = []
        self.index = Index()

    def entries(self) -> list[Operation]:
        return [*self.index.entries, *filter(None, self.recent)]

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
        if entry.slot == FILED:
            return self.index.remove(entry)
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
        self, context_id: cython.size_t, source: cython.long, tag: cython.long
    ) -> Operation | None:
        """Return the oldest entry that matches, and leave it in place."""
        entry: Operation | None
        if self.index.queues:
            entry = self._look_up(context_id, source, tag)
            if entry is not None:
                return entry
        slot: cython.Py_ssize_t
        for slot in range(self.start, min(self.start + SCAN_MAX_ENTRIES, self.stop)):
            entry = self.recent[slot]
            if (
                entry is not None
                and entry.context_id == context_id
                and (entry.source == source or entry.source == ANY or source == ANY)
                and (entry.tag == tag or entry.tag == ANY or tag == ANY)
            ):
                return entry
        if self.stop <= self.start + SCAN_MAX_ENTRIES:
            return None
        self._file_recent()
        return self._look_up(context_id, source, tag)

    def _look_up(
        self, context_id: cython.size_t, source: cython.long, tag: cython.long
    ) -> Operation | None:
        filed: Entry | None = self.index.oldest(context_id, source, tag)
        return None if filed is None else filed.operation

    def _file(self, entry: Operation) -> cython.int:
        self.serial += 1
        return self.index.file(entry, entry.source, entry.tag, self.serial)

    def _file_recent(self) -> cython.int:
        slot: cython.Py_ssize_t
        for slot in range(self.start, self.stop):
            entry: Operation | None = self.recent[slot]
            if entry is not None:
                entry.slot = FILED
                self._file(entry)
        self.recent = []
        self.start = self.stop = 0
        return 0


class Posted(MatchQueue):
    """Receives, each filed under its own pattern. A message tries all four patterns."""

    def _look_up(
        self, context_id: cython.size_t, source: cython.long, tag: cython.long
    ) -> Operation | None:
        oldest: Entry | None = None
        pattern: cython.int
        for pattern in range(4):
            filed: Entry | None = self.index.oldest(
                context_id, ANY if pattern & 1 else source, ANY if pattern & 2 else tag
            )
            if filed is not None and (oldest is None or filed.order < oldest.order):
                oldest = filed
        return None if oldest is None else oldest.operation


class Unexpected(MatchQueue):
    """Messages, each filed under all four patterns. A receive tries its own."""

    # Messages that cancelled receives have returned, in any order: for each pattern a heap by
    # order of arrival. One that has been taken again stays there until it comes to the top.
    heaps: dict[tuple[int, int, int], list[tuple[int, int, Arrival]]]
    returned: dict[Arrival, None]
    pushed: cython.Py_ssize_t  # Since the heaps were last rebuilt.

    def __init__(self) -> None:
        super().__init__()
        self.heaps, self.returned = {}, {}

    def entries(self) -> list[Operation]:
        return [*self.returned, *MatchQueue.entries(self)]

    def put_back(self, arrival: Arrival) -> cython.int:
        """Return a message to its place in the order of arrival, so that none overtakes it."""
        self.count += 1
        self.returned[arrival] = None
        arrival.slot = RETURNED
        arrivals = [arrival]
        if self.pushed > 2 * len(self.returned) + 64:
            self.heaps, self.pushed, arrivals = {}, 0, list(self.returned)
        for arrival in arrivals:
            self.pushed += 1
            for source in (arrival.source, ANY):
                for tag in (arrival.tag, ANY):
                    heap = self.heaps.setdefault((arrival.context_id, source, tag), [])
                    heappush(heap, (arrival.frame.serial, self.pushed, arrival))
        return 0

    def remove(self, entry: Operation) -> cython.int:
        if entry.slot != RETURNED:
            return MatchQueue.remove(self, entry)
        self.count -= 1
        del self.returned[cython.cast(Arrival, entry)]
        if not self.returned:
            self.heaps, self.pushed = {}, 0
        return 0

    def find(
        self, context_id: cython.size_t, source: cython.long, tag: cython.long
    ) -> Operation | None:
        found: Operation | None = MatchQueue.find(self, context_id, source, tag)
        heap = self.heaps.get((context_id, source, tag)) if self.returned else None
        while heap and heap[0][2] not in self.returned:
            heappop(heap)
        if heap and (found is None or heap[0][0] < cython.cast(Arrival, found).frame.serial):
            return heap[0][2]
        return found

    def _file(self, entry: Operation) -> cython.int:
        order: cython.size_t = cython.cast(Arrival, entry).frame.serial
        pattern: cython.int
        for pattern in range(4):
            self.index.file(
                entry,
                ANY if pattern & 1 else entry.source,
                ANY if pattern & 2 else entry.tag,
                order,
            )
        return 0
