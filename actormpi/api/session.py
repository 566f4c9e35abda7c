"""A rank's membership of the job, from joining until a drained close."""

from __future__ import annotations

import asyncio
import atexit
from collections.abc import Container, Coroutine
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Self, cast

from actormpi.actor import closing
from actormpi.actor.actor import Actor, new_node
from actormpi.actor.channel import Scope
from actormpi.actor.node import Node
from actormpi.api.buffers import Buffering
from actormpi.api.comm import Comm, new_comm
from actormpi.api.handle import as_call
from actormpi.api.receives import null_receive
from actormpi.api.waiting import settled
from actormpi.base.errors import ArgumentError, MPIError
from actormpi.services import diagnosis
from actormpi.services.buffers.level import Level, rank_level
from actormpi.services.communicators import forming, recovery, revoking
from actormpi.services.supervision import tell, tell_joining
from actormpi.transport.environment import read_job
from actormpi.transport.join import join

current_actor: ContextVar[Actor] = ContextVar("actormpi.actor")
_joining: asyncio.Future[Node] | None = None


async def job_node() -> Node:
    """Join the job that the environment describes, once. The links last as long as the process."""
    global _joining
    if _joining is None or (_joining.done() and (_joining.cancelled() or _joining.exception())):
        _joining = asyncio.ensure_future(_join())
    return _joining.result() if _joining.done() else await asyncio.shield(_joining)


async def _join() -> Node:
    job = read_job()
    tell_joining()
    node = new_node(1, range(1)) if job is None else await join(job, new_node)
    atexit.register(node.close)
    tell("joined", node.ranks.start)
    diagnosis.observe(node, job)
    return node


def calling_actor() -> Actor:
    """Return the rank on whose behalf the running task acts."""
    if (actor := current_actor.get(None)) is not None:
        return actor
    if _joining is None or not _joining.done():
        raise MPIError("no rank is running here. Use mpi.run, or open a Session.", "ERR_SESSION")
    actor, *others = cast(list[Actor], _joining.result().actors)
    if others:
        raise MPIError(
            f"this process hosts {len(others) + 1} ranks, and this task belongs to none of them. "
            "Start them with mpi.run, or give each rank a process of its own.",
            "ERR_SESSION",
        )
    return actor


class _CallingRank(Buffering):
    def _buffers(self) -> tuple[Level, Scope | None]:
        actor = calling_actor()
        if actor.scopes:
            actor.node.check_thread()
        return rank_level(actor), next(iter(actor.scopes.values()), None)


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

    _actor: Actor
    _scope: Scope
    _level: Level
    _revoked: Container[int]
    _parent: Comm | None = None

    async def __aenter__(self) -> Self:
        if current_actor.get(None) is None:
            await job_node()
        self._open(calling_actor())
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        actor, scope = self._actor, self._scope
        scope.closed = True
        clean = error is None or (isinstance(error, SystemExit) and not error.code)
        try:
            if clean:
                await self._drain()
        except BaseException as interruption:
            clean, error = False, interruption
            raise
        finally:
            if not clean:
                closing.stop_everything(actor, scope)
                closing.announce(actor, scope, f"it raised {error!r}"[:400])
            leftovers = closing.take_leftovers(actor, scope)
            self._detach()
        if clean:
            recovery.forgive(scope)
            closing.raise_unseen(scope)
            closing.check_leftovers(actor, scope, leftovers)

    def comm(self, pset: str) -> Coroutine[Any, Any, Comm]:
        """Return a new communicator of a process set. Each of its ranks must call this."""
        self._check_open()
        actor, scope = self._actor, self._scope
        name = str(pset).strip().lower()
        if name == "mpi://self":
            alone = new_comm(Comm, self, actor.new_context(), range(actor.rank, actor.rank + 1), 0)
            return as_call(scope, null_receive(alone, None), "comm")
        if name != "mpi://world":
            raise ArgumentError(
                f"there is no process set {pset!r}, only {' and '.join(self.psets)}."
            )
        # A parent that the program never sees: `world` may be revoked, or in a collective.
        if self._parent is None:
            self._parent = new_comm(
                Comm, self, 4 * scope.index + 2, range(actor.node.size), actor.rank
            )
        return self._parent.dup()

    def _open(self, actor: Actor) -> None:
        node, loop = actor.node, asyncio.get_running_loop()
        if hasattr(self, "_scope"):
            raise MPIError("a Session can be entered only once. Make a new one.", "ERR_SESSION")
        if node.sessions or node.disowned:
            node.check_thread()
        else:
            node.attach(loop)
            diagnosis.attach(node, loop)
        node.sessions += 1
        self._actor, self._scope = actor, actor.open_scope()
        self._level = rank_level(actor).nest("session")
        self._revoked = revoking.revoked_in(node)
        self.world = new_comm(Comm, self, 4 * self._scope.index, range(node.size), actor.rank)

    def _buffers(self) -> tuple[Level, Scope]:
        self._check_open()
        return self._level, self._scope

    def _check_open(self) -> None:
        if not hasattr(self, "_scope") or self._scope.closed:
            raise MPIError(
                "this session is not open. Use it inside `async with mpi.Session()`.", "ERR_SESSION"
            )
        self._actor.node.check_thread()

    async def _drain(self) -> None:
        actor, scope = self._actor, self._scope
        for receive in closing.posted_receives(actor, scope):
            if receive.channel.purpose == "messages":
                receive.cancel()
        while scope.busy:
            await settled(scope, scope.routines[scope.busy - 1], "close")
        await settled(scope, closing.Farewell(actor, scope), "close")
        for finish in list(scope.on_close):
            await finish()
        while operations := closing.transfers(actor, scope):
            for operation in operations:
                await settled(scope, operation, "close")
        closing.stop_everything(actor, scope)
        # Answers that are still queued, such as an ACCEPT, must leave before the loop may end.
        while any(link.backlog and not closing.has_left(link, scope) for link in actor.node.links):
            await asyncio.sleep(0.001)

    def _detach(self) -> None:
        node = self._actor.node
        del self._actor.scopes[self._scope.index]
        forming.discard_handed(self._actor, self._scope)
        self._level.close()
        if not self._actor.scopes:
            rank_level(self._actor).close()
        node.sessions -= 1
        if not node.sessions:
            diagnosis.detach(node)
            node.detach()
