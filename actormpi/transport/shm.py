"""The link to a process on this host: a ring each way, and a Unix socket.

A byte on the socket wakes a sleeping peer, and the end of the stream is the peer's death.
It is used through libc, because Python's methods let go of the GIL: beside a thread that
computes, each call would cost the progress thread a switch interval.
"""

from __future__ import annotations

from socket import socket as Socket

import cython
from cython.cimports.actormpi.transport import shm_api as api  # type: ignore[attr-defined]
from cython.cimports.actormpi.transport.ring import footprint
from cython.cimports.libc import errno  # type: ignore[import-untyped]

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
    fd: cython.int  # The socket's; -1 once closed.

    def __init__(
        self, hub: Hub, ranks: range, socket: Socket, memory: Mapping, capacity: int, lower: bool
    ) -> None:
        """`lower` says whether this end is the process with the lower ranks."""
        super().__init__(hub, ranks)
        rings = Ring(memory, 0, capacity), Ring(memory, footprint(capacity), capacity)
        self.outbound, self.inbound = rings if lower else rings[::-1]
        self.socket, self.fd = socket, socket.fileno()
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
        byte: cython.char = 0
        api.send(self.fd, cython.address(byte), 1, api.MSG_NOSIGNAL)
        return 0

    def check(self) -> cython.int:
        if not self.read_socket():
            while self.poll() or self.pump():
                pass
            self.hub.lose(self, "its process has ended")
        return self.hub.schedule_poll()

    def read_socket(self) -> cython.bint:
        """Empty the socket, and say whether its other end is still open."""
        byte: cython.char = 0
        while not self.dead:
            count: cython.Py_ssize_t = api.recv(self.fd, cython.address(byte), 1, 0)
            if count == 0:
                break
            # A reset is reported once, ahead of what is still queued.
            if count < 0 and errno.errno != errno.ECONNRESET:
                return True
        return False

    def attach(self, reactor: Reactor) -> None:
        reactor.add_reader(self.fd, self.check)

    def detach(self, reactor: Reactor) -> None:
        if not self.dead:
            reactor.remove_reader(self.fd)

    def close(self) -> None:
        super().close()
        self.fd = -1
        self.socket.close()

    def disown(self) -> None:
        self.close()
