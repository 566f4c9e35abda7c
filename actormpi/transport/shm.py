"""The link to a process on this host: a ring each way, and a Unix socket.

The socket is the doorbell that wakes a sleeping peer, and its end is the peer's death.
"""

from __future__ import annotations

import os
from contextlib import suppress
from socket import MSG_NOSIGNAL, recv_fds
from socket import socket as Socket

import cython
from cython.cimports.actormpi.transport.ring import footprint

from actormpi.base.frame import Frame
from actormpi.base.native import Mapping
from actormpi.transport.link import Hub, Link
from actormpi.transport.reactor import Reactor
from actormpi.transport.ring import Ring


def rings_size(capacity: int) -> int:
    """Return the bytes of shared memory that a link's rings need."""
    return 2 * footprint(capacity)


class ShmLink(Link):
    inbound: Ring
    outbound: Ring
    socket: Socket

    def __init__(
        self, hub: Hub, ranks: range, bell: Socket, memory: Mapping, capacity: int, lower: bool
    ) -> None:
        """`lower` says whether this end is the process with the lower ranks."""
        super().__init__(hub, ranks)
        rings = Ring(memory, 0, capacity), Ring(memory, footprint(capacity), capacity)
        self.outbound, self.inbound = rings if lower else rings[::-1]
        self.socket = bell
        self.chunk_limit = min(self.chunk_limit, capacity // 8)
        self.whole_limit = min(self.whole_limit, self.chunk_limit)

    def put(self, frame: Frame) -> cython.bint:
        if not self.outbound.write(frame):
            return False
        self.hub.next_line = self.outbound.next_line()
        self.wake_sleeper()
        return True

    def poll(self) -> cython.bint:
        self.inbound.anticipate()
        if not self.inbound.ready() or self.dead:
            return False
        frame: Frame | None = self.inbound.peek()
        if frame is None:
            self.hub.reject(self, "its header makes no sense")
            return True
        try:
            self.hub.receive(self, frame)
        finally:
            if self.inbound.consume(frame):
                self.wake_peer()
        return True

    def arm(self) -> cython.int:
        self.inbound.sleep_reader()
        if self.pending:
            self.outbound.sleep_writer()
        return 0

    def wake_sleeper(self) -> cython.int:
        return self.wake_peer() if self.outbound.reader_needs_waking() else 0

    def wake_peer(self) -> cython.int:
        # A full socket will wake the peer anyway, and `check` deals with a closed one.
        with suppress(OSError):
            self.socket.send(b"!", MSG_NOSIGNAL)
        return 0

    def check(self) -> cython.int:
        if not self.read_socket():
            while self.poll() or self.pump():
                pass
            self.hub.lose(self, "its process has ended")
        return self.hub.schedule_poll()

    def read_socket(self) -> cython.bint:
        """Empty the socket, and say whether its other end is still open."""
        while not self.dead:
            try:
                note, fds, _, _ = recv_fds(self.socket, 64, 1)
            except BlockingIOError:
                return True
            except ConnectionError:  # Raised once, ahead of what is still queued.
                continue
            for fd in fds:
                self.take_descriptor(note, fd)
                os.close(fd)
            if not note:
                break
        return False

    def take_descriptor(self, note: bytes, fd: int) -> None:
        """Use a descriptor that the peer has sent."""

    def attach(self, reactor: Reactor) -> None:
        reactor.add_reader(self.socket.fileno(), self.check)

    def detach(self, reactor: Reactor) -> None:
        if not self.dead:
            reactor.remove_reader(self.socket.fileno())

    def close(self) -> None:
        super().close()
        self.socket.close()

    def disown(self) -> None:
        self.close()
