"""A rank's membership of the job, from joining until a drained close."""

from __future__ import annotations

from typing import Self

from actormpi.actor.actor import Actor
from actormpi.actor.context import SessionState
from actormpi.actor.receive_kinds import null_receive
from actormpi.api.buffers import Buffering
from actormpi.api.comm import Comm, new_comm
from actormpi.api.handle import as_call
from actormpi.api.request import Call
from actormpi.base.errors import ArgumentError, MPIError
from actormpi.runtime.joining import calling_rank, current_rank, job_process, start_joining
from actormpi.runtime.rank import Rank
from actormpi.runtime.sessions import Close, open_session
from actormpi.services.buffers.slots import BufferSlot


class _CallingRank(Buffering):
    def _buffers(self) -> tuple[BufferSlot, SessionState | None]:
        rank = calling_rank()
        return rank.bsend, next(iter(rank.actor.sessions.values()), None)


_calling_rank = _CallingRank()
attach_buffer = _calling_rank.attach_buffer
detach_buffer = _calling_rank.detach_buffer
flush_buffer = _calling_rank.flush_buffer
iflush_buffer = _calling_rank.iflush_buffer


class Session(Buffering):
    """Takes part in the job for a block: `with mpi.Session() as session`, or `async with`.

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
    _buffer_slot: BufferSlot
    _parent: Comm | None = None

    def __enter__(self) -> Self:
        if current_rank.get(None) is None:
            start_joining().result()
        return self._open(calling_rank())

    async def __aenter__(self) -> Self:
        if current_rank.get(None) is None:
            await job_process()
        return self._open(calling_rank())

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._close(error).wait()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._close(error)

    def comm(self, pset: str) -> Call[Comm]:
        """Return a new communicator of a process set. Each of its ranks must call this."""
        self._check_open()
        with self._state.lock:
            return self._comm(pset)

    def _comm(self, pset: str) -> Call[Comm]:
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

    def _open(self, rank: Rank) -> Self:
        if hasattr(self, "_state"):
            raise MPIError("a Session can be entered only once. Make a new one.", "ERR_SESSION")
        actor = rank.actor
        with actor.engine.lock:
            self._rank, self._actor, self._state = rank, actor, open_session(rank)
            self._buffer_slot = rank.bsend.inner_slot("session")
            everyone = range(actor.node.size)
            self.world = new_comm(Comm, self, 4 * self._state.index, everyone, actor.rank)
        return self

    def _close(self, error: BaseException | None) -> Call[None]:
        session = self._state
        if session.lock.is_inherited():  # A forked child has run on to the end of the block.
            return as_call(None, null_receive(None, None), "close")
        with session.lock:
            close = Close(self._rank, session, self._buffer_slot, error)
            # A coroutine that is being closed must not yield to its loop.
            if close.finished and close.error is None:
                close.outcome()
                return as_call(None, null_receive(None, None), "close")
            return as_call(session, close, "close")

    def _buffers(self) -> tuple[BufferSlot, SessionState]:
        self._check_open()
        return self._buffer_slot, self._state

    def _check_open(self) -> None:
        if not hasattr(self, "_state") or self._state.closed:
            raise MPIError(
                "this session is not open. Use it inside `with mpi.Session()`.", "ERR_SESSION"
            )
