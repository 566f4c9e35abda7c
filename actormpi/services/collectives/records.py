"""The memory of a shared segment, through which the ranks of one host pass small values.

    control words | skipped[rank] | floor[rank] | slots[tag % DEPTH][rank] | bodies[rank][BODIES]

    slot    sequence (tag + 1) | signature, stride, body | entries, unless they are in a body
    entry   nbytes, meta size, form | bytes | meta

A rank writes one record for a call: one entry for all readers, or one for each rank. Every cache
line that a call touches has a single writer. Sets of ranks are bit masks.

Invariant: no call depends on the segment having room. A writer whose value is too large, or
whose slot is still being read, raises its `skipped` word and sends messages instead. A slot is
written again only when every rank's `floor`, the oldest call that it may still read, is past it.
"""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.actormpi.base.arrays import array_address
from cython.cimports.actormpi.base.native import (
    add,
    bytes_address,
    bytes_at,
    compare_swap,
    copy,
    fence,
    load,
    now,
    prefetch,
    relinquish,
    store,
)
from cython.cimports.actormpi.base.payload import of_memory

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context
from actormpi.actor.routine import Routine
from actormpi.base.errors import ProtocolError
from actormpi.base.payload import Payload
from actormpi.services.collectives.mismatch import UnexplainedMismatch
from actormpi.transport.link import Poller

MAX_RANKS = 32  # Beyond that, reading every rank's slot costs more than a tree does.
DEPTH = cython.declare(cython.long, 128)  # How many calls a writer may be ahead. A power of two.
SLOT_BYTES = cython.declare(cython.Py_ssize_t, 128)  # Processors fetch cache lines in pairs.
BODIES = cython.declare(cython.size_t, 8)  # The length of `body_tags` in records.pxd.
BODY_BYTES = cython.declare(cython.Py_ssize_t, 129 << 10)
# A larger record pays only if several ranks read the same bytes.
PRIVATE_MAX_BYTES = cython.declare(cython.Py_ssize_t, 65 << 10)
ROTATED_MAX_BYTES = cython.declare(cython.Py_ssize_t, 8 << 10)  # Such records take bodies in turn.
BODY_PADDING = cython.declare(cython.Py_ssize_t, 56)  # So that the first entry's bytes are aligned.
# A writer waits for a slot while its readers advance this often, and at most that long.
READER_PAUSE_MAX_NS = cython.declare(cython.long, 50_000)
SLOT_WAIT_MAX_NS = cython.declare(cython.long, 400_000)

# Offsets of the control words.
ATTACHED = cython.declare(cython.size_t, 0)  # Those ranks, and above them the first tag to use.
ASLEEP = cython.declare(cython.size_t, 128)
LEFT = cython.declare(cython.size_t, 256)
UNREAD = cython.declare(cython.size_t, 264)  # Entries written, less entries read.
COUNTED = cython.declare(cython.size_t, 272)  # The ranks that have added to that.
FAILED = cython.declare(cython.size_t, 280)
SKIPPED = cython.declare(cython.size_t, 384)
FLOORS = cython.declare(cython.size_t, 640)
SLOTS = cython.declare(cython.size_t, 640 + 32 * 128)
LOW_HALF = cython.declare(cython.size_t, 0xFFFFFFFF)
ONE = cython.declare(cython.size_t, 1)

WAKE_TOPIC = "segment written"


def segment_nbytes(size: int) -> int:
    return SLOTS + size * (DEPTH * SLOT_BYTES + BODIES * BODY_BYTES)


class Call(Routine):
    """A collective call, as the segment sees it."""

    context: Context
    signature: cython.uint
    sources: cython.size_t  # The ranks whose operands it folds,
    missing: cython.size_t  # those that have yet to write or skip this call,
    by_message: cython.size_t  # and those whose values come as messages.
    skipped: cython.bint


