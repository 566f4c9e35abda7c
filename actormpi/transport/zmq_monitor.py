"""Follow the connections of each process on another host, and say when that process is gone.

It is gone when its connection to us ends, or when no byte has come from it, on any connection,
for most of the job's peer timeout. The kernel tells when the last byte came, so a slow link is
never taken for a dead one. A connection is made at the first send; the rest are made in the
background, since only a connection can show a death.

Invariant: silence counts only while this process runs. A job that is stopped as a whole goes on.
"""

import math
import socket
import struct
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

import zmq

from actormpi.transport.link import Hub
from actormpi.transport.reactor import Timer
from actormpi.transport.zmq_sockets import Address, Monitor, Sockets, borrowed_socket

TICK_SECONDS = 0.1  # While a peer is yet to be connected to, or is ending.
PEERS_PER_TICK = 32
# A peer that refuses us may have sent its last messages just before it ended.
FIRST_MESSAGE_WAIT_SECONDS = 0.1
LINGER_SECONDS = 2.0  # At exit, for messages that are still queued.
# Multiples of the job's peer timeout. A congested network can starve one connection for long
# while the others show that the peer lives, so that case gets much more time.
SILENCE_LIMIT, STALL_LIMIT = 0.8, 6

# From Linux's `struct tcp_info`: tcpi_retransmits, and tcpi_last_{data_sent,data_recv,ack_recv}.
_TCP_INFO = struct.Struct("2xB41xI4xII")


class Traffic(NamedTuple):
    """The state of one TCP connection. The defaults stand for one that does not exist."""

    retransmitting: bool = True
    seconds_since_send: float = math.inf
    seconds_since_data: float = math.inf
    seconds_since_ack: float = math.inf


def traffic_on(fd: int | None) -> Traffic:
    if fd is not None:
        # ZeroMQ's thread may just have closed it, as its monitor is about to tell.
        with suppress(OSError), borrowed_socket(fd) as connection:
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            retransmits, *milliseconds = _TCP_INFO.unpack(info)
            return Traffic(retransmits > 0, *(count / 1000 for count in milliseconds))
    return Traffic()


@dataclass(eq=False)
class Peer:
    """The connections to and from one process."""

    rank: int
    address: Address
    monitor: Monitor | None = None  # Of our connection to it.
    dialed_at: float = 0.0
    connecting: bool = False
    reached: bool = False  # It has let us in.
    arrived: bool = False  # Its first message has come.
    outbound: int | None = None  # The descriptors of those connections that exist.
    inbound: int | None = None
    stream: int | None = None
    timed_out: bool = False
    checked_at: float = 0.0
    silent_seconds: float = 0.0  # For how long no byte has come from it,
    stalled_seconds: float = 0.0  # and one connection has delivered none of ours.


