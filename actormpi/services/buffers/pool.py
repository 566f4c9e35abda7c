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
from actormpi.actor.node import Node
from actormpi.actor.outbox import Send
from actormpi.base.errors import MPIError
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload
from actormpi.services.buffers.storage import Storage, fresh_memory

OVERHEAD = 128
BSEND_OVERHEAD: int = OVERHEAD
"""What a buffered message costs beyond its own bytes."""

KEPT = cython.declare(cython.Py_ssize_t, 4 << 20)  # The most that a drained automatic pool holds.
PIECE = cython.declare(cython.Py_ssize_t, 64 << 10)  # Copied between two looks at the link.
SLICE = cython.declare(cython.long, 100_000)  # Nanoseconds of copying before the loop may run.
NEVER = cython.declare(cython.long, sys.maxsize)


class Deposit(Operation):
    """A message that could not leave at once. It finishes when the caller's data is free."""

    pool: Pool
    storage: Storage
    send: Send
    serial: cython.long
    extents: list[tuple[int, int]]
    stored: Payload
    boundary: cython.Py_ssize_t  # The bytes from here on are in `stored`.

    def step(self) -> object:
        return self._store(now() + SLICE)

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
            if not self._hurry() and not self.finished:
                self._copy_piece()
            if deadline != NEVER and now() > deadline:
                return self.pool.actor.node.schedule(self)
        return 0

    def _hurry(self) -> cython.bint:
        """Move the send's link on, and say whether that took some of the bytes."""
        offset: cython.Py_ssize_t = self.send.offset
        if not self.pool.actor.node.delivering:
            self.send.link.poll()
            if self.send.link.pending:
                self.send.link.pump()
        return self.send.offset > offset

    def _copy_piece(self) -> cython.int:
        source: Payload = self.send.payload
        end: cython.Py_ssize_t = self.boundary
        # A strided array is gathered in windows, which small pieces would gather twice.
        piece: cython.Py_ssize_t = 8 * PIECE if source.indirect else PIECE
        offset: cython.Py_ssize_t = max(end - piece, self.send.offset)
        self.boundary = offset
        while offset < end:
            size: cython.Py_ssize_t = min(source.run(offset), end - offset)
            self.stored.write(offset, source.locate(offset), size)
            offset += size
        return 0


class Flush(Operation):
    """Ends once the messages that were in the pool at its start have left it, or one fails."""

    pool: Pool
    mark: cython.long  # The serial of the first message that it does not cover.
    failure: BaseException | None

    def set_error(self, error: Any) -> cython.int:
        """Note a failure, and end soon: by then, those with the same cause have come too."""
        self.failure = error
        return self.pool.actor.node.schedule(self)

    def step(self) -> object:
        return None if self.finished else self.end()

    def end(self) -> cython.int:
        if self.failure is None:
            return self.finish()
        if not self.abandoned:
            self.pool.clear_errors(self.mark)
        return self.fail(self.failure)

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
    storage: Storage  # An automatic pool's earlier ones last as long as their deposits.
    charged: cython.Py_ssize_t
    serial: cython.long
    deposits: OrderedDict[int, Deposit]  # By serial.
    flushes: deque[Flush]
    failures: list[Deposit]  # Those that no flush has raised.

    def __init__(self, actor: Actor, name: str, buffer: object, memory: Any) -> None:
        """With None for `memory`, the pool grows as needed."""
        self.actor = actor
        self.name = name
        self.buffer = buffer
        self.automatic = memory is None
        self.storage = _NO_STORAGE if memory is None else Storage(memory)
        self.deposits = OrderedDict()
        self.flushes = deque()
        self.failures = []

    def send(
        self,
        context: Context,
        dest: cython.long,
        tag: cython.long,
        payload: Payload,
        patient: cython.bint,
    ) -> Operation:
        """Start a send. If `patient`, a long copy goes on after this returns."""
        cost: cython.Py_ssize_t = payload.nbytes + OVERHEAD
        if cost > self.storage.size - self.storage.charged:
            self._make_room(cost)
        payload.quiet()  # No peer may come to rely on the caller's memory.
        started: Operation = self.actor.outbox.send(context, dest, tag, payload, False, 0)
        if started.finished:
            self._shrink()
            return started
        deposit: Deposit = Deposit.__new__(Deposit)
        deposit.pool = self
        deposit.storage = self.storage
        deposit.send = cython.cast(Send, started)
        deposit.serial = self.serial
        deposit.boundary = payload.nbytes if deposit.send.has_body else 0
        deposit.extents = self.storage.take(payload.nbytes)
        deposit.stored = self.storage.payload(deposit.extents)
        self.deposits[self.serial] = deposit
        self.serial += 1
        self.charged += cost
        self.storage.charged += cost
        started.ledger = context.session.unseen
        started.listen(deposit)
        deposit._store(now() + SLICE if patient else NEVER)
        return DONE if deposit.finished else deposit

    def cover(self, flush: Flush) -> Flush:
        """Have `flush` wait for the messages that are here now."""
        flush.pool = self
        flush.mark = self.serial
        # Closing its session has raised a failure that is no longer among the unseen.
        self.failures = [
            failed for failed in self.failures if failed.send in failed.send.context.session.unseen
        ]
        if self.failures:
            flush.set_error(self.failures[0].send.error)
        if self.deposits:
            self.flushes.append(flush)
        else:
            flush.end()
        return flush

    def sends(self, mark: int) -> list[Send]:
        deposits: list[Deposit] = list(self.deposits.values())
        return [deposit.send for deposit in deposits if deposit.serial < mark]

    def clear_errors(self, mark: int) -> None:
        """Note that a flush raises the failures before `mark`, so that closing need not."""
        for deposit in self.failures:
            if deposit.serial < mark:
                deposit.send.context.session.unseen.pop(deposit.send, None)
        self.failures = [deposit for deposit in self.failures if deposit.serial >= mark]

    def _make_room(self, cost: cython.Py_ssize_t) -> cython.int:
        if self.automatic:
            try:
                self.storage = Storage(fresh_memory(max(2 * self.charged + cost, KEPT)))
            except OSError as error:
                raise MPIError(
                    f"{self.name} cannot grow by the {cost} bytes that rank {self.actor.rank}'s "
                    f"bsend needs: {error}. Await flush_buffer() first.",
                    "ERR_BUFFER",
                ) from error
            return 0
        node: Node = self.actor.node
        node.test(Operation())  # Room may have come free since the loop last ran.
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

    def _settle(self, deposit: Deposit) -> cython.int:
        """Take a message that has left or failed off the pool where it began."""
        cost: cython.Py_ssize_t = deposit.stored.nbytes + OVERHEAD
        self.charged -= cost
        deposit.storage.charged -= cost
        deposit.storage.give_back(deposit.extents)
        del self.deposits[deposit.serial]
        self._shrink()
        flush: Flush
        error = deposit.send.error
        if error is not None and not isinstance(error, CancelledError):
            self.failures.append(deposit)
            for flush in self.flushes:
                if flush.failure is None and deposit.serial < flush.mark:
                    flush.set_error(error)
        while self.flushes:
            flush = self.flushes[0]
            if flush.mark > next(iter(self.deposits), self.serial):
                break
            self.flushes.popleft()
            flush.step()
        return 0

    def _shrink(self) -> cython.int:
        if self.automatic and not self.charged and self.storage.size > KEPT:
            self.storage = _NO_STORAGE
        return 0


_NO_STORAGE = cython.declare(Storage, Storage(fresh_memory(0)))