class Records(Poller):
    """One rank's access to the segment's memory."""

    actor: Actor
    context: Context
    memory: Any
    base: cython.size_t  # Its address, or 0 before this rank has attached and after it has left.
    bit: cython.size_t
    local: cython.size_t  # The ranks of this process, which cannot advance while this one spins.
    first_tag: cython.long  # The first call that all ranks make through it, or -1.
    floor: cython.long  # The lowest of all ranks' floors, when they were last read.
    stalled_at: cython.long  # A floor that has not moved while this rank waited for it.
    body_tags: list[int]  # For each of this rank's bodies, the sequence of its last record.
    bodies_used: cython.size_t
    header: cython.size_t  # Of the record that is being written,
    entries: cython.size_t  # and how far its entries lie apart.
    departed: cython.size_t
    failure_generation: cython.long  # The node's, when `departed` was computed.
    unread: cython.long
    has_failed: cython.bint
    records_written: cython.size_t

    def __init__(self, actor: Actor, context: Context) -> None:
        self.actor = actor
        self.context = context
        self.bit = ONE << context.rank
        self.first_tag = self.stalled_at = -1
        for rank, member in enumerate(context.members):
            if member in actor.node.ranks:
                self.local |= ONE << cython.cast(cython.long, rank)

    # Joining and leaving.

    def attach(self, memory: Any) -> None:
        self.memory, self.base = memory, array_address(memory)
        self._postpone(self.context.counter, self.bit)

    def serves(self, tag: cython.long) -> cython.bint:
        """Say whether this call goes through the segment. All ranks get the same answer.

        Until the last rank has attached, each call moves the first tag past itself.
        """
        if self.first_tag < 0 and self.base:
            self._postpone(tag + 1, 0)
        return 0 <= self.first_tag <= tag

    def _postpone(self, tag: cython.size_t, attaching: cython.size_t) -> cython.int:
        while True:
            word: cython.size_t = load(self.base + ATTACHED)
            if word & LOW_HALF == _everyone(self.context):
                self.first_tag = word >> 32
                return 0
            changed: cython.size_t = max(word >> 32, tag) << 32 | word & LOW_HALF | attaching
            if compare_swap(self.base + ATTACHED, word, changed):
                return 0

    def detach(self) -> bool:
        """Say whether this rank is the last to go, and leaves a value that nobody has read."""
        base: cython.size_t = self.base
        self.base = 0
        if self.has_failed:
            store(base + FAILED, 1)
        add(base + UNREAD, self.unread)
        is_last: cython.bint = add(base + COUNTED, self.bit) + self.bit == _everyone(self.context)
        unread: cython.size_t = load(base + UNREAD) if is_last and not load(base + FAILED) else 0
        add(base + LEFT, self.bit)  # The owner may now free the memory.
        self.memory = None
        return unread != 0

    # Writing.

    def put_bytes(
        self,
        call: Call,
        readers: cython.size_t,
        address: cython.size_t,
        nbytes: cython.Py_ssize_t,
        count: cython.long,
        form: cython.int,
    ) -> cython.bint:
        """Write `count` entries that lie end to end. False means that messages must do."""
        entry: cython.size_t = self._reserve(call, readers, nbytes, count)
        if not entry:
            return False
        index: cython.long
        for index in range(count):
            copy(entry + 8, address + index * nbytes, nbytes)
            store(entry, nbytes | cython.cast(cython.size_t, form) << 48)
            entry += self.entries
        self._commit(call, readers)
        return True

    def put(self, call: Call, readers: cython.size_t, payload: Payload) -> cython.bint:
        """Write one value for all readers. False means that messages must do."""
        entry: cython.size_t = self._reserve(call, readers, payload.nbytes + len(payload.meta), 1)
        if not entry:
            return False
        _write(entry, payload)
        self._commit(call, readers)
        return True

    def put_each(self, call: Call, readers: cython.size_t, payloads: list[Payload]) -> cython.bint:
        """Write a value for each rank. False means that messages must do."""
        largest: cython.Py_ssize_t = 0
        payload: Payload
        for payload in payloads:
            largest = max(largest, payload.nbytes + len(payload.meta))
        entry: cython.size_t = self._reserve(call, readers, largest, len(payloads))
        if not entry:
            return False
        for payload in payloads:
            _write(entry, payload)
            entry += self.entries
        self._commit(call, readers)
        return True

    def skip(self, call: Call, readers: cython.size_t) -> cython.int:
        """Tell the readers that this call's values come as messages."""
        call.skipped = True
        store(self.base + SKIPPED + 8 * self.context.rank, call.tag + 1)
        return self._wake(readers)

    def _reserve(
        self,
        call: Call,
        readers: cython.size_t,
        nbytes: cython.Py_ssize_t,
        count: cython.long,
    ) -> cython.size_t:
        """Return where the first entry goes, or skip the call and return 0."""
        slot: cython.size_t = self._slot(call.tag, self.context.rank)
        stride: cython.size_t = (nbytes + 15) & ~7
        total: cython.Py_ssize_t = stride * count
        inline: cython.bint = total <= SLOT_BYTES - 16
        several: cython.bint = count == 1 and readers & (readers - 1) != 0
        fits: cython.bint = total <= (BODY_BYTES - BODY_PADDING if several else PRIVATE_MAX_BYTES)
        body: cython.size_t = self.bodies_used & (BODIES - 1)
        if fits and not inline and (total > ROTATED_MAX_BYTES or self.body_tags[body] > self.floor):
            body = self._first_free_body(body)
        last_use: cython.long = load(slot)
        if not inline:
            last_use = max(last_use, self.body_tags[body])
        if (
            call.skipped
            or not fits
            or (self.context.has_failures() and readers & self._unreachable())  # A send raises.
            or (last_use > self.floor and not self._is_read(last_use, (last_use + call.tag) >> 1))
        ):
            self.skip(call, readers)
            return 0
        self.entries = stride
        self.header = call.signature | (stride if count > 1 else 0) << 32
        if inline:
            return slot + 16
        self.bodies_used += 1
        self.body_tags[body] = call.tag + 1
        self.header |= (body + 1) << 56
        return self._body(self.context.rank, body)

    def _first_free_body(self, otherwise: cython.size_t) -> cython.size_t:
        """Return the free body that is the likeliest to be in the cache."""
        self.floor = self._lowest_floor(_everyone(self.context))
        body: cython.size_t
        for body in range(BODIES):
            if self.body_tags[body] <= self.floor:
                return body
        return otherwise

    def _is_read(self, tag: cython.long, goal: cython.long) -> cython.bint:
        """Say whether all ranks are past the calls before `tag`. Wait a moment if they advance.

        A rank that only writes would otherwise stay ahead for good, and send only messages.
        It waits for the later `goal`, so as not to fetch the floors again at every call.
        """
        self.floor = self._lowest_floor(_everyone(self.context))
        if self.floor >= tag or self.floor == self.stalled_at:
            return self.floor >= tag
        start: cython.long = now()
        moved_at: cython.long = start
        time: cython.long = start
        while time < min(moved_at + READER_PAUSE_MAX_NS, start + SLOT_WAIT_MAX_NS):
            if self._lowest_floor(self.local) < max(tag, goal):
                break
            if self.context.session.engine.oversubscribed:
                relinquish()
            floor: cython.long = self._lowest_floor(_everyone(self.context))
            time = now()
            if floor != self.floor:
                self.floor, moved_at = floor, time
            if floor >= max(tag, goal):
                return True
        self.stalled_at = self.floor
        return self.floor >= tag

    def _lowest_floor(self, ranks: cython.size_t) -> cython.long:
        lowest: cython.size_t = ONE << 62
        rank: cython.long
        for rank in range(self.context.size):
            if ranks >> rank & 1:
                # Acquire: pairs with the store in `raise_floor`, so its reads precede our writes.
                lowest = min(lowest, load(self.base + FLOORS + rank * SLOT_BYTES))
        return lowest

    def _commit(self, call: Call, readers: cython.size_t) -> cython.int:
        slot: cython.size_t = self._slot(call.tag, self.context.rank)
        store(slot + 8, self.header)
        # Release: pairs with the load in `scan`, so whoever sees the sequence sees the entries.
        store(slot, call.tag + 1)
        self.records_written += 1
        self._wake(readers)
        prefetch(self._slot(call.tag + 1, self.context.rank))  # For a writer that runs ahead.
        while readers:
            readers &= readers - 1
            self.unread += 1
        return 0

    def _wake(self, readers: cython.size_t) -> cython.int:
        if not readers:
            return 0
        fence()  # With that in `ask_to_be_woken`: a sleeper sees our store, or we its bit.
        asleep: cython.size_t = load(self.base + ASLEEP)
        while asleep & readers and not compare_swap(self.base + ASLEEP, asleep, asleep & ~readers):
            asleep = load(self.base + ASLEEP)
        asleep &= readers
        rank: cython.long
        for rank in range(self.context.size if asleep else 0):
            if asleep >> rank & 1:
                self.actor.tell(self.context.world_rank(rank), WAKE_TOPIC, None)
        return 0

    # Reading.

    def scan(self, call: Call) -> cython.bint:
        """Update a call's `missing` and `by_message`, and say whether it can go on."""
        sequence: cython.size_t = call.tag + 1
        slot: cython.size_t = self._slot(call.tag, 0)
        silent: cython.size_t = self._unreachable() if self.context.has_failures() else 0
        before: cython.size_t = call.by_message
        rank: cython.long
        for rank in range(self.context.size):
            if call.missing >> rank & 1:
                # Read this first: if a later call has raised it, this one's record is complete.
                passed: cython.bint = load(self.base + SKIPPED + 8 * rank) >= sequence
                if load(slot + rank * SLOT_BYTES) == sequence:
                    call.missing ^= ONE << rank
                    self.unread -= 1
                elif passed or silent >> rank & 1:  # A receive from a silent rank raises.
                    call.missing ^= ONE << rank
                    call.by_message |= ONE << rank
        return not call.missing or call.by_message != before

    def entry(self, call: Call, source: cython.long, index: cython.long) -> cython.size_t:
        """Return the address of the entry that a source has written for the rank `index`."""
        slot: cython.size_t = self._slot(call.tag, source)
        header: cython.size_t = load(slot + 8)
        if header & LOW_HALF != call.signature:
            raise UnexplainedMismatch(source, header & LOW_HALF)
        body: cython.size_t = header >> 56
        start: cython.size_t = self._body(source, (body - 1) & (BODIES - 1)) if body else slot + 16
        offset: cython.Py_ssize_t = (header >> 32 & 0xFFFFFF) * index
        room: cython.Py_ssize_t = (BODY_BYTES - BODY_PADDING if body else SLOT_BYTES - 16) - 8
        if offset > room or offset + _size_of(load(start + offset)) > room:
            raise ProtocolError(f"rank {source} has written a malformed record")
        return start + offset

    def record(self, call: Call, source: cython.long, index: cython.long) -> Payload:
        """Return an entry as a payload, which is valid until the call ends."""
        entry: cython.size_t = self.entry(call, source, index)
        word: cython.size_t = load(entry)
        payload: Payload = of_memory(None, entry + 8, word & LOW_HALF)
        payload.form = word >> 48
        if word >> 32 & 0xFFFF:
            payload.meta = bytes_at(entry + 8 + payload.nbytes, word >> 32 & 0xFFFF)
        return payload

    def raise_floor(self, tag: cython.long) -> None:
        """Let the writers have the slots of all earlier calls."""
        store(self.base + FLOORS + self.context.rank * SLOT_BYTES, tag)

    def ask_to_be_woken(self) -> None:
        if not load(self.base + ASLEEP) & self.bit:
            add(self.base + ASLEEP, self.bit)
        fence()

    def _unreachable(self) -> cython.size_t:
        if self.context.revoked:
            return _everyone(self.context)
        if self.failure_generation != self.actor.node.failure_generation:
            self.failure_generation = self.actor.node.failure_generation
            rank: cython.long
            for rank in range(self.context.size):
                if self.context.world_rank(rank) in self.context.session.departed:
                    self.departed |= ONE << rank
        return self.departed

    def _slot(self, tag: cython.long, rank: cython.long) -> cython.size_t:
        return self.base + SLOTS + ((tag & (DEPTH - 1)) * self.context.size + rank) * SLOT_BYTES

    def _body(self, rank: cython.long, index: cython.size_t) -> cython.size_t:
        start: cython.size_t = self.base + SLOTS + DEPTH * self.context.size * SLOT_BYTES
        return start + (rank * BODIES + index) * BODY_BYTES + BODY_PADDING


