"""The link to a process on another host, over ZeroMQ.

Each ZeroMQ message starts with four words. Then come frames, each padded to 16 bytes.

    sender        the first rank of the process that sent it
    flags         FIRST: an empty part follows, by which the receiver learns the connection
                  BODY: the last frame is DATA, and its body follows as a part of its own
                  ACK_NOW: acknowledge this message at once
                  INVITE, SWITCH: a part follows with a signal about a direct TCP stream
    position      the bytes of frames that came before; a gap fails the link
    acknowledged  the bytes of frames that the sender has taken from the receiver

Invariant: at most UNACKED_MAX_BYTES, plus one frame, are unacknowledged. That bounds
ZeroMQ's queues at both ends. An acknowledgement needs no room, so it is never blocked.
"""

from __future__ import annotations

from collections import deque
from typing import Any
from weakref import ref

import cython
import numpy as np
import zmq
import zmq.backend
from cython.cimports.actormpi.base.arrays import array_address, array_at
from cython.cimports.actormpi.base.frame import DATA, EAGER_FIRST, META_LIMIT, read_frame
from cython.cimports.actormpi.base.native import bytes_at, load, now, store

from actormpi.base.errors import ProtocolError, report
from actormpi.base.events import Epoll
from actormpi.base.frame import Frame
from actormpi.base.payload import Payload, Pin
from actormpi.transport.link import Hub, Link, Stream
from actormpi.transport.zmq_monitor import Peer, PeerMonitor
from actormpi.transport.zmq_sockets import PART_MAX_BYTES, Address, Sockets

FIRST, BODY, ACK_NOW, INVITE, SWITCH = 1, 2, 4, 8, 16
WITH_PART = cython.declare(cython.size_t, FIRST | BODY | INVITE | SWITCH)
PREFIX_BYTES = cython.declare(cython.Py_ssize_t, 32)
DATA_HEADER_BYTES = cython.declare(cython.Py_ssize_t, 48)  # A header, for DATA has no meta.
BATCH_MAX_BYTES = cython.declare(cython.Py_ssize_t, 64 << 10)  # With the prefix.
UNACKED_MAX_BYTES = cython.declare(cython.size_t, 8 << 20)
# Up to here a copy costs less than the round trips of an RTS and of a zero-copy send.
EAGER_MAX_BYTES = cython.declare(cython.Py_ssize_t, 2 << 20)
CURVE_CHUNK_BYTES = 256 << 10  # Small enough that one end decrypts while the other encrypts.
ZERO_COPY_MIN_BYTES = cython.declare(cython.Py_ssize_t, 128 << 10)  # Else a copy is cheaper.
SLEEP_MIN_BYTES = cython.declare(cython.Py_ssize_t, 256 << 10)
SLEEP_NS = cython.declare(cython.long, 2_000_000)  # Waits sleep for so long after such a chunk.

_BYTE = np.dtype(np.uint8)
_send: Any = zmq.backend.Socket.send  # Without the wrapper, whose options we do not use.
_EVENTS, _RCVMORE = zmq.EVENTS, zmq.RCVMORE
_LAST, _MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)


class ZeroCopyPin(Pin):
    """A run of a payload that ZeroMQ's thread reads in place."""

    payload: Payload
    offset: cython.Py_ssize_t
    view: Any  # A weak reference to the array that ZeroMQ holds until it has done.

    def shut(self) -> cython.bint:
        return self.view() is None


