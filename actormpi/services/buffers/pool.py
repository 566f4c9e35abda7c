"""One attached buffer: the messages that it holds, and the flushes that wait for them.

Every message must fit, and is charged from its start until its last byte has left. Only
the bytes that cannot leave at once are copied: a receiver that is ready takes the front
straight from the caller's array while the back goes into the pool.
"""

from __future__ import annotations

import sys
from asyncio import CancelledError
from collections import OrderedDict, deque
from collections.abc import Iterable
from typing import Any

import cython
from cython.cimports.actormpi.base.native import now
from cython.cimports.actormpi.base.operation import DONE

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context
from actormpi.actor.outbox import Send
from actormpi.base.errors import MPIError
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload
from actormpi.services.buffers.storage import Storage, fresh_memory

OVERHEAD = 128
BSEND_OVERHEAD: int = OVERHEAD
"""What a buffered message costs beyond its own bytes."""

IDLE_MAX_BYTES = cython.declare(cython.Py_ssize_t, 4 << 20)  # Kept by a drained automatic pool.
PIECE_BYTES = cython.declare(cython.Py_ssize_t, 64 << 10)  # Copied between two polls of the link.
COPY_SLICE_NS = cython.declare(cython.long, 100_000)  # Of copying, before the loop may run.
NEVER = cython.declare(cython.long, sys.maxsize)


class BufferedSend(Operation):
    """A message that could not leave at once. It finishes when the caller's data is free."""

    pool: Pool
    storage: Storage
    send: Send
    serial: cython.long
    extents: list[tuple[int, int]]
    stored: Payload
    boundary: cython.Py_ssize_t  # The bytes from here on are in `stored`.

    def step(self) -> object:
        return self._store(now() + COPY_SLICE_NS)

    def abandon(self, plain: cython.bint) -> cython.bint:
        self._store(NEVER)
        return True

    def notify(self, operation: Operation) -> cython.int:
        self.pool._settle(self)
        return self.finish()

    def describe(self) -> str:
        return f"buffered {self.send.describe()}"

    def _store(self, deadline: cython.long) -> cython.int:
        while not self.finished:
            if self.boundary <= self.send.offset:
                self.send.payload = self.stored
                return self.finish()
            if not self._advance_link() and not self.finished:
                self._copy_piece()
            if deadline != NEVER and now() > deadline:
                return self.pool.actor.engine.schedule(self)
        return 0

    def _advance_link(self) -> cython.bint:
        """Move the send's link on, and say whether that took some of the bytes."""
        offset: cython.Py_ssize_t = self.send.offset
        self.pool.actor.engine.advance_link(self.send.link)
        return self.send.offset > offset

    def _copy_piece(self) -> cython.int:
        source: Payload = self.send.payload
        end: cython.Py_ssize_t = self.boundary
        # A strided array is gathered in large steps, which small pieces would gather twice.
        piece: cython.Py_ssize_t = 8 * PIECE_BYTES if source.indirect else PIECE_BYTES
        offset: cython.Py_ssize_t = max(end - piece, self.send.offset)
        self.boundary = offset
        while offset < end:
            size: cython.Py_ssize_t = min(source.run(offset), end - offset)
            self.stored.write(offset, source.locate(offset), size)
            offset += size
        return 0


class Drained(Operation):
    """Finishes once the messages that were in the pool at its start have left it."""

    pool: Pool
    mark: cython.long  # The serial of the first message that it does not cover.
    failure: BaseException | None  # Of the first of them that could not leave.
    thorough: cython.bint  # It waits for the others even after a failure.

    def step(self) -> object:
        return self.finish()

    def describe(self) -> str:
        sends = self.pool.sends(self.mark)
        more = f", and {len(sends) - 1} more" if len(sends) > 1 else ""
        return f"flush of {self.pool.name}: {sends[0].describe() if sends else 'nothing'}{more}"

    def needs(self) -> Iterable[int]:
        return {send.dest for send in self.pool.sends(self.mark)}


