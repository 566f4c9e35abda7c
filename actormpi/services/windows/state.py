"""One rank's side of a window: its memory, its queues, and which epochs are open.

Invariant: an operation is checked against its epoch and its target's size before anything
is sent or touched. The window's collectives start in the order called, each after a flush;
operations that are started meanwhile wait for them.
"""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Iterable
from typing import Any

import cython
from cython.cimports.actormpi.base.native import fence
from cython.cimports.actormpi.base.operation import DONE
from cython.cimports.actormpi.services.collectives.collective import begin
from cython.cimports.actormpi.services.windows.control import guard_offset, staging_offset
from cython.cimports.actormpi.services.windows.flush import is_quiet, start_flush

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context, SessionState
from actormpi.actor.routine import Routine
from actormpi.base.errors import ArgumentError, MPIError
from actormpi.base.operation import Operation
from actormpi.services.collectives.allreduce import barrier
from actormpi.services.collectives.context import CollectiveContext
from actormpi.services.collectives.kinds import kind_of
from actormpi.services.windows.actions import Actions
from actormpi.services.windows.directory import Directory
from actormpi.services.windows.locks import Locks
from actormpi.services.windows.ordering import Policy
from actormpi.services.windows.region import Region
from actormpi.services.windows.remote import RemoteTarget
from actormpi.services.windows.server import Server
from actormpi.services.windows.signals import Signals
from actormpi.services.windows.staging import Stager, Staging
from actormpi.services.windows.targets import DirectTarget, TargetQueue

CLOSED, OPENING, LOCKED, STARTED = range(4)  # The epoch on one target, other than between fences.
FENCE = cython.declare(cython.int, kind_of("fence"))
_BARRIER = cython.declare(object, barrier)
_NEVER = cython.declare(Operation, Operation())


