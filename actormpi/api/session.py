"""A rank's membership of the job, from joining until a drained close."""

from __future__ import annotations

import asyncio
import atexit
from collections.abc import Coroutine
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Self

from actormpi.actor import closing
from actormpi.actor.actor import Actor
from actormpi.actor.context import SessionState
from actormpi.actor.node import Node
from actormpi.api.buffers import Buffering
from actormpi.api.comm import Comm, new_comm
from actormpi.api.handle import as_call
from actormpi.api.receives import null_receive
from actormpi.api.waiting import settled
from actormpi.base.errors import ArgumentError, MPIError
from actormpi.runtime import diagnosis
from actormpi.runtime.rank import Process, Rank
from actormpi.runtime.supervision import tell, tell_joining
from actormpi.services.buffers.level import BufferSlot
from actormpi.services.communicators import recovery
from actormpi.services.windows.lifetime import ServeUntilPeersClose
from actormpi.transport.environment import read_job
from actormpi.transport.join import join

current_rank: ContextVar[Rank] = ContextVar("actormpi.rank")
_joining: asyncio.Future[Process] | None = None


async def job_process() -> Process:
    """Join the job that the environment describes, once. The links last as long as the process."""
    global _joining
    if _joining is None or (_joining.done() and (_joining.cancelled() or _joining.exception())):
        _joining = asyncio.ensure_future(_join())
    return _joining.result() if _joining.done() else await asyncio.shield(_joining)


async def _join() -> Process:
    job = read_job()
    tell_joining()
    processes = []

    def new_node(size: int, ranks: range) -> Node:
        processes.append(Process(size, ranks))
        return processes[0].node

    if job is None:
        new_node(1, range(1))
    else:
        await join(job, new_node)
    node = processes[0].node
    atexit.register(node.close)
    tell("joined", node.ranks.start)
    diagnosis.observe(processes[0], job)
    return processes[0]


def calling_rank() -> Rank:
    """Return the rank on whose behalf the running task acts."""
    if (rank := current_rank.get(None)) is not None:
        return rank
    if _joining is None or not _joining.done():
        raise MPIError("no rank is running here. Use mpi.run, or open a Session.", "ERR_SESSION")
    rank, *others = _joining.result().ranks
    if others:
        raise MPIError(
            f"this process hosts {len(others) + 1} ranks, and this task belongs to none of them. "
            "Start them with mpi.run, or give each rank a process of its own.",
            "ERR_SESSION",
        )
    return rank


class _CallingRank(Buffering):
    def _buffers(self) -> tuple[BufferSlot, SessionState | None]:
        rank = calling_rank()
        actor = rank.actor
        if actor.sessions:
            actor.node.check_thread()
        return rank.bsend, next(iter(actor.sessions.values()), None)


_calling_rank = _CallingRank()
attach_buffer = _calling_rank.attach_buffer
detach_buffer = _calling_rank.detach_buffer
flush_buffer = _calling_rank.flush_buffer
iflush_buffer = _calling_rank.iflush_buffer


class Session(Buffering):
    """Takes part in the job from inside a running loop: `async with mpi.Session() as session`.

    A rank may hold several. The first session of each rank belong together, and so on,
    and their messages never mix. Leaving the block withdraws receives and finishes sends.
    If an exception leaves it, the other ranks see this one as failed.
    """

    psets = ("mpi://WORLD", "mpi://SELF")
    """The process sets from which `comm` makes communicators."""

    world: Comm
    """The communicator of all ranks."""

    _rank: Rank
    _actor: Actor
    _state: SessionState
    _level: BufferSlot
    _parent: Comm | None = None

    async def __aenter__(self) -> Self:
        if current_rank.get(None) is None:
            await job_process()
        self._open(calling_rank())
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        actor, session = self._actor, self._state
        session.closed = True
        clean = error is None or (isinstance(error, SystemExit) and not error.code)
        try:
            if clean:
                await self._drain()
        except BaseException as interruption:
            clean, error = False, interruption
            raise
        finally:
            if not clean:
                closing.stop_everything(actor, session)
                closing.announce(actor, session, f"it raised {error!r}"[:400])
            leftovers = closing.take_leftovers(actor, session)
            self._detach()
        if clean:
            recovery.clear_errors(session)
            closing.raise_unseen(session)
            closing.check_leftovers(actor, session, leftovers)

    def comm(self, pset: str) -> Coroutine[Any, Any, Comm]:
        """Return a new communicator of a process set. Each of its ranks must call this."""
        self._check_open()
        actor, session = self._actor, self._state
        name = str(pset).strip().lower()
        if name == "mpi://self":
            alone = new_comm(
                Comm, self, actor.new_context_id(), range(actor.rank, actor.rank + 1), 0
            )
            return as_call(session, null_receive(alone, None), "comm")
        if name != "mpi://world":
            raise ArgumentError(
                f"there is no process set {pset!r}, only {' and '.join(self.psets)}."
            )
        # A parent that the program never sees: `world` may be revoked, or in a collective.
        if self._parent is None:
            self._parent = new_comm(
                Comm, self, 4 * session.index + 2, range(actor.node.size), actor.rank
            )
        return self._parent.dup()

    def _open(self, rank: Rank) -> None:
        actor = rank.actor
        node, loop = actor.node, asyncio.get_running_loop()
        if hasattr(self, "_state"):
            raise MPIError("a Session can be entered only once. Make a new one.", "ERR_SESSION")
        if node.open_sessions or node.disowned:
            node.check_thread()
        else:
            node.attach(loop)
            diagnosis.attach(node, loop)
        node.open_sessions += 1
        self._rank, self._actor, self._state = rank, actor, actor.open_session()
        self._level = rank.bsend.nest("session")
        self.world = new_comm(Comm, self, 4 * self._state.index, range(node.size), actor.rank)

    def _buffers(self) -> tuple[BufferSlot, SessionState]:
        self._check_open()
        return self._level, self._state

    def _check_open(self) -> None:
        if not hasattr(self, "_state") or self._state.closed:
            raise MPIError(
                "this session is not open. Use it inside `async with mpi.Session()`.", "ERR_SESSION"
            )
        self._actor.node.check_thread()

    async def _drain(self) -> None:
        actor, session = self._actor, self._state
        for receive in closing.posted_receives(actor, session):
            if receive.context.purpose == "messages":
                receive.cancel()
        while session.busy:
            await settled(session, session.routines[session.busy - 1], "close")
        await settled(session, closing.Farewell(actor, session), "close")
        await settled(session, ServeUntilPeersClose(self._rank.windows, actor, session), "close")
        while operations := closing.transfers(actor, session):
            for operation in operations:
                await settled(session, operation, "close")
        closing.stop_everything(actor, session)
        # Answers that are still queued, such as a CTS, must leave before the loop may end.
        while any(
            link.backlog and not closing.has_left(link, session) for link in actor.node.links
        ):
            await asyncio.sleep(0.001)

    def _detach(self) -> None:
        node = self._actor.node
        del self._actor.sessions[self._state.index]
        self._level.close()
        if not self._actor.sessions:
            self._rank.bsend.close()
        node.open_sessions -= 1
        if not node.open_sessions:
            diagnosis.detach(node)
            node.detach()
