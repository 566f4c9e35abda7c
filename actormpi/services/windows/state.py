"""One rank's side of a window: its memory, its lanes, and which epochs are open.

Invariant: an operation is checked against its epoch and its target's size before anything
is sent or touched. The window's collectives start in the order called, each after a flush;
operations that are started meanwhile wait for them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import cython
from cython.cimports.actormpi.base.arrays import array_address
from cython.cimports.actormpi.base.native import fence
from cython.cimports.actormpi.base.operation import DONE
from cython.cimports.actormpi.services.collectives.collective import begin
from cython.cimports.actormpi.services.windows.flush import flush_lanes, is_quiet

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context, SessionState
from actormpi.actor.routine import Routine
from actormpi.base.errors import ArgumentError, MPIError
from actormpi.base.operation import Operation
from actormpi.services.collectives.allreduce import barrier
from actormpi.services.collectives.context import CollectiveContext
from actormpi.services.collectives.kinds import kind_of
from actormpi.services.windows.actions import Actions
from actormpi.services.windows.locks import Locks
from actormpi.services.windows.ordering import Policy
from actormpi.services.windows.region import Region
from actormpi.services.windows.remote import RemoteTarget
from actormpi.services.windows.server import Server
from actormpi.services.windows.signals import Signals
from actormpi.services.windows.targets import DirectTarget, TargetQueue

SHUT, OPENING, LOCKED, STARTED = range(4)  # A lane's epoch, other than between fences.
FENCE = cython.declare(cython.int, kind_of("fence"))
_BARRIER = cython.declare(object, barrier)
_NEVER = cython.declare(Operation, Operation())


class Part(NamedTuple):
    """One rank's memory. An array is None unless it is mapped here."""

    size: int
    array: Any = None
    control: Any = None