class WindowState:
    actor: Actor
    session: SessionState
    parent: Context  # That of the communicator from which it was made.
    context: Context  # For orders and replies. A rank that is closing still serves it.
    signals: Signals
    coll: CollectiveContext
    directory: Directory
    region: Region
    actions: Actions
    locks: Locks
    staging: Staging | None  # For a created window whose fences use the shared counters.
    queues: dict[int, TargetQueue]  # By target. Each is made on first use.
    recent: TargetQueue | None  # The one last asked for.
    busy: dict[TargetQueue, None]
    servers: dict[int, Server]  # By origin.
    latest: Operation | None  # The latest collective,
    blocking: Operation | None  # and what the oldest unfinished one waits for.
    fenced: cython.bint  # Every target is open, since a fence.
    unfenced: cython.bint  # Operations have been started since that fence.
    passive: cython.long  # How many lock epochs are open or opening.
    starting: cython.bint  # An `access` epoch is.
    exposed: cython.bint
    freed: cython.bint  # The program can make no more calls.
    stopped: cython.bint  # It serves no other rank either.

    def __init__(
        self,
        coll: CollectiveContext,
        parent: Context,
        context_ids: Any,
        table: Any,
        array: Any,
        shared: bool,
        policy: Policy,
    ) -> None:
        session, members, rank = parent.session, parent.members, parent.rank
        self.actor = actor = coll.actor
        self.session = session
        self.parent = parent
        self.context = Context(session, context_ids[0], members, rank, "window")
        self.context.lingers = True
        collectives = Context(session, context_ids[1], members, rank, "collectives")
        self.coll = CollectiveContext(actor, collectives, actor.settings, coll.errors, coll.layouts)
        self.coll.share_plans(coll)
        self.directory = Directory(self.context, table, shared)
        self.signals = Signals(actor, collectives, self.directory, coll.layout().one_host)
        self.region = Region(array, self.directory.control_of(rank), rank, 0)
        self.actions = Actions(array.dtype, policy)
        self.locks = Locks(actor, self.context, self.region.control)
        if not shared and self.signals.barrier_address:
            ring = self.region.control + staging_offset(parent.size)
            self.staging = self.signals.staging = Staging(self.region, self.actions, ring)
        self.queues = {}
        self.busy = {}
        self.servers = {}

    def revoke(self) -> None:
        if not self.context.revoked:
            self.context.revoke()
            self.coll.context.revoke()

    def check_usable(self) -> cython.int:
        if self.freed or self.session.closed:
            why = "its session has closed" if self.session.closed else "it has been freed"
            raise MPIError(f"this window cannot be used: {why}.", "ERR_WIN")
        if self.parent.revoked:
            self.revoke()
        return 0

    def queue_for(self, target: cython.long) -> TargetQueue:
        queue: TargetQueue | None = self.recent
        if queue is None or queue.target != target:
            queue = self.queues.get(target)
            queue = self.recent = self._make_queue(target) if queue is None else queue
        return queue

    def _make_queue(self, target: cython.long) -> TargetQueue:
        queue: TargetQueue
        context: Context = self.context
        control: cython.size_t = self.directory.control_of(target)
        if target == context.rank:
            queue = DirectTarget(context, target, self.region, self.busy)
        elif (array := self.directory.array_of(target, self.actions.dtype)) is not None:
            apart = context.world_rank(target) not in self.actor.node.ranks
            guard = control + guard_offset(context.size, context.rank) if apart else 0
            region = Region(array, control, context.rank, guard)
            queue = DirectTarget(context, target, region, self.busy)
        else:
            itemsize = self.region.itemsize
            remote: RemoteTarget = RemoteTarget(
                self.actor, self.directory, target, itemsize, self.busy
            )
            if self.staging is not None and control:
                remote.stager = Stager(self.staging, control + staging_offset(context.size))
            queue = remote
        queue.control = control
        self.queues[target] = queue
        return queue

    def access(
        self, target: cython.long, offset: cython.Py_ssize_t, count: cython.Py_ssize_t, call: str
    ) -> TargetQueue:
        """Return the queue for an operation, if that may start."""
        queue: TargetQueue = self.queue_for(target)
        if queue.epoch < LOCKED and not self.fenced:
            raise self.out_of_turn(
                f"{call} on rank {target}",
                "no epoch is open there. Call it between two fences, or inside "
                "lock(), lock_all() or access()",
            )
        if offset < 0 or count < 0 or count > queue.count - offset:
            raise ArgumentError(
                f"rank {self.context.rank} cannot {call} {count} element(s) at offset {offset} of "
                f"rank {target}'s window, which has {queue.count}. Offsets count elements from 0.",
                "ERR_RMA_RANGE",
            )
        if self.context.has_failures() and (error := queue.error_for(call)) is not None:
            raise error
        if self.latest is not None:
            if self.latest.finished:
                self.latest = None
            else:
                queue.hold_back(self.latest)
        self.unfenced = self.fenced
        return queue

    def flush(self, target: cython.long, local: cython.bint, call: str) -> Operation:
        """Flush one locked target, or with -1 all of them."""
        queue: TargetQueue | None = None if target < 0 else self.queue_for(target)
        if not self.passive or (queue is not None and queue.epoch != LOCKED):
            raise self.out_of_turn(
                call if queue is None else f"{call} rank {target}",
                "it does not hold the lock. Call this inside lock() or lock_all()",
            )
        fence()
        if not self.busy and not self.context.has_failures():
            return DONE
        queues: list[Any] = [queue] if queue is not None else self._locked_queues()
        return DONE if is_quiet(queues) else start_flush(queues, call, local, None)

    def sync(self) -> cython.int:
        self.session.engine.test(_NEVER)
        if self.staging is not None:
            self.staging.drain()
        fence()
        return 0

    def start_fence(self) -> Operation:
        self.refuse_open_epochs("fence")
        self.fenced = True
        self.unfenced = False
        if not self.busy and (self.latest is None or self.latest.finished):
            self.latest = self.blocking = self._barrier(FENCE, _BARRIER)
            return self.latest
        collective: WindowCollective = self.next_collective("fence")
        return collective.start(self.session, collective.fence())

    def next_collective(self, call: str) -> WindowCollective:
        """Return a collective for the caller to start. It covers the operations so far."""
        collective: WindowCollective = WindowCollective.__new__(WindowCollective)
        collective.window = self
        collective.call = call
        collective.flush = start_flush(list(self.busy), call, False, None)
        collective.previous = self.latest
        self.latest = collective
        return collective

    def _barrier(self, kind: cython.int, algorithm: Any) -> Operation:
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
        if origin not in self.servers:
            server = Server(
                self.actor, self.context, origin, self.region, self.actions, self.staging
            )
            self.servers[origin] = server

    def review(self) -> None:
        """Look again at every wait that sleeps."""
        self.locks.review()
        self.signals.review()

    def release_locks(self) -> None:
        for queue in list(self.queues.values()):
            self.locks.release(queue)

    def stop(self, deserted: bool) -> bool:
        """End all work. `deserted` says that every other rank has left the window.

        False asks to be called again later: a peer is in the middle of a copy.
        """
        if self.staging is not None and not self.stopped:
            self.staging.drain()
        self.freed = self.stopped = True
        self.region.withdraw()
        free: cython.bint = True
        queue: TargetQueue
        for queue in self.queues.values():
            free &= queue.stop()
        for server in self.servers.values():
            server.fail(CancelledError())
            free &= server.abandon(False)
        self.locks.stop()
        self.signals.stop()
        self.context.free()
        self.coll.context.free()
        if not free:
            return False
        if not deserted and self.region.is_in_use(self.context.size, self._other_processes()):
            return False
        self.region.adopt(None)
        self.servers.clear()
        self.latest = self.blocking = None
        return True

    def _other_processes(self) -> list[int]:
        """Return the ranks in other processes that are still alive."""
        links: list[Any] = self.actor.engine.links[1:]
        ranks = [self.context.local_rank(rank) for link in links for rank in link.ranks]
        return [rank for rank in ranks if rank >= 0]

    def _locked_queues(self) -> list[Any]:
        locked = []
        queue: TargetQueue
        for queue in self.queues.values() if self.context.has_failures() else self.busy:
            if queue.epoch == LOCKED:
                locked.append(queue)
        return locked


