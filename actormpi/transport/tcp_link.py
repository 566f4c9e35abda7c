"""The link that starts on ZeroMQ, and moves to a direct TCP stream once its pair is busy.

The ranks read and write that stream themselves, which saves two hand-overs to ZeroMQ's I/O
threads. ZeroMQ goes on sending heartbeats, and carries the two signals that set the stream up:

    INVITE  a port and a token, from the busy process. If both invite, the lower rank's counts.
    SWITCH  the key of the sender's direction; all its later frames take the stream. The inviter
            sends it once the token has come, and the other answers with its own.

Invariant: the stream is read only after the peer's SWITCH, which comes behind all that the peer
has sent through ZeroMQ. So frames keep their order, and without a connection nothing changes.
"""

from __future__ import annotations

import fcntl
import os
import socket
import sys
import termios
import time
from contextlib import suppress
from typing import cast

import cython
from cython.cimports.actormpi.base.frame import EAGER_FIRST
from cython.cimports.actormpi.transport.tcp_records import (
    PLAIN_BODY_MAX_BYTES,
    SEALED_BODY_MAX_BYTES,
)
from cython.cimports.actormpi.transport.zmq_link import ACK_NOW, INVITE, SWITCH

from actormpi.base.errors import ProtocolError
from actormpi.base.frame import Frame
from actormpi.transport.link import Hub, Poller, Stream
from actormpi.transport.progress import ProgressEngine
from actormpi.transport.sealing import KEY_BYTES, Cipher
from actormpi.transport.tcp_listener import StreamListener
from actormpi.transport.tcp_records import RecordReader, RecordWriter, Scratch
from actormpi.transport.zmq_link import ZmqLink, ZmqReceiver
from actormpi.transport.zmq_monitor import LINGER_SECONDS, Peer, traffic_on
from actormpi.transport.zmq_sockets import Sockets

# A pair is busy after 64 small frames or 256 KiB: by then ZeroMQ has cost more than a connection.
BUSY_BYTES = 256 << 10
FRAME_COST_BYTES = cython.declare(cython.Py_ssize_t, 4 << 10)
EAGER_MAX_BYTES = 1 << 20  # So much is written inside the sender's call.
SEALED_CHUNK_MIN_BYTES = cython.declare(cython.Py_ssize_t, 32 << 10)


