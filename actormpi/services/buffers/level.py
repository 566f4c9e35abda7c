"""The three places where a buffer can be attached: a communicator, a session and a rank.

Invariant: a level holds at most one pool, and no two pools of a process share a byte.
A send is charged to the nearest level that has a pool, full or not.
"""

from __future__ import annotations

import enum
import operator
from typing import Any, Final

import cython
import numpy as np
from cython.cimports.actormpi.base.operation import DONE
from cython.cimports.actormpi.services.buffers.pool import OVERHEAD

from actormpi.actor.actor import Actor
from actormpi.base.errors import ArgumentError, ArgumentTypeError, MPIError
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload
from actormpi.services.buffers.pool import Flush, Pool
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

    def nest(self, owner: str) -> BufferSlot:
        """Return a new level that falls back on this one."""
        level: BufferSlot = BufferSlot.__new__(BufferSlot)
        level.actor = self.actor
        level.owner = owner
        level.outer = self
        return level

    def select(self, payload: Payload) -> Pool:
        level: BufferSlot | None = self
        while level is not None:
            if level.pool is not None and not level.leaving:
                return level.pool
            level = level.outer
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
        pool: Pool = self._attached("flush")
        return pool.cover(Flush.__new__(Flush)) if pool.charged or pool.failures else DONE

    def detach(self) -> Operation:
        pool: Pool = self._attached("detach")
        if self.leaving:
            raise MPIError(f"{pool.name} is being detached already.", "ERR_BUFFER")
        detach: Detach = Detach.__new__(Detach)
        detach.level = self
        self.leaving = True
        return pool.cover(detach)

    def retire(self) -> Operation:
        """Detach the pool, if any, for good: its communicator is being freed."""
        if self.pool is None:
            return DONE
        retirement: Retirement = Retirement.__new__(Retirement)
        retirement.level = self
        return self.pool.cover(retirement)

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
        """Let go of all pools at and within this level. No send is under way any more."""
        for level in list(self.inner or ()):
            level.close()
        self.vacate()

    def _attached(self, call: str) -> Pool:
        if self.pool is None:
            raise MPIError(
                f"rank {self.actor.rank} cannot {call} the {self.owner}'s buffer: none is attached "
                "there. Make this call where attach_buffer() was made.",
                "ERR_BUFFER",
            )
        return self.pool


class Retirement(Flush):
    """A flush that ends by emptying its level."""

    level: BufferSlot | None

    def set_error(self, error: Any) -> cython.int:
        self.failure = error  # Other messages may still be in the caller's memory.
        return 0

    def end(self) -> cython.int:
        if self.level is None:
            return self.finish()
        self.level.vacate()
        return Flush.end(self)


class Detach(Retirement):
    """Returns the buffer. If its wait is cancelled, the pool stays."""

    def abandon(self, plain: cython.bint) -> cython.bint:
        if plain and not self.finished and self.level is not None:
            self.level.leaving = False
            self.level = None
        return True

    def outcome(self) -> Any:
        return self.pool.buffer, 0 if self.pool.automatic else self.pool.storage.size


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
    elif not flags.forc:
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
        start: cython.size_t = max(pool.storage.address, other.storage.address)
        if start < min(
            pool.storage.address + pool.storage.size, other.storage.address + other.storage.size
        ):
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
