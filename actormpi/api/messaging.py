"""The point-to-point half of `Comm`. Every send goes through `_send`, whatever its form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from typing import SupportsIndex as Index  # With `int`, Cython would truncate a float.

import cython
from cython.cimports.actormpi.actor.context import ANY
from cython.cimports.actormpi.actor.receive_kinds import null_receive
from cython.cimports.actormpi.api.handle import as_call, as_request
from cython.cimports.actormpi.base.codec import encode
from cython.cimports.actormpi.base.native import as_integer
from cython.cimports.actormpi.base.operation import DONE
from cython.cimports.actormpi.base.out_buffers import check_out, overlaps

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context, SessionState
from actormpi.actor.outbox import Send
from actormpi.actor.receive import Receive
from actormpi.actor.receive_kinds import Exchange, Exchanged, Probe, Streamed
from actormpi.api.buffers import Buffering
from actormpi.api.handle import Handle
from actormpi.api.message import Claim, Message
from actormpi.api.persistent import Persistent
from actormpi.api.request import Call, Request
from actormpi.base.errors import ArgumentError, ArgumentTypeError, DeadlockError, MPIError
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload
from actormpi.base.status import ANY_SOURCE, ANY_TAG, PROC_NULL, TAG_UB, Status
from actormpi.runtime.rank import Rank
from actormpi.services.buffers.slots import BufferSlot

if TYPE_CHECKING:
    from actormpi.api.session import Session

STANDARD = cython.declare(cython.int, 0)
SYNCHRONOUS = cython.declare(cython.int, 1)
BUFFERED = cython.declare(cython.int, 2)  # Copies inside the call.
BUFFERED_GRADUALLY = cython.declare(cython.int, 3)  # Lets the loop run during a long copy.
RECEIVING = cython.declare(cython.int, 4)
NOBODY = cython.declare(cython.long, -2)  # PROC_NULL, as `_rank_of` returns it.
_ANY_SOURCE = cython.declare(cython.long, ANY_SOURCE)
_ANY_TAG = cython.declare(cython.long, ANY_TAG)
_PROC_NULL = cython.declare(cython.long, PROC_NULL)
_TAG_UB = cython.declare(cython.long, TAG_UB)


class Messaging(Buffering):
    rank: int
    size: int
    session: Session
    _services: Rank
    _actor: Actor
    _state: SessionState
    _context: Context
    _buffer_slot: BufferSlot
    _freed: cython.bint
    # The last probe that found nothing. Using it again makes a polling loop a third faster.
    _unused_probe: Receive | None

    def __init__(self, session: Any, context_id: int, members: Sequence[int], rank: int) -> None:
        self.rank = rank
        self.size = len(members)
        self.session = session
        self._services = session._rank
        self._actor = self._services.actor
        self._state = session._state
        self._context = Context(self._state, context_id, members, rank, "messages")
        self._buffer_slot = cython.cast(BufferSlot, session._buffer_slot).inner_slot("communicator")

    def send(self, data: object, dest: Index, tag: Index = 0) -> Call[None]:
        """Send an array or any picklable value. Arrays may change again once this returns."""
        return as_call(self._state, self._send(STANDARD, data, dest, tag), "send")

    def isend(self, data: object, dest: Index, tag: Index = 0) -> Request[None]:
        """Start `send`, and return its request."""
        return as_request(self._state, self._send(STANDARD, data, dest, tag), "isend")

    def ssend(self, data: object, dest: Index, tag: Index = 0) -> Call[None]:
        """Send, and wait until a matching receive has started."""
        return as_call(self._state, self._send(SYNCHRONOUS, data, dest, tag), "ssend")

    def issend(self, data: object, dest: Index, tag: Index = 0) -> Request[None]:
        """Start `ssend`, and return its request."""
        return as_request(self._state, self._send(SYNCHRONOUS, data, dest, tag), "issend")

    def bsend(self, data: object, dest: Index, tag: Index = 0) -> Call[None]:
        """Send through the attached buffer, without waiting for any receiver.

        If the message does not fit, this raises `ERR_BUFFER` and sends nothing.
        """
        return as_call(self._state, self._send(BUFFERED_GRADUALLY, data, dest, tag), "bsend")

    def ibsend(self, data: object, dest: Index, tag: Index = 0) -> Request[None]:
        """Do a `bsend` inside this call, and return its request, which has finished."""
        return as_request(self._state, self._send(BUFFERED, data, dest, tag), "ibsend")

    def rsend(self, data: object, dest: Index, tag: Index = 0) -> Call[None]:
        """Send to a receive that is already posted. If it is not, this is a `send`."""
        return as_call(self._state, self._send(STANDARD, data, dest, tag), "rsend")

    def irsend(self, data: object, dest: Index, tag: Index = 0) -> Request[None]:
        """Start `rsend`, and return its request."""
        return as_request(self._state, self._send(STANDARD, data, dest, tag), "irsend")

    def recv(
        self,
        source: Index = ANY_SOURCE,
        *,
        tag: Index = ANY_TAG,
        out: Any = None,
        status: Status | None = None,
    ) -> Call[Any]:
        """Return the data of the oldest matching message.

        `out` is an array of the message's dtype: of its shape, or 1-D and at least as long.
        The filled view is returned. `status` is filled with the source, tag and size.
        """
        receive = self._receive(Receive.__new__(Receive), source, tag, out, status, True)
        return as_call(self._state, receive, "recv")

    def irecv(
        self,
        source: Index = ANY_SOURCE,
        *,
        tag: Index = ANY_TAG,
        out: Any = None,
        status: Status | None = None,
    ) -> Request[Any]:
        """Start `recv`, and return its request."""
        receive = self._receive(Receive.__new__(Receive), source, tag, out, status, True)
        return as_request(self._state, receive, "irecv")

    def sendrecv(
        self,
        data: object,
        dest: Index,
        *,
        source: Index = ANY_SOURCE,
        sendtag: Index = 0,
        recvtag: Index = ANY_TAG,
        out: Any = None,
        status: Status | None = None,
    ) -> Call[Any]:
        """Send and receive at once, and return what was received. `out` may be `data`."""
        exchange = self._exchange(data, dest, source, sendtag, recvtag, out, status)
        return as_call(self._state, exchange, "sendrecv")

    def isendrecv(
        self,
        data: object,
        dest: Index,
        *,
        source: Index = ANY_SOURCE,
        sendtag: Index = 0,
        recvtag: Index = ANY_TAG,
        out: Any = None,
        status: Status | None = None,
    ) -> Request[Any]:
        """Start `sendrecv`, and return its request."""
        exchange = self._exchange(data, dest, source, sendtag, recvtag, out, status)
        return as_request(self._state, exchange, "isendrecv")

    def probe(self, source: Index = ANY_SOURCE, *, tag: Index = ANY_TAG) -> Call[Status]:
        """Wait for a matching message, and return its status. The message stays queued."""
        return as_call(self._state, self._probe(_new_probe(False), source, tag, True), "probe")

    def iprobe(self, source: Index = ANY_SOURCE, *, tag: Index = ANY_TAG) -> Status | None:
        """Return the status of a matching message that has arrived, or None. Not awaited."""
        status: Status | None = self._probe_now(False, source, tag)
        return status

    def mprobe(self, source: Index = ANY_SOURCE, *, tag: Index = ANY_TAG) -> Call[Message]:
        """Wait for a matching message, and take it out of the queue without receiving it."""
        return as_call(self._state, self._probe(_new_probe(True), source, tag, True), "mprobe")

    def improbe(self, source: Index = ANY_SOURCE, *, tag: Index = ANY_TAG) -> Message | None:
        """Take a matching message that has arrived, or return None. Not awaited."""
        message: Message | None = self._probe_now(True, source, tag)
        return message

    def messages(self, source: Index = ANY_SOURCE, *, tag: Index = ANY_TAG) -> Messages:
        """Yield `(data, status)` for each matching message, to `async for` or to `for`.

        The stream ends once all its sources have closed their sessions.
        """
        self._tag_of(tag, True)
        return Messages(self, source, tag, self._rank_of(source, "source", True) == NOBODY)

    def send_init(self, data: object, dest: Index, tag: Index = 0) -> Persistent[None]:
        """Prepare a `send` that can be started again and again, with `data` as it then is."""
        return _persistent(self, STANDARD, data, dest, tag, None)

    def ssend_init(self, data: object, dest: Index, tag: Index = 0) -> Persistent[None]:
        """Prepare a repeatable `ssend`."""
        return _persistent(self, SYNCHRONOUS, data, dest, tag, None)

    def bsend_init(self, data: object, dest: Index, tag: Index = 0) -> Persistent[None]:
        """Prepare a repeatable `bsend`. It reserves nothing: each start needs room."""
        return _persistent(self, BUFFERED, data, dest, tag, None)

    def rsend_init(self, data: object, dest: Index, tag: Index = 0) -> Persistent[None]:
        """Prepare a repeatable `rsend`."""
        return _persistent(self, STANDARD, data, dest, tag, None)

    def recv_init(
        self,
        source: Index = ANY_SOURCE,
        *,
        tag: Index = ANY_TAG,
        out: Any = None,
        status: Status | None = None,
    ) -> Persistent[Any]:
        """Prepare a repeatable `recv`."""
        return _persistent(self, RECEIVING, check_out(out), source, tag, status)

    def _buffers(self) -> tuple[Any, Any]:
        self._check_usable()
        return self._buffer_slot, self._state

    def _check_usable(self) -> cython.int:
        if self._freed or self._state.closed:
            why = "it has been freed" if self._freed else "its session has closed"
            raise MPIError(f"this communicator cannot be used: {why}.", "ERR_COMM")
        return 0

    def _rank_of(self, value: object, name: str, wildcard: cython.bint) -> cython.long:
        rank: cython.long = as_integer(value, name, "ERR_RANK")
        if 0 <= rank < self.size:
            return rank
        if rank == _PROC_NULL:
            return NOBODY
        if rank == _ANY_SOURCE and wildcard:
            return ANY
        raise ArgumentError(
            f"{name} is {'ANY_SOURCE' if rank == _ANY_SOURCE else value}, but the ranks of this "
            f"communicator are 0 to {self.size - 1}.",
            "ERR_RANK",
        )

    def _tag_of(self, value: object, wildcard: cython.bint) -> cython.long:
        tag: cython.long = as_integer(value, "tag", "ERR_TAG")
        if 0 <= tag <= _TAG_UB:
            return tag
        if tag == _ANY_TAG and wildcard:
            return ANY
        raise ArgumentError(
            f"tag is {'ANY_TAG' if tag == _ANY_TAG else value}, but must be 0 to {TAG_UB}.",
            "ERR_TAG",
        )

    def _send(self, mode: cython.int, data: object, dest: object, tag: object) -> Operation:
        self._state.engine.prepare_send()
        rank: cython.long = self._rank_of(dest, "dest", False)
        number: cython.long = self._tag_of(tag, False)
        if rank == NOBODY:
            self._check_usable()
            return DONE
        payload: Payload = encode(data)
        self._state.lock.acquire()
        try:
            self._check_usable()
            if mode >= BUFFERED:
                pool = self._buffer_slot.select(payload)
                return pool.send(self._context, rank, number, payload, mode == BUFFERED_GRADUALLY)
            outbox = self._actor.outbox
            send = outbox.send(self._context, rank, number, payload, mode == SYNCHRONOUS, 0)
            if not send.finished:
                self._progress_if_blocked(send)
            return send
        finally:
            self._state.lock.release()

    def _progress_if_blocked(self, send: Operation) -> cython.int:
        """Poll if an eager send is blocked. A loop of `isend` would never read its credits."""
        if type(send) is Send and cython.cast(Send, send).blocked:
            self._state.engine.test(send)
        return 0

    def _receive(
        self,
        receive: Receive,
        source: object,
        tag: object,
        out: object,
        status: Any,
        post: cython.bint,
    ) -> Operation:
        self._check_usable()
        rank: cython.long = self._rank_of(source, "source", True)
        number: cython.long = self._tag_of(tag, True)
        if status is not None and not isinstance(status, Status):
            raise ArgumentTypeError(
                f"status must be an actormpi.Status, not {status!r}.", "ERR_ARG"
            )
        receive.out = check_out(out)
        if rank == NOBODY:
            return null_receive(out, status)
        receive.expect(self._context, rank, number)
        receive.report_to = status
        receive.stores = True
        if post:
            self._state.lock.acquire()
            try:
                self._check_usable()  # Again, since another thread may just have closed.
                self._actor.inbox.post(receive)
            finally:
                self._state.lock.release()
        return receive

    def _exchange(
        self,
        data: Any,
        dest: object,
        source: object,
        sendtag: object,
        recvtag: object,
        out: object,
        status: object,
    ) -> Operation:
        # Check both halves before either starts.
        receive: Exchanged = Exchanged.__new__(Exchanged)
        incoming: Operation = self._receive(receive, source, recvtag, out, status, False)
        self._state.lock.acquire()
        try:
            send: Operation = self._send(STANDARD, data, dest, sendtag)
            if send.error is not None:
                return send
            if incoming is receive:
                in_place = not send.finished and out is not None and overlaps(data, receive.out)
                receive.start(self._actor.inbox, send if in_place else None)
            if send.finished:
                return incoming
            exchange: Exchange = Exchange.__new__(Exchange)
            return exchange.join(send, incoming)
        finally:
            self._state.lock.release()

    def _probe(self, probe: Receive, source: object, tag: object, post: cython.bint) -> Operation:
        if self._receive(probe, source, tag, None, None, post) is probe:
            return probe
        nothing = Status(PROC_NULL)
        return null_receive(Message(None, nothing) if probe.claims else nothing, None)

    def _probe_now(self, claims: cython.bint, source: object, tag: object) -> Any:
        probe: Receive | None = self._unused_probe
        self._unused_probe = None
        if probe is None or probe.claims != claims:
            probe = _new_probe(claims)
        started: Operation = self._probe(probe, source, tag, False)
        if started is not probe:
            return started.outcome()
        self._state.lock.acquire()
        try:
            return self._match_now(probe)
        finally:
            self._state.lock.release()

    def _match_now(self, probe: Receive) -> Any:
        if not self._context.revoked:
            if self._actor.inbox.try_match(probe):
                return probe.outcome()
            self._state.engine.test(probe)
            if self._actor.inbox.try_match(probe):
                return probe.outcome()
        error = (
            self._context.error_for(probe.source, probe) if self._context.has_failures() else None
        )
        if error is None or isinstance(error, DeadlockError):
            self._unused_probe = probe
            return None
        self._context.acknowledge(probe.source, error)
        raise error


@cython.cfunc
def _new_probe(claims: cython.bint) -> Receive:
    probe: Receive = Claim.__new__(Claim) if claims else Probe.__new__(Probe)
    probe.claims = claims
    probe.peeks = not claims
    return probe


@cython.cclass
class Messages:
    comm: Messaging
    source: object
    tag: object
    empty: cython.bint

    def __init__(self, comm: Messaging, source: object, tag: object, empty: bool) -> None:
        self.comm = comm
        self.source = source
        self.tag = tag
        self.empty = empty

    def __aiter__(self) -> Messages:
        return self

    async def aclose(self) -> None:
        self.empty = True

    def __iter__(self) -> Messages:
        return self

    def __next__(self) -> tuple[Any, Status]:
        try:
            return self.__anext__().wait()
        except StopAsyncIteration:
            raise StopIteration from None

    def __anext__(self) -> Call[tuple[Any, Status]]:
        if self.empty:
            raise StopAsyncIteration
        receive: Receive = Streamed.__new__(Streamed)
        receive.others_only = True
        self.comm._receive(receive, self.source, self.tag, None, None, True)
        return as_call(self.comm._state, receive, "messages")


@cython.final
@cython.cclass
class PersistentRequest:
    """A `Persistent`. For a receive, `data` is its `out`."""

    comm: Messaging
    mode: cython.int
    data: object
    peer: object
    tag: object
    status: object
    latest: Handle | None

    def start(self) -> Any:
        """Start a round, and return its request."""
        self.comm._state.lock.acquire()
        try:
            return self._start()
        finally:
            self.comm._state.lock.release()

    @cython.cfunc
    def _start(self) -> Any:
        latest: Handle | None = self.latest
        if latest is not None and not latest.operation.finished and not latest.done():
            raise MPIError("the previous round is still under way. Await it first.", "ERR_REQUEST")
        operation: Operation
        if self.mode == RECEIVING:
            operation = self.comm._receive(
                Receive.__new__(Receive), self.peer, self.tag, self.data, self.status, True
            )
        else:
            operation = self.comm._send(self.mode, self.data, self.peer, self.tag)
        request: Any = as_request(self.comm._state, operation, "start")
        self.latest = request
        return request


Persistent.register(PersistentRequest)


@cython.cfunc
def _persistent(
    comm: Messaging, mode: cython.int, data: object, peer: object, tag: object, status: object
) -> Persistent[Any]:
    comm._check_usable()
    comm._rank_of(peer, "source" if mode == RECEIVING else "dest", mode == RECEIVING)
    comm._tag_of(tag, mode == RECEIVING)
    rounds: PersistentRequest = PersistentRequest.__new__(PersistentRequest)
    rounds.comm = comm
    rounds.mode = mode
    rounds.data = data
    rounds.peer = peer
    rounds.tag = tag
    rounds.status = status
    return rounds  # type: ignore[return-value]