class Pool:
    actor: Actor
    name: str  # Such as "the session's buffer".
    buffer: object  # What detaching returns.
    automatic: cython.bint
    storage: Storage  # An automatic pool's earlier ones last as long as their messages.
    charged: cython.Py_ssize_t
    serial: cython.long
    messages: OrderedDict[int, BufferedSend]  # By serial.
    waits: deque[Drained]
    failures: list[BufferedSend]  # Those that no flush has raised.

    def __init__(self, actor: Actor, name: str, buffer: object, memory: Any) -> None:
        """With None for `memory`, the pool grows as needed."""
        self.actor = actor
        self.name = name
        self.buffer = buffer
        self.automatic = memory is None
        self.storage = _NO_STORAGE if memory is None else Storage(memory)
        self.messages = OrderedDict()
        self.waits = deque()
        self.failures = []

    def send(
        self,
        context: Context,
        dest: cython.long,
        tag: cython.long,
        payload: Payload,
        gradually: cython.bint,
    ) -> Operation:
        """Start a send. If `gradually`, a long copy goes on after this returns."""
        cost: cython.Py_ssize_t = payload.nbytes + OVERHEAD
        if cost > self.storage.size - self.storage.charged:
            self._make_room(cost)
        payload.quiet()  # No peer may come to rely on the caller's memory.
        started: Operation = self.actor.outbox.send(context, dest, tag, payload, False, 0)
        if started.finished:
            self._shrink()
            return started
        message: BufferedSend = BufferedSend.__new__(BufferedSend)
        message.pool = self
        message.storage = self.storage
        message.send = cython.cast(Send, started)
        message.serial = self.serial
        message.boundary = payload.nbytes if message.send.has_body else 0
        message.extents = self.storage.take(payload.nbytes)
        message.stored = self.storage.payload(message.extents)
        self.messages[self.serial] = message
        self.serial += 1
        self.charged += cost
        self.storage.charged += cost
        started.unretrieved = context.session.unretrieved
        started.listen(message)
        message._store(now() + COPY_SLICE_NS if gradually else NEVER)
        return DONE if message.finished else message

    def drained(self, thorough: cython.bint) -> Drained:
        """Return what waits for the messages that are here now."""
        drained: Drained = Drained.__new__(Drained)
        drained.pool = self
        drained.mark = self.serial
        drained.thorough = thorough
        if self.failures:
            # Closing its session has raised a failure that is no longer among the unseen.
            self.failures = [
                each for each in self.failures if each.send in each.send.context.session.unretrieved
            ]
            drained.failure = self.failures[0].send.error if self.failures else None
        if self.messages and (thorough or drained.failure is None):
            self.waits.append(drained)
        else:
            drained.finished = True
        return drained

    def sends(self, mark: int) -> list[Send]:
        messages: list[BufferedSend] = list(self.messages.values())
        return [message.send for message in messages if message.serial < mark]

    def raise_failure(self, drained: Drained) -> cython.int:
        """Raise for the messages that a wait has covered, so that closing need not."""
        if drained.failure is None:
            return 0
        for message in self.failures:
            if message.serial < drained.mark:
                message.send.mark_seen()
        self.failures = [message for message in self.failures if message.serial >= drained.mark]
        raise drained.failure

    def _make_room(self, cost: cython.Py_ssize_t) -> cython.int:
        if self.automatic:
            try:
                self.storage = Storage(fresh_memory(max(2 * self.charged + cost, IDLE_MAX_BYTES)))
            except OSError as error:
                raise MPIError(
                    f"{self.name} cannot grow by the {cost} bytes that rank {self.actor.rank}'s "
                    f"bsend needs: {error}. Await flush_buffer() first.",
                    "ERR_BUFFER",
                ) from error
            return 0
        self.actor.engine.test(Operation())  # Room may have come free since the loop last ran.
        free: cython.Py_ssize_t = self.storage.size - self.storage.charged
        if cost > free:
            cure = (
                "Await flush_buffer() first, or attach" if cost <= self.storage.size else "Attach"
            )
            raise MPIError(
                f"rank {self.actor.rank}'s bsend needs {cost} bytes ({cost - OVERHEAD} + "
                f"BSEND_OVERHEAD), but {self.name} has {free} bytes free of {self.storage.size}. "
                f"{cure} a larger buffer or BUFFER_AUTOMATIC.",
                "ERR_BUFFER",
            )
        return 0

    def _settle(self, message: BufferedSend) -> cython.int:
        """Take a message that has left or failed off the pool where it began."""
        cost: cython.Py_ssize_t = message.stored.nbytes + OVERHEAD
        self.charged -= cost
        message.storage.charged -= cost
        message.storage.give_back(message.extents)
        del self.messages[message.serial]
        self._shrink()
        wait: Drained
        error = message.send.error
        if error is not None and not isinstance(error, CancelledError):
            self.failures.append(message)
            for wait in self.waits:
                if wait.failure is None and message.serial < wait.mark:
                    wait.failure = error
                    if not wait.thorough:  # By then, the failures with the same cause are in too.
                        self.actor.engine.schedule(wait)
        while self.waits:
            wait = self.waits[0]
            if wait.mark > next(iter(self.messages), self.serial):
                break
            self.waits.popleft()
            wait.finish()
        return 0

    def _shrink(self) -> cython.int:
        if self.automatic and not self.charged and self.storage.size > IDLE_MAX_BYTES:
            self.storage = _NO_STORAGE
        return 0


_NO_STORAGE = cython.declare(Storage, Storage(fresh_memory(0)))