class ZmqLink(Link):
    """Sends to one process. What arrives from it comes through the `ZmqReceiver`."""

    receiver: ZmqReceiver
    peer: Peer
    caller: Any  # The socket, once there is one.
    batch: Any
    batch_address: cython.size_t
    batched: cython.Py_ssize_t  # Bytes of frames in the batch.
    sent: cython.size_t
    acknowledged: cython.size_t
    received: cython.size_t
    reported: cython.size_t  # What the peer has been told of `received`.
    starting: cython.bint  # The stream being put was started by this very call.
    awaiting_ack: deque[tuple[int, ZeroCopyPin | Stream]]  # Each with the position that ends it.
    last_message: cython.long  # The receiver's count of messages when this link last had one.
    draining: cython.bint  # Lost as soon as all that it sent has been delivered.

    def __init__(self, hub: Hub, ranks: range, receiver: ZmqReceiver, peer: Peer) -> None:
        super().__init__(hub, ranks)
        self.receiver = receiver
        self.peer = peer
        self.chunk_limit = (
            PART_MAX_BYTES if receiver.monitor.sockets.job.plaintext else CURVE_CHUNK_BYTES
        )
        self.eager_limit = EAGER_MAX_BYTES
        self.awaiting_ack = deque()

    def dial(self) -> None:
        """Connect, unless that has been done."""
        if self.caller is None and not self.dead:
            self.caller = self.receiver.monitor.dial(self.peer)
            self.batch = np.zeros(BATCH_MAX_BYTES, _BYTE)  # Padding must not carry old memory out.
            self.batch_address = array_address(self.batch)
            self._transmit(FIRST, b"", True)

    def put(self, frame: Frame) -> cython.bint:
        if not self._has_room():
            return False
        frame.write(self._reserve(frame.head_size() + frame.body_size()))
        if self.unflushed:
            return True
        # The first frame since a flush leaves at once, and those behind it wait for the next.
        # An EAGER_FIRST leaves with its first chunk.
        self.unflushed = True
        if frame.kind != EAGER_FIRST:
            self._transmit(0, None, True)
        self.hub.schedule_poll()
        return True

    def put_chunk(self, frame: Frame, stream: Stream) -> cython.bint:
        if not self._has_room():
            return False
        # A message costs two threads a wake-up, so chunks are larger than a ring's.
        run: cython.Py_ssize_t = stream.payload.run(stream.offset)
        frame.nbytes = min(run, stream.end - stream.offset, self.chunk_limit)
        last: cython.bint = stream.offset + frame.nbytes == stream.end
        urgent: cython.bint = last and self._needs_ack(stream)
        if frame.nbytes <= self.whole_limit and not urgent:
            frame.write(self._reserve(frame.head_size() + frame.nbytes))
            self._transmit(0, None, True)
            return True
        pin: ZeroCopyPin = ZeroCopyPin.__new__(ZeroCopyPin)
        owner: object = None
        if frame.nbytes >= ZERO_COPY_MIN_BYTES and stream.end > self.eager_limit:
            owner = stream.payload.pin(stream.offset, pin)
        body = array_at(frame.body, frame.nbytes, _BYTE, stream if owner is None else owner)
        frame.write_head(self._reserve(DATA_HEADER_BYTES))
        self.receiver.leave_core_to_io_thread(frame.nbytes)
        self._transmit(BODY | ACK_NOW if urgent else BODY, body, owner is None)
        if owner is not None:
            pin.payload = stream.payload
            pin.offset = stream.offset
            pin.view = ref(body)
            self.awaiting_ack.append((self.sent, pin))
        return True

    def stream(self, stream: Stream) -> cython.int:
        self.starting = not self.streams
        try:
            return Link.stream(self, stream)
        finally:
            self.starting = False

    def end_stream(self, stream: Stream) -> cython.int:
        if stream.finished or not self._needs_ack(stream):
            return stream.finish()
        self.awaiting_ack.append((self.sent, stream))
        return 0

    def flush(self) -> cython.int:
        self.unflushed = False
        return self._transmit(0, None, True) if self.batched else 0

    def poll(self) -> cython.bint:
        return self is self.receiver.poller and self.receiver.poll()

    def take_signal(self, flags: cython.size_t, content: bytes) -> cython.int:
        raise ProtocolError("it wants a direct stream, which the transport zmq does not have")

    def has_more(self) -> cython.bint:
        """Say whether frames may still come, though ZeroMQ's connection has ended."""
        return False

    def close(self) -> None:
        if self.dead:
            return
        self.flush()
        super().close()
        self.awaiting_ack.clear()
        self.caller = self.batch = None
        self.receiver.remove(self)

    def disown(self) -> None:
        if self is self.receiver.poller:
            self.receiver.monitor.sockets.disown()
            self.receiver.epoll.close()
            self.receiver.poller = None
        Link.close(self)

    def _has_room(self) -> cython.bint:
        if self.caller is None:
            self.dial()
        return self.sent - self.acknowledged < UNACKED_MAX_BYTES

    def _reserve(self, nbytes: cython.Py_ssize_t) -> cython.size_t:
        """Return the address of room at the end of the batch."""
        size: cython.Py_ssize_t = (nbytes + 15) & ~15
        if PREFIX_BYTES + self.batched + size > BATCH_MAX_BYTES:
            self._transmit(0, None, True)
        self.batched += size
        return self.batch_address + PREFIX_BYTES + self.batched - size

    def _needs_ack(self, stream: Stream) -> cython.bint:
        """Say whether ZeroMQ may still read the payload, or this rank may close before it left."""
        return stream.end > (self.eager_limit if self.starting else 0)

    def _transmit(self, flags: cython.size_t, part: object, copy_part: cython.bint) -> cython.int:
        """Send the batch, and `part` behind it."""
        store(self.batch_address, self.receiver.rank)
        store(self.batch_address + 8, flags)
        store(self.batch_address + 16, self.sent)
        store(self.batch_address + 24, self.received)
        message = bytes_at(self.batch_address, PREFIX_BYTES + self.batched)
        self.reported = self.received
        self.sent += self.batched
        self.batched = 0
        try:
            if part is None:
                _send(self.caller, message, _LAST)
            else:
                self.sent += len(part)  # type: ignore[arg-type]
                _send(self.caller, message, _MORE)
                _send(self.caller, part, _LAST, copy_part)
        except zmq.Again:
            pass  # The connection has ended, as its monitor is about to tell.
        return 0

    def _take_prefix(self, address: cython.size_t, nbytes: cython.size_t) -> cython.int:
        """Account for a message that holds `nbytes` of frames."""
        acknowledged: cython.size_t = load(address + 24)
        if load(address + 16) != self.received:
            raise ProtocolError("a message was lost on the way")
        if not self.acknowledged <= acknowledged <= self.sent:
            raise ProtocolError("it acknowledged what was never sent")
        self.received += nbytes
        self.acknowledged = acknowledged
        while self.awaiting_ack and self.awaiting_ack[0][0] <= acknowledged:
            _, held = self.awaiting_ack.popleft()
            if isinstance(held, ZeroCopyPin):
                pin: ZeroCopyPin = held
                pin.payload.unpin(pin.offset, pin)
            else:
                held.finish()
        if load(address + 8) & ACK_NOW or self.received - self.reported >= UNACKED_MAX_BYTES // 4:
            self.dial()
            self._transmit(0, None, True)
        return 0


