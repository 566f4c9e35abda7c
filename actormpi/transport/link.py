"""The one interface of all transports: an ordered, reliable path to one process.

A transport implements `put` and `poll`; this class queues what `put` has no room for.
Frames leave in the order given, except that they may overtake the DATA of a stream, so
a large transfer never holds up a small message.
"""

from __future__ import annotations

from collections import deque

import cython
from cython.cimports.actormpi.base.frame import DATA, new_frame
from cython.cimports.actormpi.transport.policy import EAGER_MAX_BYTES

from actormpi.base.frame import Frame
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload, Pin
from actormpi.transport.reactor import Reactor

CHUNK_MIN_BYTES = cython.declare(cython.Py_ssize_t, 16 << 10)
# What one stream may send before the next has a turn.
STREAK_MAX_BYTES = cython.declare(cython.Py_ssize_t, 4 << 20)


class Hub:
    """What a link needs of the progress engine that drives it."""

    reactor: Reactor
    delivering: cython.bint
    oversubscribed: cython.bint  # Other processes need this one's cores, so polling yields.
    throttled: cython.bint  # Polling would use up a CPU quota, so a wait sleeps at once.
    batching: cython.bint  # Some link may set `unflushed`.
    next_line: cython.size_t  # The cache line of a ring that is likely to be written next, or 0.

    def receive(self, link: Link, frame: Frame) -> cython.int:
        """Take an arriving frame, whose body is aligned to 16 bytes (that of DATA, to 8)."""
        return 0

    def lose(self, link: Link, reason: str) -> cython.int:
        """Give up on the link's process, once all that it sent has been received."""
        return 0

    def destination(self, link: Link, frame: Frame) -> Payload | None:
        """Return where a DATA frame's body goes, if the link may put it there itself.

        The link asks anew for each part, and then delivers the frame with `body` 0.
        """
        return None

    def reject(self, link: Link, fault: str) -> cython.int:
        return self.lose(link, f"it sent a malformed frame: {fault}")

    def schedule_poll(self) -> cython.int:
        """See that all links are polled soon, by whoever drives the engine."""
        return 0

    def sleep_until(self, time: cython.long) -> cython.int:
        """Until then have waits sleep and not poll, because an I/O thread needs the core."""
        return 0


class Poller:
    """Something that the engine polls: a link, or shared memory that an operation waits on."""

    def poll(self) -> cython.bint:
        """Take one step, such as passing a frame to `hub.receive`. Say whether there was one."""
        return False

    def arm(self) -> cython.int:
        """See that the reactor's descriptor turns readable at the next change. A poll follows."""
        return 0


class Transfer(Pin):
    """A transport's part in moving the body that an RTS announces."""

    direct: cython.bint  # The body moves without frames.

    def arrived(self) -> cython.int:
        """At the receiver: all of the body has come."""
        return 0

    def begin(self) -> cython.int:
        """At the sender: the receiver has taken it up. Finish the stream, or send what is left."""
        return 0

    def end(self) -> cython.int:
        """It is no longer wanted."""
        return 0


class Stream(Operation):
    """The bytes `offset:end` of a payload, on their way out as DATA frames."""

    payload: Payload
    origin: cython.long
    dest: cython.long
    ticket: cython.uint
    offset: cython.Py_ssize_t
    end: cython.Py_ssize_t
    transfer: Transfer | None


