"""A single-producer, single-consumer queue of frames in shared memory.

    consumed | reader asleep | writer asleep | records: `capacity` bytes | overhang

The three words lie two cache lines apart. A record is a frame, padded to whole cache
lines. It is never split: one that starts near the end runs on into the overhang.

A record is ready when its first word holds the sequence number of its position. The reader
polls that word, so a small message costs one cache miss, and the reader writes nothing back
but, now and then, how much it has consumed.
"""

from __future__ import annotations

import cython
from cython.cimports.actormpi.base.frame import META_LIMIT, parse_frame
from cython.cimports.actormpi.base.native import (
    fence,
    load,
    load32,
    prefetch,
    preload,
    store,
    store32,
    swap,
)

from actormpi.base.frame import Frame
from actormpi.base.native import Mapping

LINE = cython.declare(cython.size_t, 64)
WRITE_PREFETCH_MAX_BYTES = cython.declare(cython.size_t, 4096)
READ_PREFETCH_MAX_BYTES = cython.declare(cython.size_t, 256)
# Offsets in a ring.
CONSUMED = cython.declare(cython.size_t, 0)
READER_ASLEEP = cython.declare(cython.size_t, 128)
WRITER_ASLEEP = cython.declare(cython.size_t, 256)
RECORDS = cython.declare(cython.size_t, 384)


def footprint(capacity: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """Return the bytes that a ring needs. A body may be up to an eighth of `capacity`."""
    return RECORDS + capacity + _largest_record(capacity) + LINE


@cython.cfunc
@cython.exceptval(check=False)
def _largest_record(capacity: cython.size_t) -> cython.size_t:
    return LINE + META_LIMIT + (capacity >> 3)


@cython.cfunc
@cython.exceptval(check=False)
def _record_size(frame: Frame) -> cython.size_t:
    return (frame.size() + 63) & ~63


@cython.cfunc
@cython.exceptval(check=False)
def _sequence(position: cython.size_t) -> cython.uint:
    return (position >> 6) + 1


class Ring:
    """One end of a ring: use either `write`, or `peek` and `consume`."""

    mapping: Mapping
    control: cython.size_t
    records: cython.size_t
    capacity: cython.size_t  # A power of two, 64 KiB or more.
    position: cython.size_t  # Bytes written, or consumed, so far.
    cleared: cython.size_t  # The last position that `_clear` has made safe.
    latest: cython.size_t  # The size of the record that was written, or consumed, last.
    published: cython.size_t  # The last known value of the `consumed` word.

    def __init__(self, mapping: Mapping, offset: int, capacity: int) -> None:
        self.mapping = mapping
        self.control = mapping.address + offset
        self.records = self.control + RECORDS
        self.capacity = capacity

    def write(self, frame: Frame) -> cython.bint:
        """Append a frame, or return False if the ring is full."""
        size: cython.size_t = _record_size(frame)
        end: cython.size_t = self.position + size
        if end + LINE > self.published + self.capacity:
            # Acquire: pairs with the store in `consume`, so the reader is done with this room.
            self.published = load(self.control + CONSUMED)
            if end + LINE > self.published + self.capacity:
                return False
        if end != self.cleared:
            self._clear(end)
        record: cython.size_t = self._at(self.position)
        frame.write(record)
        # Release: pairs with the load in `ready`, so the frame is visible with its number.
        store32(record, _sequence(self.position))
        self.position, self.latest = end, size
        # While this frame travels, prefetch the lines for the next but one, if of the same size.
        if (
            size <= WRITE_PREFETCH_MAX_BYTES
            and end + 2 * size + 4 * LINE <= self.published + self.capacity
        ):
            self._clear(end + size)
            line: cython.size_t
            for line in range(end + size + 3 * LINE, end + 2 * size + 3 * LINE, 64):
                prefetch(self._at(line))
        return True

    def _at(self, position: cython.size_t) -> cython.size_t:
        return self.records + (position & (self.capacity - 1))

    def _clear(self, position: cython.size_t) -> None:
        """See that the bytes of an old body do not look like a coming record's sequence number."""
        if load32(self._at(position)) == _sequence(position):
            store32(self._at(position), ~_sequence(position))
        self.cleared = position

    def next_line(self) -> cython.size_t:
        """Return where the next record goes, if the last took one cache line; else 0."""
        return self._at(self.position) if self.latest == LINE else 0

    def anticipate(self) -> None:
        """Fetch the rest of a short record while its first word is polled, and not after it."""
        line: cython.size_t
        if self.latest <= READ_PREFETCH_MAX_BYTES:
            for line in range(LINE, self.latest, 64):
                preload(self._at(self.position) + line)

    def ready(self) -> cython.bint:
        return load32(self._at(self.position)) == _sequence(self.position)

    def peek(self) -> Frame | None:
        """Return the frame that is `ready`, valid until `consume`; None if it is malformed."""
        return parse_frame(self._at(self.position), _largest_record(self.capacity))

    def consume(self, frame: Frame) -> cython.bint:
        """Free the frame's record, and say whether the writer needs waking."""
        self.latest = _record_size(frame)
        self.position += self.latest
        # A writer stops only when more than this is unpublished, so it is never left waiting.
        if self.position - self.published < self.capacity >> 3:
            return False
        self.published = self.position
        store(self.control + CONSUMED, self.position)
        return _needs_waking(self.control + WRITER_ASLEEP)

    def sleep_reader(self) -> None:
        """Ask to be woken by the next `write`. Then look once more, before sleeping."""
        swap(self.control + READER_ASLEEP, 1)
        fence()

    def sleep_writer(self) -> None:
        """Ask to be woken when room frees. Then `write` once more, before sleeping."""
        swap(self.control + WRITER_ASLEEP, 1)
        fence()

    def reader_needs_waking(self) -> cython.bint:
        return _needs_waking(self.control + READER_ASLEEP)


@cython.cfunc
@cython.exceptval(check=False)
def _needs_waking(flag: cython.size_t) -> cython.bint:
    # Pairs with the fence in `sleep_reader` and `sleep_writer`. Without both, each end
    # could miss the other's store, and one would sleep on work that is already there.
    fence()
    return load(flag) != 0 and swap(flag, 0) != 0
