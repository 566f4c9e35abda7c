# cython: boundscheck=False, wraparound=False
"""Queues of operations, found by context, source and tag in constant time.

Each queue is a circular list of cards, in `order`, around a head card that holds its key.
A dict would need a tuple built for every search, and would give the garbage collector
several objects to walk for each waiting message.
"""

from __future__ import annotations

from typing import Any

import cython

from actormpi.base.operation import Operation

MIX = cython.declare(cython.size_t, 0x1E3779B97F4A7C15)
SMALLEST = cython.declare(cython.Py_ssize_t, 64)


@cython.no_gc
@cython.cclass
class Entry:
    context_id: cython.size_t
    source: cython.long
    tag: cython.long
    order: cython.size_t
    entry: Operation | None  # None in a head.
    earlier: Entry
    later: Entry
    chain: Entry | None  # The next head in the same place; or the entry's card in another queue.


class Index:
    table: list[Entry]  # Heads, or None. Empty until needed; then its length is a power of two.
    queues: cython.Py_ssize_t
    cards: dict[Operation, Entry]

    def __init__(self) -> None:
        self.table = []
        self.cards = {}

    def oldest(
        self, context_id: cython.size_t, source: cython.long, tag: cython.long
    ) -> Entry | None:
        head: Entry | None = self._head(context_id, source, tag)
        return None if head is None else head.later

    def file(
        self, entry: Operation, source: cython.long, tag: cython.long, order: cython.size_t
    ) -> cython.int:
        """Append the entry to one queue of its context. It may stand in several."""
        head: Entry | None = self._head(entry.context_id, source, tag)
        if head is None:
            head = Entry.__new__(Entry)
            head.context_id, head.source, head.tag = entry.context_id, source, tag
            head.earlier = head.later = head
            self._link(head)
        before: Entry = head.earlier
        card: Entry = Entry.__new__(Entry)
        card.entry, card.order, card.chain = entry, order, self.cards.get(entry)
        card.earlier, card.later = before, before.later
        before.later.earlier = card
        before.later = card
        self.cards[entry] = card
        return 0

    def remove(self, entry: Operation) -> cython.int:
        """Take the entry out of all its queues."""
        card: Entry | None = self.cards.pop(entry)
        while card is not None:
            card.earlier.later = card.later
            card.later.earlier = card.earlier
            if card.earlier is card.later:
                self._unlink(card.later)
            card = card.chain
        if not self.queues and len(self.table) > SMALLEST:
            self.table, self.cards = [], {}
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
            blank: list[Any] = [None] * max(4 * len(old), SMALLEST)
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
        head.earlier = head.later = None  # type: ignore[assignment]  # Frees it: it is a cycle.
        self.queues -= 1
        return 0
