"""Follow the two connections of each ZeroMQ peer, and say when the peer is gone.

A peer is gone when its connection to us ends. If only ours to it has ended, its last
messages may still be on their way, so it is gone after a short silence. A connection is
made at the first send; the rest are made by and by, since only a connection can show a death.
"""

import itertools
from asyncio import AbstractEventLoop, TimerHandle
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

import zmq

from actormpi.transport.link import Hub
from actormpi.transport.zmq_sockets import GRACE, Address, Monitor, Sockets

TICK = 0.1  # Seconds between looks, while a peer is uncalled or ending.
CALLS_PER_TICK = 32
STRANGER_GRACE = 0.1  # For a peer that has never reached us.
LINGER = 2.0  # At exit, for messages that are still queued.


@dataclass(eq=False)
class Peer:
    """The connections to and from one process."""

    rank: int
    address: Address
    monitor: Monitor | None = None  # Of our connection to it.
    called_at: float = 0.0
    reached: bool = False  # It has let us in.
    arrived: bool = False  # Its connection to us is known.


class PeerMonitor:
    """Watches descriptors while any peer is attached, and closes the sockets after the last."""

    def __init__(self, sockets: Sockets, rank: int, hub: Hub) -> None:
        self.sockets = sockets
        self.ending: dict[Peer, float] = {}  # With the time from which each counts as gone.
        self._rank = rank
        self._schedule_poll = hub.schedule_poll
        self._peers: set[Peer] = set()
        self._uncalled: dict[Peer, Callable[[], None]] = {}
        self._attached: set[Peer] = set()
        self._inbound: dict[int, Peer | None] = {}  # The listener's connections, by descriptor.
        self._loop: AbstractEventLoop | None = None
        self._timer: TimerHandle | None = None
        self._next_look = monotonic() + TICK

    def add(self, peer: Peer, dial: Callable[[], None]) -> None:
        """Follow `peer`. `dial` is called if nothing else has connected to it for a while."""
        self._peers.add(peer)
        self._uncalled[peer] = dial

    def remove(self, peer: Peer) -> None:
        """Stop following `peer`, and close the connection to it."""
        self.detach(peer)
        if peer.monitor is not None:
            # A socket would linger even if it is then refused, so learn the call's outcome first.
            if not peer.reached and peer not in self.ending:
                peer.monitor.wait(peer.called_at + LINGER - monotonic())
            self._read_outbound(peer)
            peer.monitor.close(LINGER if peer.reached and peer not in self.ending else 0)
        self._peers.remove(peer)
        self._uncalled.pop(peer, None)
        self.ending.pop(peer, None)
        if not self._peers:
            self.sockets.close()

    def attach(self, peer: Peer, loop: AbstractEventLoop) -> None:
        if self._loop is None:
            self._loop = loop
            loop.add_reader(self.sockets.listener.fileno(), self._schedule_poll)
            loop.add_reader(self.sockets.monitor.fd, self._read_inbound)
            self._read_inbound()
            self._keep_ticking()
        self._attached.add(peer)
        self._follow(peer)

    def detach(self, peer: Peer) -> None:
        if self._loop is None or peer not in self._attached:
            return
        self._attached.remove(peer)
        if peer.monitor is not None:
            self._loop.remove_reader(peer.monitor.fd)
        if not self._attached:
            self._loop.remove_reader(self.sockets.listener.fileno())
            self._loop.remove_reader(self.sockets.monitor.fd)
            if self._timer is not None:
                self._timer.cancel()
            self._loop = self._timer = None

    def dial(self, peer: Peer) -> zmq.Socket[bytes]:
        """Return a socket that is connecting to `peer`."""
        caller, peer.monitor = self.sockets.call(peer.address, self._rank)
        peer.called_at = monotonic()
        del self._uncalled[peer]
        self._follow(peer)
        return caller

    def arrive(self, peer: Peer, fd: int) -> None:
        """Learn the descriptor of the connection from `peer`."""
        peer.arrived = True
        self._read_inbound()  # First, for an earlier connection may have had the same number.
        if fd in self._inbound:
            self._inbound[fd] = peer
        else:
            self._end(peer, 0)

    def heard(self, peer: Peer) -> None:
        """Note a message from `peer`, which starts its silence anew."""
        if self.ending.get(peer):
            self.ending[peer] = self._end_of_grace(peer)

    def overdue(self) -> list[Peer]:
        """Return the peers from which nothing more will come."""
        now = monotonic()
        return [peer for peer, time in self.ending.items() if time <= now]

    def look(self) -> None:
        """Do what the loop's callbacks would, unless that was done a moment ago."""
        if monotonic() < self._next_look:
            return
        self._next_look = monotonic() + TICK
        self._read_inbound()
        for peer in self._peers:
            self._read_outbound(peer)
        self._call_some()

    def _tick(self) -> None:
        self._timer = None
        self._call_some()
        self._schedule_poll()
        if self._uncalled or self.ending:
            self._keep_ticking()

    def _keep_ticking(self) -> None:
        if self._timer is None and self._loop is not None:
            self._timer = self._loop.call_later(TICK, self._tick)

    def _call_some(self) -> None:
        for dial in list(itertools.islice(self._uncalled.values(), CALLS_PER_TICK)):
            dial()

    def _follow(self, peer: Peer) -> None:
        if self._loop is not None and peer in self._attached and peer.monitor is not None:
            self._loop.add_reader(peer.monitor.fd, self._read_outbound, peer)
            self._read_outbound(peer)  # The descriptor signals only after a read has found nothing.

    def _read_inbound(self) -> None:
        for event, fd in self.sockets.monitor.events():
            if event == zmq.EVENT_ACCEPTED:
                self._inbound[fd] = None
            elif (peer := self._inbound.pop(fd, None)) and peer in self._peers:
                self._end(peer, 0)

    def _read_outbound(self, peer: Peer) -> None:
        for event, _ in peer.monitor.events() if peer.monitor else ():
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                peer.reached = True
            elif peer not in self.ending:
                self._end(peer, self._end_of_grace(peer))

    def _end_of_grace(self, peer: Peer) -> float:
        grace = GRACE * self.sockets.job.peer_timeout if peer.arrived else STRANGER_GRACE
        return monotonic() + grace

    def _end(self, peer: Peer, time: float) -> None:
        self.ending[peer] = time
        self._keep_ticking()
        self._schedule_poll()