class PeerMonitor:
    """Follows all peers, and closes the sockets when the last is removed."""

    def __init__(self, sockets: Sockets, rank: int, hub: Hub) -> None:
        self.sockets = sockets
        self.ending: dict[Peer, float] = {}  # With the time from which each counts as gone.
        self._rank = rank
        self._schedule_poll = hub.schedule_poll
        self._peers: deque[Peer] = deque()  # The next to be checked comes first.
        self._undialed: dict[Peer, Callable[[], None]] = {}
        self._inbound: dict[int, Peer | None] = {}  # The listener's connections, by descriptor.
        self._reactor = hub.reactor
        self._timer: Timer = self._reactor.call_later(TICK_SECONDS, self._tick)
        self._reactor.add_reader(sockets.monitor.fd, self._read_inbound)
        self._read_inbound()  # The descriptor signals only after a read has found nothing.

    def add(self, peer: Peer, dial: Callable[[], None]) -> None:
        """Follow `peer`. `dial` is called if nothing else has connected to it for a while."""
        self._peers.append(peer)
        self._undialed[peer] = dial

    def remove(self, peer: Peer) -> None:
        """Stop following `peer`, and close the connection to it."""
        if peer.monitor is not None:
            self._reactor.remove_reader(peer.monitor.fd)
            # A socket would linger even if it is then refused, so learn the outcome first.
            self._read_outbound(peer)
            while peer.connecting and peer not in self.ending:
                if not peer.monitor.wait(peer.dialed_at + LINGER_SECONDS - monotonic()):
                    break
                self._read_outbound(peer)
            alive = peer.reached and peer.outbound is not None and peer not in self.ending
            peer.monitor.close(LINGER_SECONDS if alive else 0)
        self._peers.remove(peer)
        self._undialed.pop(peer, None)
        if peer.inbound in self._inbound:
            self._inbound[peer.inbound] = None
        self.ending.pop(peer, None)
        if not self._peers:
            self._timer.cancel()
            self._reactor.remove_reader(self.sockets.monitor.fd)
            self.sockets.close()

    def dial(self, peer: Peer) -> zmq.Socket[bytes]:
        """Return a socket that is connecting to `peer`."""
        caller, peer.monitor = self.sockets.call(peer.address, self._rank)
        peer.dialed_at = peer.checked_at = monotonic()
        peer.connecting = True
        del self._undialed[peer]
        self._reactor.add_reader(peer.monitor.fd, self._read_outbound, peer)
        self._read_outbound(peer)
        return caller

    def arrive(self, peer: Peer, fd: int) -> None:
        """Learn the descriptor of the connection from `peer`."""
        peer.arrived = True
        self._read_inbound()  # First, for an earlier connection may have had the same number.
        if fd in self._inbound:
            self._inbound[fd], peer.inbound = peer, fd
            if self.ending.get(peer):  # The end of this connection comes after all its messages.
                del self.ending[peer]
        else:
            self._end(peer)

    def end_within(self, peer: Peer, seconds: float) -> None:
        """Count `peer` as gone after `seconds`, unless its connection to us ends before."""
        if peer not in self.ending:
            self.ending[peer] = monotonic() + seconds
            self._restart_timer()

    def overdue(self) -> list[Peer]:
        """Return the peers from which nothing more will come."""
        now = monotonic()
        return [peer for peer, time in self.ending.items() if time <= now]

    def _tick(self) -> None:
        self._check_some()
        if self.ending:
            self._schedule_poll()
        self._restart_timer()

    def _restart_timer(self) -> None:
        seconds = self.sockets.heartbeat_seconds / math.ceil(len(self._peers) / PEERS_PER_TICK)
        if self._undialed or self.ending:
            seconds = min(seconds, TICK_SECONDS)
        self._timer.cancel()
        self._timer = self._reactor.call_later(seconds, self._tick)

    def _check_some(self) -> None:
        for _ in range(min(len(self._peers), PEERS_PER_TICK)):
            peer = self._peers[0]
            self._peers.rotate(-1)
            if peer in self._undialed:
                self._undialed[peer]()
            else:
                self._read_outbound(peer)
                self._check_silence(peer)

    def _check_silence(self, peer: Peer) -> None:
        now = monotonic()
        # After a longer gap, this process may have been stopped together with the peer.
        running = min(now - peer.checked_at, 2 * self.sockets.heartbeat_seconds)
        peer.checked_at = now
        outbound = traffic_on(peer.outbound)
        sending = [outbound] if peer.stream is None else [outbound, traffic_on(peer.stream)]
        silence = min(each.seconds_since_data for each in (*sending, traffic_on(peer.inbound)))
        if peer.connecting:  # No heartbeats yet, but its kernel answers keepalive probes.
            silence = min(
                silence, max(outbound.seconds_since_ack - self.sockets.keepalive_seconds, 0)
            )
        stall = max(each.seconds_since_ack if each.retransmitting else 0 for each in sending)
        peer.silent_seconds = min(peer.silent_seconds + running, silence)
        peer.stalled_seconds = min(peer.stalled_seconds + running, stall)
        timeout = self.sockets.job.peer_timeout
        if (
            peer.silent_seconds > SILENCE_LIMIT * timeout
            or peer.stalled_seconds > STALL_LIMIT * timeout
        ):
            peer.timed_out = True
            self._end(peer)

    def _read_inbound(self) -> None:
        for event, fd in self.sockets.monitor.events():
            if event == zmq.EVENT_ACCEPTED:
                self._inbound[fd] = None
            elif peer := self._inbound.pop(fd, None):
                peer.inbound = None
                self._end(peer)

    def _read_outbound(self, peer: Peer) -> None:
        for event, fd in peer.monitor.events() if peer.monitor else ():
            peer.connecting = event == zmq.EVENT_CONNECTED
            if peer.connecting:
                peer.outbound = fd
            elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                peer.reached = True
            else:
                peer.outbound = None
                if not peer.arrived:
                    self.end_within(peer, FIRST_MESSAGE_WAIT_SECONDS)

    def _end(self, peer: Peer) -> None:
        self.ending[peer] = 0
        self._schedule_poll()
