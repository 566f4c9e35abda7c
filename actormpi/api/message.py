"""A message that `mprobe` has taken out of the queue."""

from __future__ import annotations

from typing import Any

from cython.cimports.actormpi.actor.receive import new_receive
from cython.cimports.actormpi.actor.receive_kinds import null_receive
from cython.cimports.actormpi.api.handle import as_call, as_request
from cython.cimports.actormpi.base.out_buffers import check_out

from actormpi.actor.context import SessionState
from actormpi.actor.inbox import Inbox
from actormpi.actor.receive import Arrival, Receive
from actormpi.api.request import Call, Request
from actormpi.base.errors import ArgumentError
from actormpi.base.operation import Operation
from actormpi.base.status import Status


class Claim(Receive):
    def outcome(self) -> Any:
        if self.value is None:
            message: Message = Message.__new__(Message)
            message._claim, message.status = self, self.new_status()
            self.value = message
        return self.value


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
