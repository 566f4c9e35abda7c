"""The point-to-point part of `MPI.Comm`. Upper case moves buffers, and lower case objects."""

from __future__ import annotations

from functools import partial
from typing import Any
from typing import SupportsIndex as Index

import cython
import numpy as np
from cython.cimports.actormpi.api.handle import as_call
from cython.cimports.actormpi.api.handle import as_request as as_handle
from cython.cimports.actormpi.base.arrays import vector_code
from cython.cimports.actormpi.base.operation import DONE
from cython.cimports.actormpi.compat.pickling import pack
from cython.cimports.actormpi.compat.receives import as_message, receive_into
from cython.cimports.actormpi.compat.request import as_request, pending
from cython.cimports.actormpi.compat.specs import VIEW_MIN_BYTES, parse
from cython.cimports.actormpi.compat.status import report

from actormpi.actor.receive import Receive
from actormpi.actor.receive_kinds import Exchange
from actormpi.api.messaging import Messaging as NativeComm
from actormpi.base.errors import MPIError
from actormpi.base.operation import Operation
from actormpi.compat.constants import ANY_SOURCE, ANY_TAG, PROC_NULL
from actormpi.compat.error_classes import ERR_COMM
from actormpi.compat.errors import failure
from actormpi.compat.objects import Object, State
from actormpi.compat.pickling import unpack
from actormpi.compat.request import Pending, Request, persistent
from actormpi.compat.specs import Span, snapshot

# The modes of the native `_send`.
STANDARD = cython.declare(cython.int, 0)
SYNCHRONOUS = cython.declare(cython.int, 1)
BUFFERED = cython.declare(cython.int, 2)
_PROC_NULL = cython.declare(object, PROC_NULL)
_SENT = cython.declare(Pending, pending(None, None))  # Stands for a blocking send that is over.


class CommState(State):
    native: NativeComm | None  # None before `Init`, and until an `Idup` has completed.
    topology: Any  # What a graph has beyond the native one.
    acknowledged: int  # How many failed ranks `Ack_failed` has counted.


