"""Receives into a buffer of any datatype, and `MPI.Message`."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.api.handle import as_request as as_handle
from cython.cimports.actormpi.base.payload import of_array
from cython.cimports.actormpi.compat.request import as_request, pending
from cython.cimports.actormpi.compat.specs import BYTES, VIEW_MIN_BYTES, parse
from cython.cimports.actormpi.compat.status import report

from actormpi.actor.inbox import Inbox
from actormpi.actor.receive import Arrival, Receive
from actormpi.api.message import Message as NativeMessage
from actormpi.base.errors import TruncationError
from actormpi.base.frame import Frame
from actormpi.base.payload import Payload
from actormpi.base.status import PROC_NULL, Status
from actormpi.compat.constants import ANY_SOURCE, ANY_TAG
from actormpi.compat.error_classes import ERR_REQUEST
from actormpi.compat.objects import Object, predefine
from actormpi.compat.pickling import unpack
from actormpi.compat.request import Pending
from actormpi.compat.specs import Span


class BufferReceive(Receive):
    """Takes the bytes of its message, whatever their type. They may be fewer than fit."""

    span: Span
    staged: cython.bint  # They go to `payload` first, and are unpacked from there.

    def take(self, frame: Frame) -> cython.int:
        span: Span = self.span
        if frame.nbytes <= span.nbytes and (span.typemap.dense or span.nbytes < VIEW_MIN_BYTES):
            span.copy(frame.body, frame.nbytes, True)
            return self.finish()
        self.stores = False  # Otherwise the message would become a value of its own.
        return Receive.take(self, frame)

    def prepare(self, frame: Frame, held: Payload | None) -> cython.int:
        span: Span = self.span
        if frame.nbytes > span.nbytes:
            raise TruncationError(
                f"its {frame.nbytes} bytes do not fit into a buffer of {span.nbytes}. Pass a "
                "larger one, or call Probe first to learn the size."
            )
        view = None
        if span.typemap.dense:
            view = span.view(BYTES)[: frame.nbytes]
        elif frame.nbytes == span.nbytes:
            view = span.strided()
        self.staged = view is None
        self.payload = of_array(np.empty(frame.nbytes, BYTES) if self.staged else view, True)
        return 0

    def complete(self) -> cython.int:
        if self.staged and self.payload is not None:
            self.span.unpack(self.payload.owner)
        return self.finish()

    def outcome(self) -> Any:
        return None

    def abandon(self, plain: cython.bint) -> cython.bint:
        self.staged = False
        return Receive.abandon(self, False)  # As in MPI, a matched message stays received.


def receive_into(buf: Any) -> BufferReceive:
    receive: BufferReceive = BufferReceive.__new__(BufferReceive)
    receive.span = parse(buf, True)
    receive.stores = True
    return receive


class Message(Object):
    """A message that a matching probe has taken out of the queue. Receive it once."""

    _kind = "MESSAGE"
    _error_class = ERR_REQUEST

    @classmethod
    def Probe(
        cls, comm: Any, source: Any = ANY_SOURCE, tag: Any = ANY_TAG, status: Any = None
    ) -> Any:
        return cls(comm.Mprobe(source, tag, status))

    @classmethod
    def Iprobe(
        cls, comm: Any, source: Any = ANY_SOURCE, tag: Any = ANY_TAG, status: Any = None
    ) -> Any:
        found = comm.Improbe(source, tag, status)
        return None if found is None else cls(found)

    @classmethod
    def probe(
        cls, comm: Any, source: Any = ANY_SOURCE, tag: Any = ANY_TAG, status: Any = None
    ) -> Any:
        return cls.Probe(comm, source, tag, status)

    @classmethod
    def iprobe(
        cls, comm: Any, source: Any = ANY_SOURCE, tag: Any = ANY_TAG, status: Any = None
    ) -> Any:
        return cls.Iprobe(comm, source, tag, status)

    def Recv(self, buf: Any, status: Any = None) -> None:
        self._start(buf).complete(status)

    def Irecv(self, buf: Any) -> Any:
        return as_request(self._start(buf))

    def recv(self, status: Any = None) -> Any:
        return self._start(...).complete(status)

    def irecv(self) -> Any:
        return as_request(self._start(...))

    def _release(self) -> None:
        self._state = None

    def _start(self, buf: Any) -> Pending:
        """Start receiving into `buf`, or with `...` an object."""
        native: NativeMessage = self._live()
        claim: Receive | None = native._claim
        if buf is ... or claim is None or claim.arrival is None:
            handle = native.irecv()
            self._clear()
            return pending(handle, unpack)
        receive: BufferReceive = receive_into(buf)
        receive.expect(claim.context, native.status.source, claim.tag)
        self._state = None
        with claim.context.session.lock:
            arrival: Arrival = claim.arrival
            claim.arrival = claim.value = None
            cython.cast(Inbox, claim.inbox).open(arrival, receive)
        return pending(as_handle(claim.context.session, receive, "Recv"), None)


def as_message(native: Any, status: Any) -> Message:
    report(status, native.status)
    message: Message = Message.__new__(Message)
    message._state = _NO_PROC if native.status.source == PROC_NULL else native
    return message


_NO_PROC = NativeMessage(None, Status(PROC_NULL))
MESSAGE_NULL = predefine(Message, "MESSAGE_NULL", None)
MESSAGE_NO_PROC = predefine(Message, "MESSAGE_NO_PROC", _NO_PROC)