class ZmqReceiver:
    """Hands each frame that reaches the listener to the link of its sender."""

    hub: Hub
    rank: cython.long
    monitor: PeerMonitor
    ending: dict[Peer, float]  # The monitor's dictionary, at hand for each poll.
    listener: Any
    links: dict[int, ZmqLink]  # By first rank.
    poller: ZmqLink | None  # The one link whose `poll` serves all.
    messages: cython.long
    drained: cython.bint
    epoll: Epoll  # Holds the listener's descriptor, and those of any direct streams.
    buffer: Any
    # The message in hand: its sender, the frames not yet delivered, and a separate body.
    sender: ZmqLink | None
    cursor: cython.size_t
    end: cython.size_t
    body: Any

    def __init__(self, hub: Hub, rank: int, sockets: Sockets) -> None:
        self.hub = hub
        self.rank = rank
        self.monitor = PeerMonitor(sockets, rank, hub)
        self.ending = self.monitor.ending
        self.listener = sockets.listener
        self.epoll = Epoll()
        self.epoll.add(sockets.listener.fileno())
        hub.reactor.add_reader(self.epoll.fd, lambda: self.hub.schedule_poll())
        self.links = {}
        self.buffer = np.empty(BATCH_MAX_BYTES + META_LIMIT, _BYTE)

    def add(self, ranks: range, address: Address) -> ZmqLink:
        """Return the link to the process that listens at `address`."""
        peer = Peer(ranks.start, address)
        link = self.poller = self.links[ranks.start] = self.new_link(ranks, peer)
        self.monitor.add(peer, link.dial)
        return link

    def new_link(self, ranks: range, peer: Peer) -> ZmqLink:
        return ZmqLink(self.hub, ranks, self, peer)

    def remove(self, link: ZmqLink) -> cython.int:
        del self.links[link.first]
        if link is self.poller:
            self.poller = next(iter(self.links.values()), None)
        if not self.links:
            self.hub.reactor.remove_reader(self.epoll.fd)
            self.epoll.close()
        self.monitor.remove(link.peer)
        return 0

    def poll(self) -> cython.bint:
        """Deliver one frame, or lose one link. Say whether anything happened."""
        try:
            if self.cursor >= self.end:
                waiting: cython.bint = self._has_message()
                if self.ending and self._lose_one(waiting):
                    return True
                if not waiting:
                    return False
                self._take_message()
            if self.cursor < self.end:
                self._deliver()
        except ProtocolError as error:
            self.cursor = self.end
            if self.sender is None:
                report(f"a process of this job sent a malformed message: {error}")
            else:
                self.hub.lose(self.sender, f"it sent a malformed frame: {error}")
        return True

    def leave_core_to_io_thread(self, nbytes: cython.Py_ssize_t) -> cython.int:
        """While large chunks move and cores are few, have waits sleep instead of polling."""
        if nbytes >= SLEEP_MIN_BYTES and self.hub.oversubscribed:
            self.hub.sleep_until(now() + SLEEP_NS)
        return 0

    def _has_message(self) -> cython.bint:
        # Once ZeroMQ has found nothing, its descriptor tells of any change, at a lower cost.
        if self.drained and self.epoll.next_ready() < 0:
            return False
        self.drained = not self.listener.get(_EVENTS)
        return not self.drained

    def _take_message(self) -> cython.int:
        self.sender = self.body = None
        self.messages += 1
        size: cython.Py_ssize_t = self.listener.recv_into(self.buffer)
        address: cython.size_t = array_address(self.buffer)
        if size < PREFIX_BYTES:
            raise ProtocolError(f"a message of {size} bytes is shorter than its prefix")
        flags: cython.size_t = load(address + 8)
        part: Any = None
        if flags & WITH_PART and self.listener.get(_RCVMORE):
            part = self.listener.recv(0, False)
        link: ZmqLink | None = self.links.get(load(address))
        if link is None:  # It has been lost.
            return 0
        self.sender = link
        link.last_message = self.messages
        if size > BATCH_MAX_BYTES or size & 15 or (part is None and flags & WITH_PART):
            raise ProtocolError(f"a message of {size} bytes has not the form that it claims")
        if flags & FIRST:
            self.monitor.arrive(link.peer, part.get(zmq.SRCFD))
        elif flags & BODY:
            self.body = np.frombuffer(part, _BYTE)
            self.leave_core_to_io_thread(len(part))
        self.cursor = address + PREFIX_BYTES
        self.end = address + size
        link._take_prefix(address, size - PREFIX_BYTES + (0 if part is None else len(part)))
        if flags & (INVITE | SWITCH) and not link.dead:
            link.take_signal(flags, bytes(part))
        return 0

    def _deliver(self) -> cython.int:
        link: ZmqLink | None = self.sender
        if link is None or link.dead:
            self.cursor = self.end
            return 0
        left: cython.Py_ssize_t = self.end - self.cursor
        frame: Frame
        if self.body is None or left != DATA_HEADER_BYTES:
            frame = read_frame(self.cursor, left if self.body is None else left - DATA_HEADER_BYTES)
            self.cursor += (frame.head_size() + frame.body_size() + 15) & ~15
            return self.hub.receive(link, frame)
        body, self.body = self.body, None
        # Whatever the header claims, `buffer` is long enough for the longest meta.
        frame = read_frame(self.cursor, left + len(body))
        if frame.kind != DATA or frame.meta or frame.nbytes != len(body):
            raise ProtocolError(f"a body of {len(body)} bytes does not fit its header")
        self.cursor = self.end
        frame.body = array_address(body)
        return self.hub.receive(link, frame)

    def _lose_one(self, waiting: cython.bint) -> cython.bint:
        """Lose a link whose connection has ended, if nothing of it is left in the listener."""
        for peer in self.monitor.overdue():
            link: ZmqLink = self.links[peer.rank]
            if not link.draining:
                # Look at the listener again: the end may be more recent than the last look.
                link.draining = True
                link.last_message = self.messages
                return True
            # The listener serves its connections in turn, so one with a message is not passed by.
            emptied = not waiting or self.messages - link.last_message > 2 * len(self.links)
            if emptied and not link.has_more():
                self.hub.lose(link, "its process has ended, or the network to it is cut")
                return True
        return False