class TcpLink(ZmqLink):
    streams_receiver: TcpReceiver
    bytes_until_busy: cython.Py_ssize_t  # Negative once either process has invited the other.
    invitation: bytes | None  # Ours, while it stands.
    connection: socket.socket | None
    writer: RecordWriter | None  # Set by our SWITCH,
    reader: RecordReader | None  # and by the peer's.
    blocked: cython.bint  # The socket is full, and the epoll set will say when it has room.
    unwritten: list[Stream]  # Sends whose last bytes wait for that.

    def __init__(self, hub: Hub, ranks: range, receiver: TcpReceiver, peer: Peer) -> None:
        super().__init__(hub, ranks, receiver, peer)
        self.streams_receiver = receiver
        self.bytes_until_busy = receiver.busy_bytes
        self.unwritten = []

    # Sending.

    def put(self, frame: Frame) -> cython.bint:
        if self.writer is None:
            self._count(frame.body_size())
            return ZmqLink.put(self, frame)
        added: cython.bint = self.writer.add(frame)
        if not self.unflushed:
            # As on ZeroMQ, the first frame leaves at once and those behind it at the next flush.
            if frame.kind != EAGER_FIRST:
                self.writer.flush()
            self.unflushed = True
            self.hub.schedule_poll()
        self._note_blocking()
        return added

    def put_chunk(self, frame: Frame, stream: Stream) -> cython.bint:
        if self.writer is None:
            self._count(frame.nbytes)
            return ZmqLink.put_chunk(self, frame, stream)
        # A plain body is written as it is. Sealed, the two ends work on different parts at once.
        size: cython.Py_ssize_t = self.chunk_limit
        if self.writer.cipher is not None:
            size = max(frame.nbytes, SEALED_CHUNK_MIN_BYTES)
        frame.nbytes = min(size, stream.payload.run(stream.offset), stream.end - stream.offset)
        written: cython.bint = self.writer.write_chunk(frame)
        self._note_blocking()
        return written

    def end_stream(self, stream: Stream) -> cython.int:
        if self.writer is None or stream.finished:
            return ZmqLink.end_stream(self, stream)
        if self.awaiting_ack:  # ZeroMQ may still be reading its first part.
            self.awaiting_ack.append((self.sent, stream))
        elif self.blocked:
            self.unwritten.append(stream)
        else:
            stream.finish()
        return 0

    def flush(self) -> cython.int:
        if self.writer is None:
            return ZmqLink.flush(self)
        self.writer.flush()
        self.unflushed = self.writer.unsent is not None
        return self._note_blocking()

    def _note_blocking(self) -> cython.int:
        assert self.writer is not None
        if self.blocked == (self.writer.unsent is not None):
            return 0
        self.blocked = not self.blocked
        self._select()
        if self.blocked:
            self.unflushed = True  # So that the progress thread knows of it.
            self.hub.schedule_poll()
        while self.unwritten and not self.blocked:
            self.unwritten.pop(0).finish()
        return 0

    # Receiving.

    def serve(self) -> cython.bint:
        """Write and read what the socket allows. Say whether anything has moved."""
        moved: cython.bint = False
        if self.blocked and self.writer is not None:
            self.writer.resume()
            self._note_blocking()
            moved = not self.blocked
        reader: RecordReader | None = self.reader
        count: cython.Py_ssize_t = 0 if reader is None else reader.read()
        if count < 0:  # ZeroMQ may still bring acknowledgements, and usually ends at once too.
            self.reader = None
            self._select()
            self.receiver.monitor.end_within(self.peer, LINGER_SECONDS)
        elif count > 0:
            self.streams_receiver.current = self
        return moved or count != 0

    def has_more(self) -> cython.bint:
        """The stream may hold more than ZeroMQ's connections, and has an end of its own."""
        return self.reader is not None and (not self.peer.timed_out or self.serve())

    # The change of path.

    def _count(self, nbytes: cython.Py_ssize_t) -> cython.int:
        if self.bytes_until_busy >= 0:
            self.bytes_until_busy -= FRAME_COST_BYTES + nbytes
            if self.bytes_until_busy < 0:
                self._invite()
        return 0

    def _invite(self) -> None:
        self.dial()
        with suppress(OSError):
            self.invitation = self.streams_receiver.stream_listener.invite(self._switch)
            self._transmit(INVITE, self.invitation, True)

    def take_signal(self, flags: cython.size_t, content: bytes) -> cython.int:
        if flags & INVITE:
            if self.connection is None and (not self.invitation or self.first < self.receiver.rank):
                self._withdraw()
                with suppress(OSError):
                    listener = self.streams_receiver.stream_listener
                    self.connection = listener.connect(self.peer.address.host, content)
            return 0
        if self.connection is None or self.reader is not None or len(content) != KEY_BYTES:
            raise ProtocolError("it has switched to a stream that does not exist")
        if self.writer is None:
            self._switch(self.connection)
        fd, opened = self.connection.fileno(), self.streams_receiver.opened
        self.reader = RecordReader(fd, self, self._cipher(content), opened)
        self._select()
        return 0

    def _switch(self, connection: socket.socket) -> None:
        """Send all later frames on `connection`."""
        receiver: TcpReceiver = self.streams_receiver
        receiver.stream_listener.release(connection)
        with suppress(OSError):  # The reader finds out if it has ended already.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection, self.invitation = connection, None
        self.peer.stream = connection.fileno()
        receiver.add_stream(connection.fileno(), self)
        self.dial()
        ZmqLink.flush(self)
        key = os.urandom(KEY_BYTES)
        self._transmit(SWITCH | ACK_NOW, key, True)
        self.writer = RecordWriter(connection.fileno(), self._cipher(key), receiver.sealed)
        self.chunk_limit = PLAIN_BODY_MAX_BYTES if receiver.plaintext else SEALED_BODY_MAX_BYTES
        self.eager_limit = EAGER_MAX_BYTES

    def _cipher(self, key: bytes) -> Cipher | None:
        return None if self.streams_receiver.plaintext else Cipher(key)

    def _select(self) -> None:
        self.receiver.epoll.select(self.peer.stream or 0, self.reader is not None, self.blocked)

    def _withdraw(self) -> None:
        self.bytes_until_busy = -1
        if self.invitation:
            self.streams_receiver.stream_listener.withdraw(self.invitation)
        self.invitation = None

    # The end.

    def close(self) -> None:
        if self.dead:
            return
        self._withdraw()
        self.unwritten.clear()
        if self.connection is not None:
            self.streams_receiver.stream_listener.release(self.connection)
            if self.writer is not None:
                self.flush()
                self.streams_receiver.remove_stream(self.connection.fileno())
                if not self.peer.timed_out:
                    _linger(self.connection, self.writer)
            self.connection.close()
        self.connection = self.writer = self.reader = self.peer.stream = None
        ZmqLink.close(self)

    def disown(self) -> None:
        if self.connection is not None:
            self.connection.close()
        if self is self.receiver.poller:
            self.streams_receiver.stream_listener.disown()
        ZmqLink.disown(self)


