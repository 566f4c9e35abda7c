"""The ZeroMQ sockets of a process: one on which all peers arrive, and one to each peer.

Invariant: ZeroMQ never drops a message in silence. No socket has a high-water mark (the
link's window bounds the queues), and none reconnects: a connection that ends is reported.
"""

import math
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import zmq

# At exit, pyzmq frees the memory that it has lent to the I/O thread. Importing this now puts
# that after our own exit handler, which closes the sockets.
import zmq.utils.garbage
from zmq.utils.monitor import parse_monitor_message

from actormpi.base.errors import ArgumentError
from actormpi.transport.bootstrap import BACKLOG, is_numeric
from actormpi.transport.environment import Job, allow_descriptors
from actormpi.transport.schedulers import join_address
from actormpi.transport.zmq_security import Keys, serve_zap

LARGEST_PART = 1 << 20
_ENCRYPTION_OVERHEAD = 64
_MOST_SOCKETS = 65535  # What libzmq allows.
_DESCRIPTORS_PER_PEER = 5  # Two connections, a socket, and both ends of its monitor.
# Shares of the job's peer timeout. A cut is seen after a beat, the silence and the grace.
BEAT, SILENCE, GRACE = 0.1, 0.7, 0.1


class Address(NamedTuple):
    """What a caller needs to know of a listener."""

    host: str
    port: int
    salt: bytes


class Monitor:
    """The connection events of one socket."""

    def __init__(self, watched: zmq.Socket[bytes], events: int) -> None:
        self._watched = watched
        endpoint = f"inproc://monitor-{os.urandom(8).hex()}"
        watched.monitor(endpoint, events)
        self._reader = watched.context.socket(zmq.PAIR)
        self._reader.rcvhwm = 0  # A full monitor would stop the I/O thread.
        self._reader.connect(endpoint)
        self.fd = self._reader.fileno()

    def events(self) -> Iterator[tuple[int, int]]:
        """Yield each event so far, with the descriptor that it concerns."""
        while self._reader.get(zmq.EVENTS) & zmq.POLLIN:
            event = parse_monitor_message(self._reader.recv_multipart())
            yield event["event"], event["value"]

    def wait(self, seconds: float) -> None:
        """Block until there is an event, for `seconds` at most."""
        self._reader.poll(max(round(1000 * seconds), 0))

    def close(self, linger: float) -> None:
        """Close the watched socket too, giving what it holds `linger` seconds to leave."""
        self._watched.disable_monitor()  # First, or the I/O thread would wait for the reader.
        self._reader.close(0)
        self._watched.close(round(1000 * linger))


class Sockets:
    """A context with its guarded listener."""

    def __init__(self, job: Job, host: str) -> None:
        """Listen on `host`: an address, an interface, or a name that stands for all interfaces."""
        self.job = job
        salt = os.urandom(16)
        keys = Keys(job.secret, salt, job.plaintext)
        allow_descriptors(_DESCRIPTORS_PER_PEER * job.size)
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, min(3 * job.size + 64, _MOST_SOCKETS))
        self._called: set[tuple[str, int]] = set()
        serve_zap(self._context, keys)
        named = not job.interface and not is_numeric(host)
        where = job.interface or ("*" if named else host)
        self.listener = self._socket(zmq.PULL, ":" in where or (named and _has_ipv6(host)))
        self.listener.backlog = BACKLOG
        keys.guard(self.listener)
        self.monitor = Monitor(self.listener, zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        try:
            self.listener.bind(f"tcp://{join_address(where, '*')}")
        except zmq.ZMQError as error:
            self.close()
            raise ArgumentError(
                f"cannot listen on {where!r}: {error.strerror}. Set ACTORMPI_INTERFACE to an IP "
                f"address of this host, or to one of {', '.join(_interfaces())}."
            ) from None
        endpoint = self.listener.get_string(zmq.LAST_ENDPOINT)
        bound, _, port = endpoint.removeprefix("tcp://").rpartition(":")
        self.address = Address(host if named else bound.strip("[]"), int(port), salt)

    def call(self, address: Address, rank: int) -> tuple[zmq.Socket[bytes], Monitor]:
        """Start to connect for `rank`. The monitor tells of the handshake and of the end."""
        caller = self._socket(zmq.PUSH, ":" in address.host)
        caller.reconnect_ivl = -1
        caller.connect_timeout = self._milliseconds(SILENCE)
        Keys(self.job.secret, address.salt, self.job.plaintext).present(caller, rank)
        ends = zmq.EVENT_CLOSED | zmq.EVENT_DISCONNECTED
        monitor = Monitor(caller, zmq.EVENT_HANDSHAKE_SUCCEEDED | ends)
        caller.connect(f"tcp://{join_address(address.host, address.port)}")
        self._called.add((address.host, address.port))
        return caller, monitor

    def close(self) -> None:
        """Stop listening, and wait for the callers, which must be closed, to finish lingering."""
        self.monitor.close(0)
        self._context.term()

    def disown(self) -> None:
        """In a forked child, close the job's connections, which would hide the parent's death."""
        kind = socket.SOCK_STREAM | socket.SOCK_NONBLOCK  # So that wrapping one alters no flag.
        for fd in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                inherited = socket.socket(socket.AF_INET6, kind, 0, fd)
                try:
                    if self._owns(inherited):
                        inherited.close()
                finally:
                    inherited.detach()

    def _owns(self, connection: socket.socket) -> bool:
        if connection.getsockopt(socket.SOL_SOCKET, socket.SO_PROTOCOL) != socket.IPPROTO_TCP:
            return False
        host, port, *_ = connection.getsockname()
        everywhere = not is_numeric(self.address.host)
        if port == self.address.port and (everywhere or host == self.address.host):
            return True
        return connection.getpeername()[:2] in self._called

    def _socket(self, kind: int, ipv6: bool) -> zmq.Socket[bytes]:
        made = self._context.socket(kind)
        made.ipv6 = ipv6
        made.sndhwm = made.rcvhwm = 0
        made.linger = 0  # A connection that breaks is ended with this, not with close's.
        made.maxmsgsize = LARGEST_PART + _ENCRYPTION_OVERHEAD
        # The I/O thread answers heartbeats, so a rank that computes stays alive.
        made.heartbeat_ivl = self._milliseconds(BEAT)
        made.heartbeat_timeout = self._milliseconds(SILENCE)
        # A handshake needs the peer's interpreter, which one long call can hold for minutes.
        # So it has no time limit, and until heartbeats start, the kernel watches the path.
        made.handshake_ivl = 0
        made.tcp_keepalive = 1
        made.tcp_keepalive_idle = made.tcp_keepalive_intvl = math.ceil(BEAT * self.job.peer_timeout)
        made.tcp_maxrt = self._milliseconds(SILENCE)
        return made

    def _milliseconds(self, share: float) -> int:
        return round(1000 * share * self.job.peer_timeout)


def _interfaces() -> list[str]:
    return [name for _, name in socket.if_nameindex()]


def _has_ipv6(name: str) -> bool:
    return any(family == socket.AF_INET6 for family, *_ in socket.getaddrinfo(name, None))
