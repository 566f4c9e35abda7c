"""The kinds of receive that return something other than a value."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import cython
from cython.cimports.actormpi.actor.receive import new_receive
from cython.cimports.actormpi.api.handle import as_call, as_request
from cython.cimports.actormpi.base.out_buffers import check_out

from actormpi.actor.context import SessionState
from actormpi.actor.inbox import Inbox
from actormpi.actor.receive import Arrival, Receive
from actormpi.api.request import Call, Request
from actormpi.base.errors import ArgumentError, DeadlockError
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


class Claim(Receive):
    def outcome(self) -> Any:
        if self.value is None:
            message: Message = Message.__new__(Message)
            message._claim, message.status = self, self.new_status()
            self.value = message
        return self.value


class Streamed(Receive):
    """One step of `Comm.messages`."""

    def fail(self, error: Any) -> cython.int:
        if isinstance(error, DeadlockError):
            error = StopAsyncIteration()
        return Receive.fail(self, error)

    def outcome(self) -> Any:
        return Receive.outcome(self), self.new_status()


class Message:
    """A message that `mprobe` has taken out of the queue. Receive it once."""

    _claim: Receive | None  # None stands for a message from PROC_NULL.
    status: Status

    def __init__(self, claim: Receive | None, status: Status) -> None:
        self._claim = claim
        self.status = status

    def recv(self, out: Any = None) -> Call[Any]:
        """Return the message's data, in `out` if given."""
        return as_call(self._state(), self._open(out), "recv")

    def irecv(self, out: Any = None) -> Request[Any]:
        """Start `recv`, and return its request."""
        return as_request(self._state(), self._open(out), "irecv")

    def _state(self) -> SessionState | None:
        return None if self._claim is None else self._claim.context.session

    def _open(self, out: Any) -> Operation:
        claim: Receive | None = self._claim
        if claim is None:
            return null_receive(out, None)
        claim.context.session.lock.acquire()
        try:
            return self._open_claim(claim, out)
        finally:
            claim.context.session.lock.release()

    def _open_claim(self, claim: Receive, out: Any) -> Operation:
        if claim.arrival is None or claim.context.session.closed:
            raise ArgumentError(
                "this message has been received already, or its session has closed.", "ERR_REQUEST"
            )
        receive: Receive = new_receive(claim.context, self.status.source, claim.tag, check_out(out))
        arrival: Arrival = claim.arrival
        claim.arrival = claim.value = None  # The value is this message, which would make a cycle.
        inbox: Inbox = claim.inbox
        inbox.open(arrival, receive)
        return receive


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