class WindowCollective(Routine):
    """A fence, `set_info` or `free` that must wait for operations, or for an earlier one."""

    window: WindowState
    previous: Operation | None
    flush: Operation
    call: str

    async def fence(self) -> None:
        await self.synchronize(FENCE, _BARRIER)
        if self.flush.error is not None:
            raise self.flush.error

    async def synchronize(self, kind: cython.int, algorithm: Any) -> None:
        """Flush, and wait for all ranks: even after an error here, because they wait for this one.

        Only a fence can do with the shared counters. They carry no error, and must not be freed
        while a rank may still read them.
        """
        window: WindowState = self.window
        previous: Operation | None = self.previous
        self.previous = None
        step: Operation | None
        for step in (previous, self.flush):
            if step is not None and not step.finished:
                if step is self.flush:
                    window.blocking = step
                try:
                    await step
                except MPIError:
                    continue
        step = window.blocking = window._barrier(kind, algorithm)
        await step
        if kind != FENCE and window.signals.barrier_address:
            step = window.blocking = begin(window.coll, kind, algorithm, None, None, -1, None)
            await step

    def abandon(self, plain: cython.bint) -> cython.bint:
        return self.flush.abandon(plain)

    def describe(self) -> str:
        return f"{self.call}() on a window"

    def needs(self) -> Iterable[int]:
        # Following a long chain of earlier collectives would overflow the stack.
        chained: cython.bint = type(self.awaiting) is WindowCollective
        step: Operation | None = self.window.blocking if chained else self.awaiting
        return () if step is None else step.needs()
