"""The unit that every transport carries, and its layout in memory.

    header (48 bytes) | meta, padded to 16 bytes | body (EAGER and DATA only)

The header's first word belongs to the transport; a ring keeps its ready flag there. A
header and 16 bytes of body share one cache line.

    EAGER        a message with all of its body; a ticket asks for a CTS at the match
    DATA         `nbytes` of a body, at the offset in `tag`
    EAGER_FIRST  a message whose DATA follows at once
    RTS          request to send: a message whose DATA follows a CTS
    RTS_SYNC     the same, but only a matching receive may answer it
    CTS          clear to send; `nbytes` is nonzero if the body is wanted, and `tag` if the
                 receiver has begun a direct transfer
    CREDIT       `nbytes` of eager messages were consumed
    WITHDRAW     take an unmatched message back; WITHDRAWN confirms it
    CONTROL      a topic and a value, as msgpack in `meta`
"""

from __future__ import annotations

import cython
from cython.cimports.actormpi.base.c_api import Header
from cython.cimports.actormpi.base.native import bytes_address, bytes_at, copy
from cython.cimports.libc.string import memcpy

from actormpi.base.errors import ProtocolError
from actormpi.base.operation import Operation

EAGER, DATA, EAGER_FIRST, RTS, RTS_SYNC, CTS, CREDIT, WITHDRAW, WITHDRAWN, CONTROL = range(10)
META_LIMIT = 16 * 1024


@cython.no_gc
@cython.freelist(64)
@cython.cclass
class Frame:
    kind: cython.int
    form: cython.int  # How the codec encoded the value.
    source: cython.long  # World ranks. A `dest` of -1 addresses the process itself.
    dest: cython.long
    context_id: cython.size_t
    tag: cython.long
    signature: cython.uint
    ticket: cython.uint
    nbytes: cython.Py_ssize_t
    meta: bytes
    body: cython.size_t  # Valid only during the call that passes the frame.
    serial: cython.size_t  # Its place in the order of arrival.
    keep: object
    waiting: Operation | None  # Finishes when this frame leaves a backlog.

    def body_size(self) -> cython.Py_ssize_t:
        return self.nbytes if self.kind <= DATA else 0

    def head_size(self) -> cython.Py_ssize_t:
        """Return the offset of the body, a multiple of 16."""
        return cython.sizeof(Header) + ((len(self.meta) + 15) & ~15)

    def size(self) -> cython.Py_ssize_t:
        return self.head_size() + self.body_size()

    def write_head(self, address: cython.size_t) -> None:
        """Write `head_size()` bytes, except for the transport's word."""
        header = cython.cast(cython.pointer[Header], address)
        header.kind = self.kind
        header.form = self.form
        header.meta_size = len(self.meta)
        header.source = self.source
        header.dest = self.dest
        header.context_id = self.context_id
        header.tag = self.tag
        header.signature = self.signature
        header.ticket = self.ticket
        header.nbytes = self.nbytes
        if self.meta:
            copy(address + cython.sizeof(Header), bytes_address(self.meta), len(self.meta))

    def write(self, address: cython.size_t) -> None:
        """Write `head_size() + body_size()` bytes, except for the transport's word."""
        # The body goes first: a reader is polling the header's cache line.
        memcpy(
            cython.cast(cython.p_void, address + self.head_size()),
            cython.cast(cython.p_void, self.body),
            self.body_size(),
        )
        self.write_head(address)

    def own_body(self) -> cython.int:
        """Copy the body, so that the frame can outlive the call."""
        self.keep = bytes_at(self.body, self.body_size())
        self.body = bytes_address(self.keep)
        return 0


def new_frame(kind: cython.int, source: cython.long, dest: cython.long) -> Frame:
    frame: Frame = Frame.__new__(Frame)
    frame.kind = kind
    frame.source = source
    frame.dest = dest
    frame.meta = b""
    return frame


def read_frame(address: cython.size_t, limit: cython.Py_ssize_t) -> Frame:
    """Return what `parse_frame` does, or raise `ProtocolError`."""
    frame: Frame | None = parse_frame(address, limit)
    if frame is None:
        raise ProtocolError(
            f"a header is malformed, or claims more than the {limit} bytes that hold it"
        )
    return frame


def parse_frame(address: cython.size_t, limit: cython.Py_ssize_t) -> Frame | None:
    """Parse a frame within `limit` bytes, or return None. The body stays in place."""
    if limit < cython.cast(cython.Py_ssize_t, cython.sizeof(Header)):
        return None
    header: Header = cython.cast(cython.pointer[Header], address)[0]
    frame: Frame = new_frame(header.kind, header.source, header.dest)
    frame.form = header.form
    frame.context_id = header.context_id
    frame.tag = header.tag
    frame.signature = header.signature
    frame.ticket = header.ticket
    frame.nbytes = header.nbytes
    head: cython.Py_ssize_t = cython.sizeof(Header) + ((header.meta_size + 15) & ~15)
    if frame.kind > CONTROL or frame.nbytes < 0 or frame.tag < 0 or header.meta_size > META_LIMIT:
        return None
    if frame.body_size() > limit - head:
        return None
    if header.meta_size:
        frame.meta = bytes_at(address + cython.sizeof(Header), header.meta_size)
    frame.body = address + head
    return frame