class Messaging(Object):
    _kind = "COMM"
    _error_class = ERR_COMM

    def Get_rank(self) -> Any:
        return self._native().rank

    def Get_size(self) -> Any:
        return self._native().size

    @property
    def rank(self) -> Any:
        return self._native().rank

    @property
    def size(self) -> Any:
        return self._native().size

    @property
    def actormpi(self) -> Any:
        """The native communicator, for the parts of a program that have been ported."""
        return self._native()

    # Buffers.

    def Send(self, buf: Any, dest: Index, tag: Index = 0) -> None:
        self._send("Send", STANDARD, _outgoing(buf, dest), dest, tag, True).complete(None)

    def Isend(self, buf: Any, dest: Index, tag: Index = 0) -> Request:
        return as_request(self._send("Isend", STANDARD, _outgoing(buf, dest), dest, tag, False))

    def Send_init(self, buf: Any, dest: Index, tag: Index = 0) -> Any:
        return self._persistent("Isend", buf, dest, tag)

    def Ssend(self, buf: Any, dest: Index, tag: Index = 0) -> None:
        self._send("Ssend", SYNCHRONOUS, _outgoing(buf, dest), dest, tag, True).complete(None)

    def Issend(self, buf: Any, dest: Index, tag: Index = 0) -> Request:
        return as_request(self._send("Issend", SYNCHRONOUS, _outgoing(buf, dest), dest, tag, False))

    def Ssend_init(self, buf: Any, dest: Index, tag: Index = 0) -> Any:
        return self._persistent("Issend", buf, dest, tag)

    def Bsend(self, buf: Any, dest: Index, tag: Index = 0) -> None:
        self._send("Bsend", BUFFERED, _outgoing(buf, dest), dest, tag, True).complete(None)

    def Ibsend(self, buf: Any, dest: Index, tag: Index = 0) -> Request:
        return as_request(self._send("Ibsend", BUFFERED, _outgoing(buf, dest), dest, tag, False))

    def Bsend_init(self, buf: Any, dest: Index, tag: Index = 0) -> Any:
        return self._persistent("Ibsend", buf, dest, tag)

    def Rsend(self, buf: Any, dest: Index, tag: Index = 0) -> None:
        self._send("Rsend", STANDARD, _outgoing(buf, dest), dest, tag, True).complete(None)

    def Irsend(self, buf: Any, dest: Index, tag: Index = 0) -> Request:
        return as_request(self._send("Irsend", STANDARD, _outgoing(buf, dest), dest, tag, False))

    def Rsend_init(self, buf: Any, dest: Index, tag: Index = 0) -> Any:
        return self._persistent("Irsend", buf, dest, tag)

    def Recv(
        self, buf: Any, source: Index = ANY_SOURCE, tag: Index = ANY_TAG, status: Any = None
    ) -> None:
        self._receive("Recv", buf, source, tag, True).complete(status)

    def Irecv(self, buf: Any, source: Index = ANY_SOURCE, tag: Index = ANY_TAG) -> Request:
        return as_request(self._receive("Irecv", buf, source, tag, False))

    def Recv_init(self, buf: Any, source: Index = ANY_SOURCE, tag: Index = ANY_TAG) -> Any:
        return self._persistent("Irecv", buf, source, tag)

    def Sendrecv(
        self,
        sendbuf: Any,
        dest: Index,
        sendtag: Index = 0,
        recvbuf: Any = None,
        source: Index = ANY_SOURCE,
        recvtag: Index = ANY_TAG,
        status: Any = None,
    ) -> None:
        data = _outgoing(sendbuf, dest)
        self._exchange("Sendrecv", data, dest, sendtag, recvbuf, source, recvtag).complete(status)

    def Isendrecv(
        self,
        sendbuf: Any,
        dest: Index,
        sendtag: Index = 0,
        recvbuf: Any = None,
        source: Index = ANY_SOURCE,
        recvtag: Index = ANY_TAG,
    ) -> Request:
        data = _outgoing(sendbuf, dest)
        return as_request(
            self._exchange("Isendrecv", data, dest, sendtag, recvbuf, source, recvtag)
        )

    def Sendrecv_replace(
        self,
        buf: Any,
        dest: Index,
        sendtag: Index = 0,
        source: Index = ANY_SOURCE,
        recvtag: Index = ANY_TAG,
        status: Any = None,
    ) -> None:
        data = parse(buf, True).packed().copy()
        self._exchange("Sendrecv", data, dest, sendtag, buf, source, recvtag).complete(status)

    def Isendrecv_replace(
        self,
        buf: Any,
        dest: Index,
        sendtag: Index = 0,
        source: Index = ANY_SOURCE,
        recvtag: Index = ANY_TAG,
    ) -> Request:
        data = parse(buf, True).packed().copy()
        return as_request(self._exchange("Isendrecv", data, dest, sendtag, buf, source, recvtag))

    # Objects. They need no `buf`, whatever their size.

    def send(self, obj: Any, dest: Index, tag: Index = 0) -> None:
        self._send("send", STANDARD, pack(obj, True), dest, tag, True).complete(None)

    def isend(self, obj: Any, dest: Index, tag: Index = 0) -> Request:
        return as_request(self._send("isend", STANDARD, pack(obj, False), dest, tag, False))

    def ssend(self, obj: Any, dest: Index, tag: Index = 0) -> None:
        self._send("ssend", SYNCHRONOUS, pack(obj, True), dest, tag, True).complete(None)

    def issend(self, obj: Any, dest: Index, tag: Index = 0) -> Request:
        return as_request(self._send("issend", SYNCHRONOUS, pack(obj, False), dest, tag, False))

    def bsend(self, obj: Any, dest: Index, tag: Index = 0) -> None:
        self._send("bsend", BUFFERED, pack(obj, True), dest, tag, True).complete(None)

    def ibsend(self, obj: Any, dest: Index, tag: Index = 0) -> Request:
        return as_request(self._send("ibsend", BUFFERED, pack(obj, False), dest, tag, False))

    def recv(
        self, buf: Any = None, source: Index = ANY_SOURCE, tag: Index = ANY_TAG, status: Any = None
    ) -> Any:
        return self._receive("recv", ..., source, tag, True).complete(status)

    def irecv(self, buf: Any = None, source: Index = ANY_SOURCE, tag: Index = ANY_TAG) -> Request:
        started: Pending = self._receive("irecv", ..., source, tag, False)
        started.raw = id if buf is None else partial(_store, buf)
        return as_request(started)

    def sendrecv(
        self,
        sendobj: Any,
        dest: Index,
        sendtag: Index = 0,
        recvbuf: Any = None,
        source: Index = ANY_SOURCE,
        recvtag: Index = ANY_TAG,
        status: Any = None,
    ) -> Any:
        data = pack(sendobj, True)
        return self._exchange("sendrecv", data, dest, sendtag, ..., source, recvtag).complete(
            status
        )

    # Probes.

    def Probe(self, source: Index = ANY_SOURCE, tag: Index = ANY_TAG, status: Any = None) -> Any:
        report(status, self._probe(self._native().probe, source, tag, True))
        return True

    def Iprobe(self, source: Index = ANY_SOURCE, tag: Index = ANY_TAG, status: Any = None) -> Any:
        found = self._probe(self._native().iprobe, source, tag, False)
        return found is not None and not report(status, found)

    def Mprobe(self, source: Index = ANY_SOURCE, tag: Index = ANY_TAG, status: Any = None) -> Any:
        return as_message(self._probe(self._native().mprobe, source, tag, True), status)

    def Improbe(self, source: Index = ANY_SOURCE, tag: Index = ANY_TAG, status: Any = None) -> Any:
        found = self._probe(self._native().improbe, source, tag, False)
        return None if found is None else as_message(found, status)

    def _native(self) -> NativeComm:
        state: CommState = self._live() if self._state is None else self._state
        if state.native is None:
            raise failure(ERR_COMM, "call MPI.Init first, or wait for the request that makes it.")
        return state.native

    def _send(
        self, call: str, mode: cython.int, data: Any, dest: Any, tag: Any, blocks: cython.bint
    ) -> Pending:
        native: NativeComm = self._native()
        try:
            send: Operation = native._send(mode, data, dest, tag)
        except MPIError as error:
            raise self._failed(error) from None
        if blocks and send is DONE and not native._state.engine.batching:
            return _SENT
        return self._pending(call, send, None, blocks)

    def _receive(self, call: str, buf: Any, source: Any, tag: Any, blocks: cython.bint) -> Pending:
        """Start receiving into `buf`, or with `...` an object."""
        try:
            receive: Operation = self._native()._receive(
                _receiver(buf, source), source, tag, None, None, True
            )
        except MPIError as error:
            raise self._failed(error) from None
        return self._pending(call, receive, unpack if buf is ... else None, blocks)

    def _exchange(
        self, call: str, data: Any, dest: Any, sendtag: Any, buf: Any, source: Any, recvtag: Any
    ) -> Pending:
        native: NativeComm = self._native()
        receive: Receive = _receiver(buf, source)
        native._state.lock.acquire()
        try:
            native._receive(receive, source, recvtag, None, None, False)  # Only checks.
            send: Operation = native._send(STANDARD, data, dest, sendtag)
            both: Operation = send
            if send.error is None:
                both = native._receive(receive, source, recvtag, None, None, True)
            if not send.finished:
                exchange: Exchange = Exchange.__new__(Exchange)
                both = exchange.join(send, both)
        except MPIError as error:
            raise self._failed(error) from None
        finally:
            native._state.lock.release()
        return self._pending(call, both, unpack if buf is ... else None, False)

    def _pending(self, call: str, operation: Operation, then: Any, blocks: cython.bint) -> Pending:
        session = self._native()._state
        handle = (
            as_call(session, operation, call) if blocks else as_handle(session, operation, call)
        )
        started: Pending = pending(handle, then)
        started.subject = self
        return started

    def _probe(self, probe: Any, source: Any, tag: Any, blocks: cython.bint) -> Any:
        try:
            found = probe(source, tag=tag)
            return found.wait() if blocks else found
        except MPIError as error:
            raise self._failed(error) from None

    def _persistent(self, call: str, buf: Any, peer: Any, tag: Any) -> Any:
        self._native()
        start = getattr(Messaging(self), call)  # Not a subclass's method.
        return persistent(partial(start, snapshot(buf), peer, tag))


@cython.cfunc
def _outgoing(buf: Any, dest: Any) -> Any:
    """Return an array whose bytes are the message. It is a view, where there is one."""
    if vector_code(buf) >= 0 or dest == _PROC_NULL:
        return buf
    span: Span = parse(buf, False)
    if span.is_vector():
        return span.owner
    view = None if span.typemap.dense or span.nbytes < VIEW_MIN_BYTES else span.strided()
    # Sent as a Fortran array, its bytes would come in another order.
    return span.packed() if view is None or view.flags.fnc else view


def _store(buf: Any, body: Any) -> None:
    """After an upper-case wait, a program finds the bytes of an `irecv` in its `buf`."""
    if body is not None and not isinstance(buf, int):  # An integer is only a size.
        parse([buf, "B"], True).unpack(np.frombuffer(body, np.uint8))


@cython.cfunc
def _receiver(buf: Any, source: Any) -> Receive:
    if buf is ... or (vector_code(buf) < 0 and source == _PROC_NULL):
        return Receive.__new__(Receive)
    return receive_into(buf)