def is_in_use(memory: Any, context: Context) -> bool:
    """Say whether any rank may still touch a segment's memory."""
    base: cython.size_t = array_address(memory)
    departed, lost = context.session.departed, context.session.node.lost
    rank: cython.long
    for rank in range(context.size):
        member = context.world_rank(rank)
        # A rank attaches only before it departs, but may leave afterwards.
        may_come = member not in departed or load(base + ATTACHED) >> rank & 1
        if may_come and not load(base + LEFT) >> rank & 1 and member not in lost:
            return True
    return False


def bytes_of(entry: cython.size_t, form: cython.int, nbytes: cython.Py_ssize_t) -> cython.size_t:
    """Return the address of an entry's bytes, or 0 unless it has just this form and size."""
    return entry + 8 if load(entry) == nbytes | cython.cast(cython.size_t, form) << 48 else 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _size_of(word: cython.size_t) -> cython.Py_ssize_t:
    return (word & LOW_HALF) + (word >> 32 & 0xFFFF)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _everyone(context: Context) -> cython.size_t:
    return (ONE << context.size) - 1


@cython.cfunc
def _write(entry: cython.size_t, payload: Payload) -> cython.int:
    meta_size: cython.size_t = len(payload.meta)
    payload.read(entry + 8)
    if meta_size:
        copy(entry + 8 + payload.nbytes, bytes_address(payload.meta), meta_size)
    store(entry, payload.nbytes | meta_size << 32 | cython.cast(cython.size_t, payload.form) << 48)
    return 0
