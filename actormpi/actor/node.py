# cython: boundscheck=False, wraparound=False
"""A process's part of a job: its actors, the route to each rank, and who has left.

Departures are kept here, once, and not by each actor, so that thousands of actors in a
process can close in linear time. A change raises `failure_generation`; the next tick then has every
actor sweep its operations for those that can no longer finish.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from typing import Any

import cython
import msgpack
from cython.cimports.actormpi.base.frame import CONTROL, META_LIMIT, new_frame

from actormpi.base.errors import MPIError, ProtocolError, report
from actormpi.base.frame import Frame
from actormpi.transport.link import Link, LocalLink
from actormpi.transport.progress import Progress

TICK_DELAY_NS = 2_000_000  # Nanoseconds until a tick that has work to do.

_pack = msgpack.Packer(unicode_errors="replace").pack

# Takes the sender's world rank and a control message's value. It runs inside a delivery.
Handler = Callable[[int, Any], object]


class Endpoint:
    """What a node needs of an actor."""

    handlers: dict[str, Handler]  # By topic.

    def deliver(self, frame: Frame) -> cython.int:
        return 0

    def sweep(self) -> cython.int:
        return 0

    def stall(self) -> cython.int:
        return 0

    def tick(self) -> cython.int:
        return 0


class Node(Progress):
    size: cython.long
    ranks: range  # The world ranks that this process hosts.
    first: cython.long
    actors: list[Endpoint]
    routes: list[Link]  # By world rank.
    hosts: Sequence[int]  # By world rank: equal where ranks can share memory,
    processes: Sequence[int]  # and where they share a process.
    oversubscribed_hosts: frozenset[int]  # With more processes than cores, as all ranks agree.
    tracer: Any
    handlers: dict[str, Handler]  # By topic, for control messages to the process itself.
    lost: dict[int, str]  # Why each rank whose process is gone was given up.
    departures: dict[int, dict[int, str | None]]
    failure_generation: cython.long
    offered: cython.bint  # An offer has gone unmatched since the last stall.
    swept: cython.long
    open_sessions: cython.long  # How many are open, over all actors.

    def __init__(self, size: int, ranks: range) -> None:
        super().__init__()
        self.size = size
        self.ranks = ranks
        self.first = ranks.start
        self.actors = []
        self.links.append(LocalLink(self, ranks))
        self.routes = self.links * size
        self.hosts = self.processes = [0] * size
        self.oversubscribed_hosts = frozenset()
        self.handlers = {"left": self._hear_departure}
        self.lost = {}
        self.departures = {}

    def add_link(self, link: Link) -> None:
        self.links.append(link)
        for rank in link.ranks:
            self.routes[rank] = link

    def departed(self, session: int) -> dict[int, str | None]:
        """Return the live record of who has left a session: None if closed, else the failure."""
        if session not in self.departures:
            self.departures[session] = dict(self.lost)
        return self.departures[session]

    def record_departure(self, session: int, rank: int, failure: str | None) -> None:
        departed = self.departed(session)
        if departed.get(rank) is None:
            departed[rank] = failure
        if len(departed) == self.size:
            del self.departures[session]
        self.schedule_failure_sweep()

    def _hear_departure(self, source: int, value: tuple[int, str | None]) -> None:
        session, failure = value
        self.record_departure(session, source, failure)
        if failure is None:
            self.tell(self.first, self.routes[source], source, "heard", session)

    def lose(self, link: Link, reason: str) -> cython.int:
        if link.dead:
            return 0
        Progress.lose(self, link, reason)
        for rank in link.ranks:
            self.lost[rank] = reason
            for departed in self.departures.values():
                departed.setdefault(rank, reason)
        return self.schedule_failure_sweep()

    def refuse(self, frame: Frame, fault: str) -> cython.int:
        """Give up on the process that has sent a malformed frame."""
        return self.reject(self.routes[frame.source], fault)

    def schedule_failure_sweep(self) -> cython.int:
        """Have all actors look for operations that can no longer finish."""
        self.failure_generation += 1
        return self.schedule_tick(TICK_DELAY_NS)

    def stall(self) -> cython.int:
        if self.offered:
            self.offered = False
            for actor in self.actors:
                actor.stall()
        return 0

    def tick(self) -> cython.int:
        disturbed: cython.bint = self.swept != self.failure_generation
        self.swept = self.failure_generation
        for actor in self.actors:
            if disturbed:
                actor.sweep()
            actor.tick()
        return 0

    def tell(
        self, source: cython.long, link: Link, dest: cython.long, topic: str, value: object
    ) -> cython.int:
        """Send a control message, which needs no credit and keeps its place among envelopes."""
        frame: Frame = new_frame(CONTROL, source, dest)
        frame.meta = _pack((topic, value))
        if len(frame.meta) > META_LIMIT:
            raise MPIError(f"a {topic} message exceeds {META_LIMIT} bytes", "ERR_INTERN")
        link.queue(frame, None)
        return self.schedule_poll()

    def deliver(self, frame: Frame) -> cython.int:
        index: cython.long = frame.dest - self.first
        for_actor: cython.bint = 0 <= index < len(self.actors)
        if frame.kind != CONTROL and for_actor:
            return self.actors[index].deliver(frame)
        if frame.kind != CONTROL or not (for_actor or frame.dest == -1):
            return self.refuse(frame, f"it is addressed to rank {frame.dest}, which is not here")
        handlers = self.actors[index].handlers if for_actor else self.handlers
        try:
            topic, value = msgpack.unpackb(frame.meta, strict_map_key=False, use_list=False)
            handler = handlers[topic]
        except (ValueError, TypeError, KeyError) as error:
            return self.refuse(frame, f"a control message makes no sense: {error!r}")
        try:
            handler(frame.source, value)
        except ProtocolError as error:
            self.refuse(frame, str(error))
        except Exception:  # This may be our own bug, so the sender is not blamed.
            report(f"actormpi failed on a {topic!r} message:\n{traceback.format_exc()}")
        return 0