class WindowState:
    actor: Actor
    session: SessionState
    context: Context  # For orders and replies. A rank that is closing still serves it.
    signals: Signals
    coll: CollectiveContext
    region: Region
    actions: Actions
    locks: Locks
    parts: list[Part]  # By rank,
    lanes: list[TargetQueue | None]  # as are these, which are made on first use.
    busy: dict[TargetQueue, None]
    served: set[int]
    meeting: Operation | None  # The latest collective.
    fenced: cython.bint  # Every target is open, since a fence.
    unfenced: cython.bint  # Operations have been started since that fence.
    passive: cython.long  # How many lock epochs are open or opening.
    starting: cython.bint  # An `access` epoch is.
    exposed: cython.bint
    freed: cython.bint

    def __init__(
        self,
        coll: CollectiveContext,
        parent: Context,
        contexts: Any,
        parts: list[Part],
        policy: Policy,
    ) -> None:
        session, members, rank = parent.session, parent.members, parent.rank
        self.actor = actor = coll.actor
        self.session = session
        self.context = Context(session, contexts[0], members, rank, "window")
        self.context.lingers = True
        collectives = Context(session, contexts[1], members, rank, "collectives")
        self.signals = Signals(actor, collectives, contexts[0], [part.control for part in parts])
        self.coll = CollectiveContext(actor, collectives, actor.settings, coll.watch, coll.layouts)
        self.region = Region(parts[rank].array, parts[rank].control, rank)
        self.actions = Actions(parts[rank].array.dtype, policy)
        self.locks = Locks(actor, self.context, self.region)
        self.parts = parts
        self.lanes = [None] * len(parts)
        self.busy = {}
        self.served = set()

    def contexts(self) -> tuple[Context, ...]:
        return self.context, self.coll.context

    def check_usable(self) -> cython.int:
        if self.freed or self.session.closed:
            why = "its session has closed" if self.session.closed else "it has been freed"
            raise MPIError(f"this window cannot be used: {why}.", "ERR_WIN")
        return self.session.node.check_thread()

    def lane(self, target: cython.long) -> TargetQueue:
        lane: TargetQueue | None = self.lanes[target]
        return self._make_lane(target) if lane is None else lane

    def _make_lane(self, target: cython.long) -> TargetQueue:
        lane: TargetQueue
        size, array, control = self.parts[target]
        if target == self.context.rank:
            lane = DirectTarget(self.context, target, self.region, self.busy)
        elif array is not None:
            region = Region(array, control, self.context.rank)
            lane = DirectTarget(self.context, target, region, self.busy)
        else:
            itemsize = self.region.itemsize
            lane = RemoteTarget(self.actor, self.context, target, size, itemsize, self.busy)
        lane.control = 0 if control is None else array_address(control)
        self.lanes[target] = lane
        return lane

    def access(
        self, target: cython.long, offset: cython.Py_ssize_t, count: cython.Py_ssize_t, call: str
    ) -> TargetQueue:
        """Return the lane for an operation, if that may start."""
        lane: TargetQueue = self.lane(target)
        if lane.epoch < LOCKED and not self.fenced:
            raise self.out_of_turn(
                f"{call} on rank {target}",
                "no epoch is open there. Call it between two fences, or inside `async with` "
                "lock(), lock_all() or access()",
            )
        if offset < 0 or count < 0 or count > lane.count - offset:
            raise ArgumentError(
                f"rank {self.context.rank} cannot {call} {count} element(s) at offset {offset} of "
                f"rank {target}'s window, which has {lane.count}. Offsets count elements from 0.",
                "ERR_RMA_RANGE",
            )
        if self.context.has_failures() and (error := lane.error_for(call)) is not None:
            raise error
        if self.meeting is not None:
            if self.meeting.finished:
                self.meeting = None
            else:
                lane.hold(self.meeting)
        self.unfenced = self.fenced
        return lane

    def flush(self, target: cython.long, local: cython.bint, call: str) -> Operation:
        """Flush one locked target, or with -1 all of them."""
        lane: TargetQueue | None = None if target < 0 else self.lane(target)
        if not self.passive or (lane is not None and lane.epoch != LOCKED):
            raise self.out_of_turn(
                call if lane is None else f"{call} rank {target}",
                "it does not hold the lock. Call this inside `async with` lock() or lock_all()",
            )
        fence()
        if not self.busy and not self.context.has_failures():
            return DONE
        lanes: list[Any] = [lane] if lane is not None else self._locked_lanes()
        return DONE if is_quiet(lanes) else flush_lanes(lanes, call, local, None)

    def sync(self) -> cython.int:
        self.session.node.test(_NEVER)
        fence()
        return 0

    def open_all(self) -> Operation:
        """Start a fence."""
        self.refuse_open_epochs("fence")
        self.fenced = True
        self.unfenced = False
        return self.meet("fence", FENCE, _BARRIER, None)

    def meet(self, call: str, kind: cython.int, algorithm: Any, then: Any) -> Operation:
        """Flush, and meet all ranks. If all goes well, call `then` at the end."""
        if not self.busy and then is None and (self.meeting is None or self.meeting.finished):
            self.meeting = self._gather(kind, algorithm)
            return self.meeting
        meeting: WindowCollective = WindowCollective.__new__(WindowCollective)
        meeting.member = self
        meeting.call = call
        meeting.flush = flush_lanes(list(self.busy), call, False, None)
        previous, self.meeting = self.meeting, meeting
        return meeting.start(self.session, meeting.run(previous, kind, algorithm, then))

    def _gather(self, kind: cython.int, algorithm: Any) -> Operation:
        if self.signals.barrier_address:
            return self.signals.arrive(kind)
        fence()
        return begin(self.coll, kind, algorithm, None, None, -1, None)

    def refuse_open_epochs(self, call: str) -> cython.int:
        if self.passive or self.starting or self.exposed:
            epoch = "a lock" if self.passive else "access()" if self.starting else "expose()"
            raise self.out_of_turn(call, f"it is inside {epoch}. Leave that block first")
        return 0

    def out_of_turn(self, call: str, why: str) -> Any:
        return MPIError(f"rank {self.context.rank} cannot {call}: {why}.", "ERR_RMA_SYNC")

    def set_policy(self, policy: Policy) -> None:
        self.actions = Actions(self.actions.dtype, policy)

    def serve(self, origin: int) -> None:
        if origin not in self.served:
            self.served.add(origin)
            Server(self.actor, self.context, origin, self.region, self.actions)

    def review(self) -> None:
        """Look again at every wait that sleeps."""
        self.locks.review()
        self.signals.review()

    def drop_locks(self) -> None:
        for lane in self.lanes:
            if lane is not None:
                self.locks.release(lane)

    def dismantle(self) -> None:
        """Let go of everything, once no rank can use this one's memory any more."""
        self.freed = True
        receives: list[Any] = self.actor.inbox.posted.entries()
        for receive in receives:
            if receive.context is self.context:
                receive.cancel()
        for context in self.contexts():
            context.free()
        self.region.adopt(self.region.control)
        self.signals.stop()
        lane: TargetQueue | None
        for lane in self.lanes:
            if lane is not None:
                lane.region = None
        self.parts = []

    def _locked_lanes(self) -> list[Any]:
        locked = []
        lane: TargetQueue | None
        for lane in self.lanes if self.context.has_failures() else self.busy:
            if lane is not None and lane.epoch == LOCKED:
                locked.append(lane)
        return locked


class WindowCollective(Routine):
    member: WindowState
    flush: Operation
    call: str

    async def run(
        self,
        previous: Operation | None,
        kind: cython.int,
        algorithm: Any,
        then: Callable[[], object] | None,
    ) -> None:
        """The ranks meet even after an error here, because the others wait for this one."""
        step: Operation | None
        for step in (previous, self.flush):
            if step is not None and not step.finished:
                try:
                    await step
                except MPIError:
                    continue
        step = self.member._gather(kind, algorithm)
        if not step.finished or step.error is not None:
            await step
        if then is not None:
            # Counters carry no error, and must not be freed while a rank may still read them.
            if self.member.signals.barrier_address:
                await begin(self.member.coll, kind, algorithm, None, None, -1, None)
            then()
        if self.flush.error is not None:
            raise self.flush.error

    def abandon(self, plain: cython.bint) -> cython.bint:
        return self.flush.abandon(plain)

    def describe(self) -> str:
        return f"{self.call}() on a window"
