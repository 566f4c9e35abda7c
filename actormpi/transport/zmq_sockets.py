"""The ZeroMQ sockets of a process: one on which all peers arrive, and one to each peer.

Invariant: ZeroMQ never drops a message in silence. No socket has a high-water mark (the
link bounds its unacknowledged bytes), and none reconnects: a connection that ends is reported.
"""

import math
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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

PART_MAX_BYTES = 1 << 20
_CURVE_OVERHEAD_BYTES = 64
_MAX_SOCKETS = 65535  # What libzmq allows.
_DESCRIPTORS_PER_PEER = 6  # Three connections, a socket, and both ends of its monitor.
_HEARTBEATS_PER_TIMEOUT = 10
_MAX_KEEPALIVE_PROBES = 127  # What Linux allows.


class Address(NamedTuple):
    """What a caller needs to know of a listener."""

    host: str
    port: int
    salt: bytes


class Monitor:
    """The connection events of one socket."""

    def __init__(self, monitored: zmq.Socket[bytes], events: int) -> None:
        self._monitored = monitored
        endpoint = f"inproc://monitor-{os.urandom(8).hex()}"
        monitored.monitor(endpoint, events)
        self._reader = monitored.context.socket(zmq.PAIR)
        self._reader.rcvhwm = 0  # A full monitor would stop the I/O thread.
        self._reader.connect(endpoint)
        self.fd = self._reader.fileno()

    def events(self) -> Iterator[tuple[int, int]]:
        """Yield each event so far, with the descriptor that it concerns."""
        while self._reader.get(zmq.EVENTS) & zmq.POLLIN:
            event = parse_monitor_message(self._reader.recv_multipart())
            yield event["event"], event["value"]

    def wait(self, seconds: float) -> bool:
        """Block until there is an event, for `seconds` at most. Return whether there is one."""
        return bool(self._reader.poll(max(round(1000 * seconds), 0)))

    def close(self, linger: float) -> None:
        """Close the monitored socket too, giving what it holds `linger` seconds to leave."""
        self._monitored.disable_monitor()  # First, or the I/O thread would wait for the reader.
        self._reader.close(0)
        self._monitored.close(round(1000 * linger))


class Sockets:
    """A context with its listener, which admits only the job."""

    def __init__(self, job: Job, host: str) -> None:
        """Listen on `host`: an address, an interface, or a name that stands for all interfaces."""
        self.job = job
        self.heartbeat_seconds = job.peer_timeout / _HEARTBEATS_PER_TIMEOUT
        self.keepalive_seconds = math.ceil(self.heartbeat_seconds)
        salt = os.urandom(16)
        keys = Keys(job.secret, salt, job.plaintext)
        allow_descriptors(_DESCRIPTORS_PER_PEER * job.size)
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, min(3 * job.size + 64, _MAX_SOCKETS))
        self._called: set[tuple[str, int]] = set()
        serve_zap(self._context, keys)
        named = not job.interface and not is_numeric(host)
        where = job.interface or ("*" if named else host)
        self.listener = self._socket(
            zmq.PULL, ":" in where or (named and socket.has_dualstack_ipv6())
        )
        self.listener.backlog = BACKLOG
        keys.protect(self.listener)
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
        """Start to connect for `rank`. The monitor reports each step, and the end."""
        caller = self._socket(zmq.PUSH, ":" in address.host)
        caller.reconnect_ivl = -1
        Keys(self.job.secret, address.salt, self.job.plaintext).authenticate(caller, rank)
        ends = zmq.EVENT_CLOSED | zmq.EVENT_DISCONNECTED
        monitor = Monitor(caller, zmq.EVENT_CONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED | ends)
        caller.connect(f"tcp://{join_address(address.host, address.port)}")
        self._called.add((address.host, address.port))
        return caller, monitor

    def close(self) -> None:
        """Stop listening, and wait for the callers, which must be closed, to finish lingering."""
        self.monitor.close(0)
        self._context.term()

    def disown(self) -> None:
        """In a forked child, close the job's connections, which would hide the parent's death."""
        for fd in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError), borrowed_socket(fd) as inherited:
                if self._owns(inherited):
                    inherited.close()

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
        made.maxmsgsize = PART_MAX_BYTES + _CURVE_OVERHEAD_BYTES
        # The I/O thread sends heartbeats, so a rank that computes is never silent. `PeerMonitor`
        # judges the silence: libzmq's own timeout would run on while a large part trickles in.
        made.heartbeat_ivl = round(1000 * self.heartbeat_seconds)
        made.heartbeat_timeout = 0
        # A handshake needs the peer's interpreter, which one long call can hold for minutes. So it
        # has no time limit, and until heartbeats start, keepalive probes show that the host is up.
        made.handshake_ivl = 0
        made.tcp_keepalive = 1
        made.tcp_keepalive_idle = made.tcp_keepalive_intvl = self.keepalive_seconds
        made.tcp_keepalive_cnt = _MAX_KEEPALIVE_PROBES
        return made


@contextmanager
def borrowed_socket(fd: int) -> Iterator[socket.socket]:
    """Wrap a descriptor that belongs to someone else, and leave it open."""
    # Claiming that it does not block keeps Python from altering its flags.
    wrapper = socket.socket(socket.AF_INET6, socket.SOCK_STREAM | socket.SOCK_NONBLOCK, 0, fd)
    try:
        yield wrapper
    finally:
        wrapper.detach()


def _interfaces() -> list[str]:
    return [name for _, name in socket.if_nameindex()]