class Link(Poller):
    hub: Hub
    ranks: range  # The world ranks at the other end.
    first: cython.long
    stop: cython.long
    whole_limit: cython.Py_ssize_t  # The largest body of an EAGER frame,
    eager_limit: cython.Py_ssize_t  # of a message sent eagerly,
    chunk_limit: cython.Py_ssize_t  # and of a DATA frame.
    remote: cython.bint
    dead: cython.bint
    pending: cython.bint  # `pump` has work to do.
    unflushed: cython.bint  # `flush` has work to do.
    backlog: deque[Frame]
    copying: cython.bint  # A transfer is under way.
    queued: cython.bint  # The backlog is not empty.
    streams: deque[Stream]
    streak: cython.Py_ssize_t

    def __init__(self, hub: Hub, ranks: range) -> None:
        self.hub = hub
        self.ranks = ranks
        self.remote = True
        self.first = ranks.start
        self.stop = ranks.stop
        self.whole_limit = 16 << 10
        self.eager_limit = EAGER_MAX_BYTES
        self.chunk_limit = 64 << 10
        self.backlog = deque()
        self.streams = deque()

    # What a transport implements.

    def put(self, frame: Frame) -> cython.bint:
        """Take a copy of the frame, or return False if there is no room for it now."""
        return False

    def put_chunk(self, frame: Frame, stream: Stream) -> cython.bint:
        """Put a DATA frame. A transport that keeps its body must pin `stream.payload`."""
        return self.put(frame)

    def end_stream(self, stream: Stream) -> cython.int:
        """All chunks are put. Finish the stream, once nothing reads its payload."""
        return stream.finish()

    def prepare_rts(self, stream: Stream) -> cython.int:
        """Set `stream.transfer`, if the receiver could fetch this body itself."""
        return 0

    def fetch(self, rts: Frame, target: Payload | None) -> Transfer | None:
        """Take up the sender's transfer, if any. Bytes go into `target`, or up as DATA."""
        return None

    def flush(self) -> cython.int:
        """Send what `put` has held back. Called at each wait and turn while `unflushed`."""
        return 0

    def shares_core(self, core: cython.int, time: cython.long) -> cython.bint:
        """Note that a spin on `core` was in vain. Say whether the peer's just was, on the same."""
        return False

    def share(self, address: cython.size_t) -> cython.bint:
        """If this is `alloc` memory that the peer can map, see that it does, and say so."""
        return False

    def mapped(self, address: cython.size_t, nbytes: cython.Py_ssize_t) -> cython.size_t:
        """Return where a range of the peer's `alloc` memory lies in this process, or 0."""
        return 0

    def reachable(self) -> cython.bint:
        """Say whether `copy_cma` is likely to work."""
        return False

    def copy_cma(
        self,
        here: cython.size_t,
        there: cython.size_t,
        nbytes: cython.Py_ssize_t,
        outward: cython.bint,
    ) -> cython.bint:
        """Copy to or from the peer's memory by cross-memory attach. Say whether that worked."""
        return False

    def attach(self, reactor: Reactor) -> None:
        """Register descriptors and timers, once the link has joined the engine."""

    def detach(self, reactor: Reactor) -> None:
        """Undo `attach`, ahead of `close`."""

    def close(self) -> None:
        """Release what the link holds. It is detached, and will not be used again."""
        self.dead = True
        self.pending = self.queued = self.unflushed = False
        self.backlog.clear()
        self.streams.clear()

    def disown(self) -> None:
        """In a forked child, close inherited descriptors without disturbing the parent."""

    # What the layers above call.

    def send(self, frame: Frame) -> cython.bint:
        """Put the frame if it is next in order, and say whether it went."""
        return not self.queued and not self.dead and self.put(frame)

    def queue(self, frame: Frame, waiting: Operation | None) -> cython.int:
        """Send the frame now or later, and then finish `waiting`."""
        if self.send(frame):
            return 0 if waiting is None else waiting.finish()
        if not self.dead:
            frame.own_body()
            frame.waiting = waiting
            self.backlog.append(frame)
            self.pending = self.queued = True
            self.hub.schedule_poll()
        return 0

    def stream(self, stream: Stream) -> cython.int:
        """Send a stream's bytes, the first `eager_limit` of them at once if there is room."""
        if self.dead:
            return 0
        self.streams.append(stream)
        self.pending = True
        while stream.offset < self.eager_limit and len(self.streams) == 1 and Link.pump(self):
            pass
        return self.hub.schedule_poll() if self.pending else 0

    def pump(self) -> cython.bint:
        """Put the backlog, or else one chunk. Say whether anything went."""
        moved: cython.bint = self._pump_backlog() if self.queued else self._pump_stream()
        self.pending = self.queued or self.copying or len(self.streams) > 0
        return moved

    def _pump_backlog(self) -> cython.bint:
        moved: cython.Py_ssize_t = 0
        while self.queued and moved < 256:
            frame: Frame = self.backlog[0]
            if not self.put(frame) or self.dead:
                break
            self.backlog.popleft()
            self.queued = len(self.backlog) > 0
            moved += 1
            if frame.waiting is not None:
                frame.waiting.finish()
        return moved > 0

    def _pump_stream(self) -> cython.bint:
        if not self.streams:
            return False
        stream: Stream = self.streams[0]
        if not stream.finished and stream.offset < stream.end:
            # In quarters, so that the receiver empties one chunk while the next is filled.
            size: cython.Py_ssize_t = max((stream.payload.nbytes >> 2) & ~4095, CHUNK_MIN_BYTES)
            frame: Frame = new_frame(DATA, stream.origin, stream.dest)
            frame.ticket = stream.ticket
            frame.tag = stream.offset
            frame.nbytes = min(
                size,
                self.chunk_limit,
                stream.end - stream.offset,
                stream.payload.run(stream.offset),
            )
            frame.body = stream.payload.locate(stream.offset)
            if not self.put_chunk(frame, stream) or self.dead:
                return False
            stream.offset += frame.nbytes
            self.streak += frame.nbytes
        if stream.finished or stream.offset == stream.end:
            self.streams.popleft()
            self.streak = 0
            self.end_stream(stream)
        elif self.streak >= STREAK_MAX_BYTES:
            self.streams.rotate(-1)
            self.streak = 0
        return True


class LocalLink(Link):
    """The in-process transport: the receiver copies straight from the sender's memory."""

    def __init__(self, hub: Hub, ranks: range) -> None:
        super().__init__(hub, ranks)
        self.remote = False
        self.whole_limit = self.eager_limit
        self.chunk_limit = 1 << 20

    def share(self, address: cython.size_t) -> cython.bint:
        return True

    def mapped(self, address: cython.size_t, nbytes: cython.Py_ssize_t) -> cython.size_t:
        return address

    def put(self, frame: Frame) -> cython.bint:
        # An answer to a delivery waits for the next poll, so that deliveries never nest.
        if self.hub.delivering:
            return False
        self.hub.receive(self, frame)
        return True
