# cython: boundscheck=False, wraparound=False
"""A process's table of peers: its own actors, the link to each rank, and who has left.

Departures are kept here, once, and not by each actor, so that thousands of actors in a
process can close in linear time. A change raises `failure_generation`; the next tick then has every
actor sweep its operations for those that can no longer finish.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any

import cython
import msgpack
from cython.cimports.actormpi.base.frame import CONTROL, META_LIMIT, new_frame

from actormpi.base.errors import MPIError, ProtocolError, report
from actormpi.base.frame import Frame
from actormpi.base.payload import Payload
from actormpi.transport.link import Link, LocalLink
from actormpi.transport.placement import Placement
from actormpi.transport.progress import Client, ProgressEngine

TICK_DELAY_NS = 2_000_000  # Until a tick that has work to do.

_pack = msgpack.Packer(unicode_errors="replace").pack

# Takes the sender's world rank and a control message's value. It runs inside a delivery.
Handler = Callable[[int, Any], object]


class Endpoint:
    """What a node needs of an actor."""

    handlers: dict[str, Handler]  # By topic.

    def deliver(self, frame: Frame) -> cython.int:
        return 0

    def destination(self, frame: Frame) -> Payload | None:
        return None

    def sweep(self) -> cython.int:
        return 0

    def stall(self) -> cython.int:
        return 0

    def tick(self) -> cython.int:
        return 0

    def is_busy(self) -> bool:
        return False


class Node(Client):
    engine: ProgressEngine
    placement: Placement
    size: cython.long
    ranks: range  # The world ranks that this process hosts.
    first: cython.long
    actors: list[Endpoint]
    routes: list[Link]  # By world rank.
    tracer: Any
    handlers: dict[str, Handler]  # By topic, for control messages to the process itself.
    lost: dict[int, str]  # Why each rank whose process is gone was given up.
    departures: dict[int, dict[int, str | None]]
    revoked: set[int]  # The ids of the contexts whose messages nobody can receive any more.
    on_tick: list[Callable[[], object]]
    exposed_windows: cython.long  # How many of them peers may use at any time.
    failure_generation: cython.long
    unmatched_rts: cython.bint  # An RTS has gone unmatched since the last stall.
    swept: cython.long

    def __init__(self, engine: ProgressEngine, placement: Placement, ranks: range) -> None:
        self.engine = engine
        self.placement = placement
        self.size = len(placement.hosts)
        self.revoked = set()
        self.on_tick = []
        self.ranks = ranks
        self.first = ranks.start
        self.actors = []
        engine.client = self
        engine.oversubscribed, engine.throttled = placement.oversubscribed, placement.throttled
        engine.shares_core = placement.hosts[ranks.start] in placement.oversubscribed_hosts
        engine.add_link(LocalLink(engine, ranks))
        self.routes = engine.links * self.size
        self.handlers = {"left": self._hear_departure}
        self.lost = {}
        self.departures = {}

    def add_link(self, link: Link) -> None:
        self.engine.add_link(link)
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

    def lose_ranks(self, ranks: range, reason: str) -> None:
        for rank in ranks:
            self.lost[rank] = reason
            for departed in self.departures.values():
                departed.setdefault(rank, reason)
        self.schedule_failure_sweep()

    def is_busy(self) -> bool:
        return self.exposed_windows > 0 or any(actor.is_busy() for actor in self.actors)

    def refuse(self, frame: Frame, fault: str) -> cython.int:
        """Give up on the process that has sent a malformed frame."""
        return self.engine.reject(self.routes[frame.source], fault)

    def schedule_failure_sweep(self) -> cython.int:
        """Have all actors look for operations that can no longer finish."""
        self.failure_generation += 1
        return self.engine.schedule_tick(TICK_DELAY_NS)

    def stall(self) -> cython.int:
        if self.unmatched_rts:
            self.unmatched_rts = False
            for actor in self.actors:
                actor.stall()
        return 0

    def tick(self) -> cython.int:
        changed: cython.bint = self.swept != self.failure_generation
        self.swept = self.failure_generation
        for actor in self.actors:
            if changed:
                actor.sweep()
            actor.tick()
        for callback in self.on_tick:
            callback()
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
        return self.engine.schedule_poll()

    def destination(self, frame: Frame) -> Payload | None:
        index: cython.long = frame.dest - self.first
        return self.actors[index].destination(frame) if 0 <= index < len(self.actors) else None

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
