"""Frames as records on a direct TCP stream.

    lengths (two words) | frames, each padded to 16 bytes | body

A record has a body if its last frame is the header of a DATA frame. Sealed, the frames and the
body are each followed by a tag, so that the header can be opened first and say where the body goes.

Invariant: no byte of a sealed record is decoded or delivered before its tag has verified.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import array_address
from cython.cimports.actormpi.base.frame import DATA, META_LIMIT, new_frame, read_frame
from cython.cimports.actormpi.base.native import bytes_address, bytes_at, copy, load, store
from cython.cimports.actormpi.transport.sealing import TAG_BYTES
from cython.cimports.actormpi.transport.socket_io import read_some, view_at, write_some

from actormpi.base.errors import ProtocolError
from actormpi.base.frame import Frame
from actormpi.base.payload import Payload
from actormpi.transport.link import Link
from actormpi.transport.sealing import Cipher

LENGTHS_BYTES = cython.declare(cython.Py_ssize_t, 16)
DATA_HEADER_BYTES = cython.declare(cython.Py_ssize_t, 48)
FRAMES_MAX_BYTES = cython.declare(cython.Py_ssize_t, 64 << 10)
# One end opens a body while the other seals the next. Such a record just fills three of the
# kernel's 64 KiB packets, which are what a write pays for.
SEALED_BODY_MAX_BYTES = 188 << 10
PLAIN_BODY_MAX_BYTES = 1 << 20
# A reader holds a whole sealed record. A plain body that must be copied is taken in parts.
BUFFER_BYTES = cython.declare(cython.Py_ssize_t, 256 << 10)
PART_MIN_BYTES = cython.declare(cython.Py_ssize_t, 64 << 10)
# Plain bytes that are read with a header cost a copy, if they turn out to be a large body.
READ_AHEAD_BYTES = cython.declare(cython.Py_ssize_t, 20 << 10)


class Scratch:
    """Memory for any record. Its pages cost nothing until they are used."""

    array: Any
    address: cython.size_t

    def __init__(self) -> None:
        # Zeros, because padding is sent. A malformed header may claim the longest meta.
        self.array = np.zeros(BUFFER_BYTES + META_LIMIT, np.uint8)
        self.address = array_address(self.array)


class RecordWriter:
    """Collects frames and writes them. It holds one record at most that the socket has refused."""

    fd: cython.int
    cipher: Cipher | None
    sealed: Scratch  # Shared by all writers.
    batch: Scratch  # The lengths, and the frames so far.
    lengths: Any
    batched: cython.Py_ssize_t
    unsent: bytes | None  # While this is set, the batch is empty and nothing is taken.
    unsent_from: cython.Py_ssize_t
    broken: cython.bint  # The connection has ended, as its reader will find. All is dropped.
    records: cython.size_t

    def __init__(self, fd: int, cipher: Cipher | None, sealed: Scratch) -> None:
        self.fd = fd
        self.cipher = cipher
        self.sealed = sealed
        self.batch = Scratch()
        self.lengths = view_at(self.batch.address, LENGTHS_BYTES)

    def add(self, frame: Frame) -> cython.bint:
        """Copy a frame into the batch, or return False if there is no room."""
        size: cython.Py_ssize_t = (frame.size() + 15) & ~15
        if not self._make_room(size):
            return False
        frame.write(self.batch.address + LENGTHS_BYTES + self.batched)
        self.batched += size
        return True

    def write_chunk(self, frame: Frame) -> cython.bint:
        """Write the batch and a DATA frame, or return False if there is no room."""
        if not self._make_room(DATA_HEADER_BYTES):
            return False
        frame.write_head(self.batch.address + LENGTHS_BYTES + self.batched)
        self.batched += DATA_HEADER_BYTES
        self._write_record(frame.body, frame.nbytes)
        return True

    def flush(self) -> cython.int:
        return self._write_record(0, 0) if self.batched else 0

    def resume(self) -> cython.int:
        """Write more of what the socket has refused."""
        if self.unsent is not None:
            left: cython.Py_ssize_t = len(self.unsent) - self.unsent_from
            start: cython.size_t = bytes_address(self.unsent) + self.unsent_from
            written: cython.Py_ssize_t = write_some(self.fd, start, left, 0, 0)
            self.broken = written < 0
            self.unsent_from += written
            if self.broken or written == left:
                self.unsent = None
        return 0

    def _make_room(self, nbytes: cython.Py_ssize_t) -> cython.bint:
        if self.batched + nbytes > FRAMES_MAX_BYTES:
            self.flush()
        return self.unsent is None

    def _write_record(self, body: cython.size_t, body_bytes: cython.Py_ssize_t) -> cython.int:
        head: cython.size_t = self.batch.address
        head_bytes: cython.Py_ssize_t = LENGTHS_BYTES + self.batched
        store(head, self.batched)
        store(head + 8, body_bytes)
        if self.cipher is not None:
            copy(self.sealed.address, head, LENGTHS_BYTES)
            end: cython.size_t = self.sealed.address + LENGTHS_BYTES
            end = self._seal(head + LENGTHS_BYTES, self.batched, end)
            if body_bytes:
                end = self._seal(body, body_bytes, end)
            head, head_bytes, body_bytes = self.sealed.address, end - self.sealed.address, 0
        self.batched = 0
        self.records += 1
        if self.broken:
            return 0
        written: cython.Py_ssize_t = write_some(self.fd, head, head_bytes, body, body_bytes)
        self.broken = written < 0
        if 0 <= written < head_bytes + body_bytes:
            # A copy, so that the caller's array is never in use after the call.
            self.unsent_from = 0
            if written < head_bytes:
                self.unsent = bytes_at(head + written, head_bytes - written)
                if body_bytes:
                    self.unsent += view_at(body, body_bytes)
            else:
                written -= head_bytes
                self.unsent = bytes_at(body + written, body_bytes - written)
        return 0

    def _seal(
        self, text: cython.size_t, nbytes: cython.Py_ssize_t, target: cython.size_t
    ) -> cython.size_t:
        """Return the end of what has been written at `target`."""
        assert self.cipher is not None
        self.cipher.seal(self.lengths, view_at(text, nbytes), view_at(target, nbytes + TAG_BYTES))
        return target + nbytes + TAG_BYTES


class RecordReader:
    """Reads records and delivers their frames. It raises `ProtocolError` at a bad one.

    After a `read`, call `deliver` until it returns False before using any other reader.
    """

    fd: cython.int
    link: Link
    cipher: Cipher | None
    opened: Scratch  # Shared by all readers.
    buffer: Scratch
    start: cython.size_t  # The bytes that have been read and not yet looked at.
    filled: cython.size_t
    # The present record: its lengths, the frames not yet delivered, and the size of its body.
    lengths: bytes
    cursor: cython.size_t
    end: cython.size_t
    body_bytes: cython.Py_ssize_t
    data: Frame | None  # Describes the part of that body which is still to come.
    bytes_in_place: cython.size_t  # Those that were never copied on their way to a receive.

    def __init__(self, fd: int, link: Link, cipher: Cipher | None, opened: Scratch) -> None:
        self.fd = fd
        self.link = link
        self.cipher = cipher
        self.opened = opened
        self.buffer = Scratch()
        self.start = self.filled = self.buffer.address

    def read(self) -> cython.Py_ssize_t:
        """Read once. Return the number of bytes, which may be 0, or -1 if the stream has ended."""
        wanted: cython.Py_ssize_t = READ_AHEAD_BYTES if self.cipher is None else FRAMES_MAX_BYTES
        count: cython.Py_ssize_t
        if self.data is not None:
            place: cython.size_t = self._place() if self.cipher is None else 0
            if place and self.start == self.filled:
                count = read_some(self.fd, place, self.data.nbytes)
                if count > 0:
                    self._deliver_part(0, count)
                return count
            # Stop behind the next header, so that no large part of a record needs moving.
            wanted = self.data.nbytes - (self.filled - self.start) + 256
        if self.start == self.filled or self.start > self.buffer.address + FRAMES_MAX_BYTES:
            self._compact()
        room: cython.Py_ssize_t = self.buffer.address + BUFFER_BYTES - self.filled
        count = read_some(self.fd, self.filled, min(wanted, room))
        if count > 0:
            self.filled += count
        return count

    def deliver(self) -> cython.bint:
        """Deliver one frame from what has been read. Say whether there was one."""
        if self.data is None:
            if self.cursor == self.end and not self._open_record():
                return False
            left: cython.Py_ssize_t = self.end - self.cursor
            frame: Frame
            if not self.body_bytes or left != DATA_HEADER_BYTES:
                frame = read_frame(self.cursor, left - DATA_HEADER_BYTES * (self.body_bytes > 0))
                self.cursor += (frame.size() + 15) & ~15
                self.link.hub.receive(self.link, frame)
                return True
            frame = read_frame(self.cursor, left + self.body_bytes)
            if frame.kind != DATA or frame.meta or frame.nbytes != self.body_bytes:
                raise ProtocolError(f"a body of {self.body_bytes} bytes does not fit its header")
            self.cursor, self.data = self.end, frame
        return self._deliver_plain_body() if self.cipher is None else self._deliver_sealed_body()

    def _open_record(self) -> cython.bint:
        have: cython.Py_ssize_t = self.filled - self.start
        if have < LENGTHS_BYTES:
            return False
        if self.start & 15:  # Behind a body of an odd size.
            self._compact()
        frames_bytes: cython.Py_ssize_t = load(self.start)
        body_bytes: cython.Py_ssize_t = load(self.start + 8)
        limit: cython.Py_ssize_t = (
            PLAIN_BODY_MAX_BYTES if self.cipher is None else SEALED_BODY_MAX_BYTES
        )
        fits: cython.bint = DATA_HEADER_BYTES <= frames_bytes <= FRAMES_MAX_BYTES
        if not fits or frames_bytes & 15 or not 0 <= body_bytes <= limit:
            raise ProtocolError("a record has lengths that none can have")
        size: cython.Py_ssize_t = frames_bytes + (0 if self.cipher is None else TAG_BYTES)
        if have < LENGTHS_BYTES + size:
            return False
        frames: cython.size_t = self.start + LENGTHS_BYTES
        if self.cipher is not None:
            self.lengths = bytes_at(self.start, LENGTHS_BYTES)
            text = view_at(self.opened.address, frames_bytes)
            self.cipher.open(self.lengths, view_at(frames, size), text)
            frames = self.opened.address
        self.start += LENGTHS_BYTES + size
        self.cursor, self.end, self.body_bytes = frames, frames + frames_bytes, body_bytes
        return True

    def _deliver_sealed_body(self) -> cython.bint:
        assert self.cipher is not None
        size: cython.Py_ssize_t = self.body_bytes + TAG_BYTES
        if self.filled < self.start + size:
            return False
        place: cython.size_t = self._place()
        text = view_at(place or self.opened.address, self.body_bytes)
        self.cipher.open(self.lengths, view_at(self.start, size), text)
        self.start += size
        self._deliver_part(0 if place else self.opened.address, self.body_bytes)
        return True

    def _deliver_plain_body(self) -> cython.bint:
        assert self.data is not None
        have: cython.Py_ssize_t = self.filled - self.start
        if have >= self.data.nbytes:
            have = self.data.nbytes
        elif not have:
            return False
        elif not self._place():
            if have < PART_MIN_BYTES:
                return False
            have &= ~4095  # So that a reduction gets whole, aligned elements.
        if self.start & 7:
            self._compact()
        self.start += have
        self._deliver_part(self.start - have, have)
        return True

    def _place(self) -> cython.size_t:
        """Return the address at which the rest of the body belongs, or 0 if it must be copied."""
        assert self.data is not None
        target: Payload | None = self.link.hub.destination(self.link, self.data)
        offset: cython.Py_ssize_t = self.data.tag
        if target is None or target.is_staged(offset) or target.run(offset) < self.data.nbytes:
            return 0
        return target.locate(offset)

    def _deliver_part(self, body: cython.size_t, nbytes: cython.Py_ssize_t) -> cython.int:
        """Deliver the body's next bytes. They are at `body`, or with 0 in their place already."""
        assert self.data is not None
        part: Frame = new_frame(DATA, self.data.source, self.data.dest)
        part.ticket, part.tag, part.nbytes, part.body = (
            self.data.ticket,
            self.data.tag,
            nbytes,
            body,
        )
        self.data.tag += nbytes
        self.data.nbytes -= nbytes
        if not self.data.nbytes:
            self.data = None
        if not body:
            self.bytes_in_place += nbytes
        return self.link.hub.receive(self.link, part)

    def _compact(self) -> cython.int:
        """Move the bytes that have not been looked at to the start of the buffer."""
        copy(self.buffer.address, self.start, self.filled - self.start)
        self.filled -= self.start - self.buffer.address
        self.start = self.buffer.address
        return 0
