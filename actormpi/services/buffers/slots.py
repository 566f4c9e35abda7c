"""The three places where a buffer can be attached: a communicator, a session and a rank.

Invariant: a slot holds at most one pool, and no two pools of a process share a byte.
A send is charged to the nearest slot that has a pool, full or not.
"""

from __future__ import annotations

import enum
import operator
from asyncio import CancelledError
from typing import Any, Final

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import is_contiguous
from cython.cimports.actormpi.base.operation import DONE
from cython.cimports.actormpi.base.out_buffers import overlaps
from cython.cimports.actormpi.services.buffers.pool import OVERHEAD

from actormpi.actor.actor import Actor
from actormpi.actor.routine import Routine
from actormpi.base.errors import ArgumentError, ArgumentTypeError, MPIError
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload
from actormpi.services.buffers.pool import Drained, Pool
from actormpi.services.buffers.storage import fresh_memory


class Automatic(enum.Enum):
    """The type of `BUFFER_AUTOMATIC`."""

    BUFFER_AUTOMATIC = enum.auto()

    def __repr__(self) -> str:
        return self.name


BUFFER_AUTOMATIC: Final = Automatic.BUFFER_AUTOMATIC
"""Attach this for a buffer that grows as needed, and shrinks once it has drained."""

_lent: set[Pool] = set()  # The pools of this process whose memory is a caller's.


class BufferSlot:
    actor: Actor
    owner: str  # "communicator", "session" or "rank".
    outer: BufferSlot | None
    inner: set[BufferSlot] | None  # Those that have a pool.
    pool: Pool | None
    leaving: cython.bint  # A detach waits for the pool, which takes no more messages.

    def inner_slot(self, owner: str) -> BufferSlot:
        """Return a new slot that falls back on this one."""
        slot: BufferSlot = BufferSlot.__new__(BufferSlot)
        slot.actor = self.actor
        slot.owner = owner
        slot.outer = self
        return slot

    def select(self, payload: Payload) -> Pool:
        slot: BufferSlot | None = self
        while slot is not None:
            if slot.pool is not None and not slot.leaving:
                return slot.pool
            slot = slot.outer
        raise MPIError(
            f"rank {self.actor.rank}'s bsend needs {payload.nbytes + OVERHEAD} bytes, but has 0 "
            "bytes free: no buffer is attached to the communicator, the session or the rank. "
            "Call attach_buffer() first, with a size or BUFFER_AUTOMATIC.",
            "ERR_BUFFER",
        )

    def attach(self, buffer: Any) -> None:
        name = f"the {self.owner}'s buffer"
        sized = isinstance(buffer, (int, np.integer)) and not isinstance(buffer, bool)
        memory = None
        if sized:
            memory = buffer = _allocate(operator.index(buffer), name)
        elif buffer is not BUFFER_AUTOMATIC:
            memory = _bytes_of(buffer, name)
        pool: Pool = Pool(self.actor, name, buffer, memory)
        if self.pool is not None:
            raise MPIError(
                f"rank {self.actor.rank} cannot attach {_extent(pool)} as {name}: one is attached "
                f"already, with {_extent(self.pool)} free. Await detach_buffer() first.",
                "ERR_BUFFER",
            )
        if memory is not None and not sized:
            _check_apart(pool)
            _lent.add(pool)
        self.pool = pool
        if self.outer is not None:
            self.outer.inner = self.outer.inner or set()
            self.outer.inner.add(self)

    def flush(self) -> Operation:
        return self._start(_flush(self._attached("flush")), False, True)

    def detach(self) -> Operation:
        pool: Pool = self._attached("detach")
        if self.leaving:
            raise MPIError(f"{pool.name} is being detached already.", "ERR_BUFFER")
        self.leaving = True
        return self._start(_detach(self, pool), True, True)

    def retire(self) -> Operation:
        """Detach the pool, if any, for good: its communicator is being freed."""
        return DONE if self.pool is None else self._start(_retire(self, self.pool), True, False)

    def _start(
        self, coroutine: object, detaches: cython.bint, cancellable: cython.bint
    ) -> Operation:
        flush: Flush = Flush.__new__(Flush)
        flush.home = self
        flush.detaches = detaches
        flush.cancellable = cancellable
        # In the background: a closing rank must first say that it receives no more, or two that
        # both flush unwanted messages would wait for each other.
        session: Any = next(iter(self.actor.sessions.values()), None)  # Without one it cannot wait.
        return flush.start(session, coroutine, True)

    def vacate(self) -> cython.int:
        """Let go of the pool, which has drained."""
        if self.pool is not None and self.outer is not None and self.outer.inner is not None:
            self.outer.inner.discard(self)
        if self.pool is not None:
            _lent.discard(self.pool)
        self.pool = None
        self.leaving = False
        return 0

    def close(self) -> None:
        """Let go of all pools at and within this slot. No send is under way any more."""
        for slot in list(self.inner or ()):
            slot.close()
        self.vacate()

    def _attached(self, call: str) -> Pool:
        if self.pool is None:
            raise MPIError(
                f"rank {self.actor.rank} cannot {call} the {self.owner}'s buffer: none is attached "
                "there. Make this call where attach_buffer() was made.",
                "ERR_BUFFER",
            )
        return self.pool