def _linger(connection: socket.socket, writer: RecordWriter) -> None:
    """Wait until the peer's kernel has all that was written, for as long as bytes still leave.

    Bytes that arrive at a closed socket make the kernel reset it, and drop what it has not sent.
    """
    with suppress(OSError):
        while traffic_on(connection.fileno()).seconds_since_send < LINGER_SECONDS:
            writer.resume()
            if writer.unsent is None:
                connection.shutdown(socket.SHUT_WR)  # This counts as one byte.
                unacknowledged = fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4))
                if int.from_bytes(unacknowledged, sys.byteorder) <= 1:
                    return
            try:
                if not connection.recv(1 << 20):  # The peer has closed, and reads no more.
                    return
            except BlockingIOError:
                time.sleep(0.001)


class TcpReceiver(ZmqReceiver):
    """Also serves all streams, from one epoll set, so a poll costs the same with any number."""

    stream_listener: StreamListener
    plaintext: cython.bint
    busy_bytes: cython.Py_ssize_t
    by_descriptor: dict[int, TcpLink]
    sealed: Scratch
    opened: Scratch
    current: TcpLink | None  # Has read bytes that may hold more frames.
    latest: TcpLink | None  # Was the last to deliver, so is the likeliest to be next.
    polls: cython.size_t
    zmq_descriptor: cython.int
    open_streams: Poller  # Registered with the engine while there is a stream.

    def __init__(self, hub: Hub, rank: int, sockets: Sockets) -> None:
        super().__init__(hub, rank, sockets)
        self.stream_listener = StreamListener(sockets.address.host, self.epoll)
        self.plaintext = sockets.job.plaintext
        self.busy_bytes = 0 if sockets.job.transport == "tcp" else BUSY_BYTES
        self.by_descriptor = {}
        self.sealed, self.opened = Scratch(), Scratch()
        self.zmq_descriptor = sockets.listener.fileno()
        self.open_streams = Poller()

    def new_link(self, ranks: range, peer: Peer) -> ZmqLink:
        return TcpLink(self.hub, ranks, self, peer)

    def add_stream(self, fd: int, link: TcpLink) -> None:
        # A poller keeps the progress thread reading while this rank computes, as ZeroMQ's thread
        # does. Otherwise sends that have finished would wait in the kernel of their sender, and
        # be lost if it died.
        if not self.by_descriptor:
            cast(ProgressEngine, self.hub).add_poller(self.open_streams)
        self.by_descriptor[fd] = link

    def remove_stream(self, fd: int) -> None:
        self.epoll.select(fd, False, False)
        del self.by_descriptor[fd]
        if not self.by_descriptor:
            cast(ProgressEngine, self.hub).remove_poller(self.open_streams)

    def poll(self) -> cython.bint:
        if self.current is not None and self._deliver_from(self.current):
            return True
        moved: cython.bint = False
        if not self.drained or self.cursor < self.end or self.ending:
            moved = ZmqReceiver.poll(self)
            if self.cursor < self.end or self.current is not None or not self.links:
                return True
        link: TcpLink | None = self.latest
        self.polls += 1
        if link is None or link.blocked or self.polls & 3 == 0:
            fd: cython.int = self.epoll.next_ready()
            if fd < 0:
                return moved
            if fd == self.zmq_descriptor:
                self.drained = False
                return ZmqReceiver.poll(self) or moved
            link = self.by_descriptor.get(fd)
            if link is None:
                self.stream_listener.handlers[fd]()
                return True
        if not link.serve():
            return moved
        if self.current is not None:
            self._deliver_from(link)
        return True

    def _deliver_from(self, link: TcpLink) -> cython.bint:
        reader: RecordReader | None = link.reader
        try:
            if reader is not None and reader.deliver():
                return True
        except ProtocolError as error:
            self.hub.lose(link, f"its stream is damaged: {error}")
        self.current = None
        self.latest = link
        return link.dead
