"""The operations behind a probe, `sendrecv`, `messages`, and a receive from PROC_NULL."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import cython

from actormpi.actor.inbox import Inbox
from actormpi.actor.receive import Arrival, Receive
from actormpi.base.errors import DeadlockError
from actormpi.base.operation import Operation
from actormpi.base.status import ANY_TAG, PROC_NULL, Status


@cython.cclass
class _Null(Operation):
    value: Any

    @cython.ccall
    def outcome(self) -> Any:
        return self.value

    def status(self) -> Status:
        return Status(PROC_NULL)


def null_receive(out: object, status: Any) -> Operation:
    """Return a finished receive from PROC_NULL, whose result is `out`."""
    null: _Null = _Null.__new__(_Null)
    null.value = out
    null.finished = True
    if status is not None:
        status.source, status.tag, status.count, status.nbytes = PROC_NULL, ANY_TAG, 0, 0
    return null


class Probe(Receive):
    def outcome(self) -> Any:
        return self.new_status()


class Streamed(Receive):
    """One step of `Comm.messages`."""

    def fail(self, error: Any) -> cython.int:
        if isinstance(error, DeadlockError):
            error = StopAsyncIteration()
        return Receive.fail(self, error)

    def outcome(self) -> Any:
        return Receive.outcome(self), self.new_status()


class Exchanged(Receive):
    """The receive of a `sendrecv`. In place, it holds its message until the send has a copy."""

    send: Operation | None

    def start(self, inbox: Inbox, send: Operation | None) -> cython.int:
        self.send = send
        self.claims = send is not None and not self._is_copied()
        inbox.post(self)
        return self.context.session.engine.schedule(self) if self.claims else 0

    def complete(self) -> cython.int:
        return 0 if self.claims else Receive.complete(self)

    def step(self) -> object:
        if not self.claims or self.finished:
            return Receive.step(self)
        if not self._is_copied():
            return self.context.session.engine.schedule(self)
        self.claims = False
        arrival: Arrival | None = self.arrival
        self.arrival = None
        return None if arrival is None else cython.cast(Inbox, self.inbox).open(arrival, self)

    def _is_copied(self) -> bool:
        assert self.send is not None
        return self.send.abandon(False)


class Exchange(Operation):
    """A send and a receive that end together, with the receive's result."""

    send: Operation
    receive: Operation

    def join(self, send: Operation, receive: Operation) -> Exchange:
        self.send = send
        self.receive = receive
        if not send.finished:
            send.listen(self)
        if not receive.finished:
            receive.listen(self)
        self.notify(receive)
        return self

    def notify(self, operation: Operation) -> cython.int:
        if self.finished:
            return 0
        error = self.receive.error if self.send.error is None else self.send.error
        if error is not None:
            self.receive.unlisten(self)
            self.held()
            return self.fail(error)
        return self.finish() if self.send.finished and self.receive.finished else 0

    def outcome(self) -> Any:
        return self.receive.outcome()

    def abandon(self, plain: cython.bint) -> cython.bint:
        return self.send.abandon(plain) & self.receive.abandon(plain)

    def held(self) -> cython.bint:
        return not self.abandon(True)

    def cancel(self) -> bool:
        return self.receive.cancel()

    def status(self) -> Status:
        return self.receive.status()

    def describe(self) -> str:
        return " and ".join([op.describe() for op in (self.send, self.receive) if not op.finished])

    def is_unmatched_receive(self) -> bool:
        return self.send.finished and self.receive.is_unmatched_receive()

    def needs(self) -> Iterable[int]:
        return [rank for op in (self.send, self.receive) if not op.finished for rank in op.needs()]