class Flush(Routine):
    """Runs the coroutine of a flush or a detach."""

    home: BufferSlot
    detaches: cython.bint
    cancellable: cython.bint

    def notify(self, operation: Operation) -> cython.int:
        # The rest of the coroutine starts no transfer, so it is safe inside a delivery. Running
        # it now means that a flush has ended by the time its session has closed.
        self.step()
        return 0

    def abandon(self, plain: cython.bint) -> cython.bint:
        """After a cancelled call, the pool stays, and so do its failures."""
        if plain and self.cancellable and not self.finished:
            if self.detaches:
                self.home.leaving = False
            self.fail(CancelledError())
        return True


async def _flush(pool: Pool) -> None:
    drained: Drained = pool.drained(False)
    if not drained.finished:
        await drained
    pool.raise_failure(drained)


async def _detach(slot: BufferSlot, pool: Pool) -> tuple[Any, int]:
    await _retire(slot, pool)
    return pool.buffer, 0 if pool.automatic else pool.storage.size


async def _retire(slot: BufferSlot, pool: Pool) -> None:
    # Even after a failure, other messages may still be in the caller's memory.
    drained: Drained = pool.drained(True)
    await drained
    slot.vacate()
    pool.raise_failure(drained)


def rank_slot(actor: Actor) -> BufferSlot:
    """Return a new outermost slot, which MPI calls the process's."""
    slot: BufferSlot = BufferSlot.__new__(BufferSlot)
    slot.actor = actor
    slot.owner = "rank"
    return slot


def _allocate(size: int, name: str) -> Any:
    try:
        if size < 0:
            raise OverflowError("that is negative")
        return fresh_memory(size)
    except (OSError, OverflowError) as error:
        raise ArgumentError(f"{name} cannot have {size} bytes: {error}.", "ERR_BUFFER") from None


def _bytes_of(buffer: Any, name: str) -> Any:
    """Return a caller's memory as a contiguous array. That keeps a `bytearray` from resizing."""
    try:
        array = np.asarray(buffer if isinstance(buffer, np.ndarray) else memoryview(buffer))
    except (TypeError, ValueError):
        raise ArgumentTypeError(
            f"{name} must be a size in bytes, a writable buffer or BUFFER_AUTOMATIC, and not a "
            f"{type(buffer).__name__}.",
            "ERR_BUFFER",
        ) from None
    flags, flaw = array.flags, ""
    if not flags.writeable:
        flaw = "is read-only"
    elif not is_contiguous(array.T if flags.f_contiguous else array):
        flaw = "is not contiguous"
    elif array.dtype.hasobject:
        flaw = "holds Python objects"
    if flaw:
        raise ArgumentError(
            f"this {type(buffer).__name__} of {array.nbytes} bytes {flaw}, so as {name} it "
            f"would have 0 bytes free. Attach bytearray({array.nbytes}), or just the size.",
            "ERR_BUFFER",
        )
    return array


@cython.cfunc
def _check_apart(pool: Pool) -> cython.int:
    other: Pool
    for other in _lent:
        if overlaps(pool.storage.memory, other.storage.memory):
            raise ArgumentError(
                f"rank {pool.actor.rank} cannot attach these {pool.storage.size} bytes as "
                f"{pool.name}: they overlap {other.name} on rank {other.actor.rank}. Attach "
                "separate memory.",
                "ERR_BUFFER",
            )
    return 0


@cython.cfunc
def _extent(pool: Pool) -> str:
    return (
        "unlimited bytes" if pool.automatic else f"{pool.storage.size - pool.storage.charged} bytes"
    )
