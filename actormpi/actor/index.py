# cython: boundscheck=False, wraparound=False
"""Queues of operations, found by context, source and tag in constant time.

Each queue is a circular list of entries, in `order`, around a head entry that holds its key.
A dict would need a tuple built for every search, and would give the garbage collector
several objects to walk for each waiting message.
"""

from __future__ import annotations

from typing import Any

import cython

from actormpi.base.operation import Operation

MIX = cython.declare(cython.size_t, 0x1E3779B97F4A7C15)
TABLE_MIN_SIZE = cython.declare(cython.Py_ssize_t, 64)


@cython.no_gc
@cython.cclass
class Entry:
    context_id: cython.size_t
    source: cython.long
    tag: cython.long
    order: cython.size_t
    operation: Operation | None  # None in a head.
    earlier: Entry
    later: Entry
    chain: Entry | None  # The next head in its place; or the operation's next entry.


class Index:
    table: list[Entry]  # Heads, or None. Empty until needed; then its length is a power of two.
    queues: cython.Py_ssize_t
    entries: dict[Operation, Entry]

    def __init__(self) -> None:
        self.table = []
        self.entries = {}

    def oldest(
        self, context_id: cython.size_t, source: cython.long, tag: cython.long
    ) -> Entry | None:
        head: Entry | None = self._head(context_id, source, tag)
        return None if head is None else head.later

    def file(
        self, operation: Operation, source: cython.long, tag: cython.long, order: cython.size_t
    ) -> cython.int:
        """Append the operation to one queue of its context. It may stand in several."""
        head: Entry | None = self._head(operation.context_id, source, tag)
        if head is None:
            head = Entry.__new__(Entry)
            head.context_id, head.source, head.tag = operation.context_id, source, tag
            head.earlier = head.later = head
            self._link(head)
        before: Entry = head.earlier
        entry: Entry = Entry.__new__(Entry)
        entry.operation, entry.order, entry.chain = operation, order, self.entries.get(operation)
        entry.earlier, entry.later = before, before.later
        before.later.earlier = entry
        before.later = entry
        self.entries[operation] = entry
        return 0

    def remove(self, operation: Operation) -> cython.int:
        """Take the operation out of all its queues."""
        entry: Entry | None = self.entries.pop(operation)
        while entry is not None:
            entry.earlier.later = entry.later
            entry.later.earlier = entry.earlier
            if entry.earlier is entry.later:
                self._unlink(entry.later)
            entry = entry.chain
        if not self.queues and len(self.table) > TABLE_MIN_SIZE:
            self.table, self.entries = [], {}
        return 0

    def _place(
        self, context_id: cython.size_t, source: cython.long, tag: cython.long
    ) -> cython.Py_ssize_t:
        # Neighbouring tags get neighbouring places, which the cache likes.
        mixed: cython.size_t = (context_id * MIX + source + (tag >> 6) * 8191) * MIX
        return ((mixed >> 24) + tag) & (len(self.table) - 1)

    def _head(
        self, context_id: cython.size_t, source: cython.long, tag: cython.long
    ) -> Entry | None:
        if not self.queues:
            return None
        head: Entry | None = self.table[self._place(context_id, source, tag)]
        while head is not None and (
            head.tag != tag or head.source != source or head.context_id != context_id
        ):
            head = head.chain
        return head

    def _link(self, head: Entry) -> cython.int:
        if 2 * self.queues >= len(self.table):
            old: list[Entry] = self.table
            blank: list[Any] = [None] * max(4 * len(old), TABLE_MIN_SIZE)
            self.table, self.queues = blank, 0
            moving: Entry | None
            for moving in old:
                while moving is not None:
                    following: Entry | None = moving.chain
                    self._link(moving)
                    moving = following
        place: cython.Py_ssize_t = self._place(head.context_id, head.source, head.tag)
        head.chain = self.table[place]
        self.table[place] = head
        self.queues += 1
        return 0

    def _unlink(self, head: Entry) -> cython.int:
        place: cython.Py_ssize_t = self._place(head.context_id, head.source, head.tag)
        previous: Entry = self.table[place]
        if previous is head:
            self.table[place] = head.chain  # type: ignore[assignment]
        else:
            while previous.chain is not head:
                previous = cython.cast(Entry, previous.chain)
            previous.chain = head.chain
        head.earlier = head.later = None  # type: ignore[assignment]  # Breaks its cycle.
        self.queues -= 1
        return 0
