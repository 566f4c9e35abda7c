"""One call of a collective on one rank: its tag, its signature and its transfers.

All its messages carry one tag, so between two ranks they match in the order sent. Each also
carries the signature, a hash of what the ranks must agree on, and is refused if that differs.

An algorithm is a function `(collective, data, out)` that checks and captures its arguments
and returns a coroutine. That coroutine sends and receives through the collective, awaits
`drain()`, and only then builds its result, so that a bad `out` fails no other rank. With nothing
left but its sends, it returns `conclude(result)`.
"""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Callable, Collection, Iterable
from typing import Any

import cython
from cython.cimports.actormpi.base.codec import aim, allocate, encode, exact_room
from cython.cimports.actormpi.base.operation import DONE
from cython.cimports.actormpi.transport.policy import floods

from actormpi.actor.context import Context
from actormpi.actor.receive import Receive
from actormpi.actor.routine import Event, Routine
from actormpi.base.errors import MPIError
from actormpi.base.frame import Frame
from actormpi.base.operation import Operation
from actormpi.base.ops import Op
from actormpi.base.out_buffers import fill
from actormpi.base.payload import Payload
from actormpi.base.pytree import describe
from actormpi.base.status import Status
from actormpi.services.collectives.context import CollectiveContext
from actormpi.services.collectives.kinds import KIND_SHIFT, NAMES
from actormpi.services.collectives.mismatch import (
    MAX_CALL_CHARS,
    History,
    UnexplainedMismatch,
    outline,
)
from actormpi.services.collectives.shared import Participant

INLINE_COPY_BYTES = 128 << 10  # The most that is copied without giving the loop a chance to run.
SYNC_SEND_MIN_BYTES = cython.declare(cython.Py_ssize_t, 256 << 10)
SHIFT = cython.declare(cython.int, KIND_SHIFT)
FIRST_WITHOUT_DATA = cython.declare(cython.int, NAMES.index("dup"))


class CollectiveRecv(Receive):
    """A collective's receive. It takes its message even if that does not fit into `out`."""

    lent: cython.bint  # It was given an `out`.

    def check(self, frame: Frame, nbytes: cython.Py_ssize_t) -> cython.int:
        if frame.signature != self.signature or frame.nbytes != nbytes:
            raise UnexplainedMismatch(self.context.local_rank(frame.source), frame.signature)
        return 0

    def prepare(self, frame: Frame, held: Payload | None) -> cython.int:
        self.stores = True
        self.check(frame, frame.nbytes if self.payload is None else self.payload.nbytes)
        if self.payload is None:
            self.land(frame.form, frame.meta, frame.nbytes, held)
        return 0

    def land(
        self, form: cython.int, meta: bytes, nbytes: cython.Py_ssize_t, held: Payload | None
    ) -> cython.int:
        """Choose where a value goes: straight into `out` if it can, else into fresh memory."""
        aimed: Payload | None = None
        if self.out is not None:
            try:
                aimed = aim(form, meta, nbytes, self.out)
            except MPIError:
                aimed = None  # `result` raises the same error.
        if aimed is None:
            self.payload = allocate(form, meta, nbytes) if held is None else held
        else:
            self.payload, self.out = aimed, None
        return 0

    def is_unmatched(self) -> bool:
        return self.posted

    def complete(self) -> cython.int:
        try:
            return self.compute()
        except BaseException as error:  # The user's operation may raise anything.
            return self.refuse(error)

    def compute(self) -> cython.int:
        """Use the message, which is all here, and finish."""
        return self.finish()

    def refuse(self, error: Any) -> cython.int:
        return self.fail(_awaitable_error(error))

    def status(self) -> Status:
        status: Status = Receive.status(self)
        status.source = self.context.local_rank(self.source)  # A local copy has no frame.
        return status

    def result(self) -> Any:
        """Return the value that has been received, in `out` if there is one."""
        return self.outcome() if self.out is None else fill(self.out, self.outcome())

    def abandon(self, plain: cython.bint) -> cython.bint:
        self.out = None
        if self.lent and self.payload is None and self.decoded:  # It went straight into `out`.
            self.value, self.lent = self.value.copy(), False
        return self.payload is None or self.payload.release()


class Output:
    """What holds the caller's `out` for a collective, beside its receives."""

    def abandon(self) -> cython.int:
        return 0


class Collective(Participant):
    coll: CollectiveContext
    kind: cython.int
    root: cython.long  # -1 if it has none.
    op: Op | None
    common: cython.uint  # If ranks rightly differ in `signature`, the part that they share.
    subject: Any  # The arguments that all ranks must share, other than `root` and `op`.
    dependents: Collection[int] | None  # The ranks that may wait for this one. None means all.
    sends: list[Operation] | None  # All that are unfinished or have failed, and maybe more.
    receives: list[CollectiveRecv] | None  # Likewise, but for the latest.
    latest: CollectiveRecv | None
    output: Output | None
    tracked: cython.Py_ssize_t  # How many more may join those lists before they are pruned.
    remote_error: Exception | None  # Another rank's failure, which ends this call too,
    notice: Any  # and the `faults.Notice` that brought it.
    settled: cython.bint  # No other rank waits for this one any more.

    def sign(self, fact: cython.size_t) -> cython.int:
        """Add to the signature a number that must be equal on all ranks."""
        self.signature = extended(self.signature, fact)
        return 0

    def encode(self, value: Any) -> Payload:
        payload: Payload = encode(value)
        return self.borrow(payload) if payload.borrowed else payload

    def send(
        self, dest: cython.long, payload: Payload, synchronous: cython.bint = False
    ) -> Operation:
        """Start a send, which `drain` will wait for."""
        if self.remote_error is not None:
            raise self.remote_error
        # Its receive is sure to come, so a large message should wait for it, not for spare memory.
        synchronous |= payload.nbytes > SYNC_SEND_MIN_BYTES
        send: Operation = self.coll.actor.send(
            self.context, dest, self.tag, payload, synchronous, self.signature
        )
        if not send.finished or send.error is not None:
            if self.sends is None:
                self.sends = []
            self.tracked += payload.nbytes >> 14  # A finished send still holds its payload.
            self._prune()
            self.sends.append(send)
        return send

    def floods(self, payload: Payload, count: cython.Py_ssize_t) -> cython.bint:
        """Say whether so many sends like this should wait for their receives, to be copied once.

        On an oversubscribed host, the rings that would hold them do not stay in the cache.
        """
        if not floods(payload.nbytes, count):
            return False
        oversubscribed: cython.bint = self.coll.layout().oversubscribed
        return oversubscribed

    def receive(self, source: cython.long, out: Any = None) -> CollectiveRecv:
        """Start receiving any value. `out` is as `as_out` returns it."""
        recv: CollectiveRecv = CollectiveRecv.__new__(CollectiveRecv)
        recv.out = out
        recv.stores = True
        return self.post(recv, source)

    def receive_into(self, source: cython.long, payload: Payload) -> CollectiveRecv:
        recv: CollectiveRecv = CollectiveRecv.__new__(CollectiveRecv)
        recv.payload = payload
        return self.post(recv, source)

    def post(self, recv: CollectiveRecv, source: cython.long) -> CollectiveRecv:
        if self.released:
            recv.out = None
        self._track(recv)
        if self.remote_error is not None:
            raise self.remote_error
        recv.expect(self.context, source, self.tag)
        recv.signature = self.signature
        self.coll.actor.inbox.post(recv)
        return recv

    def use_segment(self) -> cython.bint:
        """Set `segment` if all ranks use it for this call, and say whether they do."""
        if self.remote_error is not None:  # Its first send or receive raises that.
            return False
        coll: CollectiveContext = self.coll
        if coll.segment is not None and coll.may_be_flat and coll.segment.serves(self.tag):
            self.segment = coll.segment
        return self.segment is not None

    def others(self) -> cython.size_t:
        """Return the mask of all other ranks, for a communicator that is flat."""
        one: cython.size_t = 1
        return ((one << self.context.size) - 1) ^ (one << self.context.rank)

    def unwritten(self) -> list[int]:
        """Return the world ranks whose records in the segment this call still waits for."""
        if not self.missing or self.segment is None:
            return []
        waiter: Operation | None = self.waiter
        if self.segment.scan(self) and waiter is not None:
            self.waiter = None
            waiter.finish()
        members = enumerate(self.context.members)
        return [member for rank, member in members if self.missing >> rank & 1]

    def conclude(self, value: Any) -> Any:
        """End a call with `value`, or return the coroutine that does so after its sends."""
        self.settled = True
        if self.sends is not None:
            return _all(self.sends, DONE, value)
        self.value = value
        self.finish()
        return None

    def receives_under_way(self) -> list[CollectiveRecv]:
        """Return all receives that are unfinished or hold an `out`, and maybe more."""
        found = [*(self.receives or ()), self.latest]
        return [recv for recv in found if recv is not None]

    def transfers(self) -> list[Operation]:
        return [*self.receives_under_way(), *(self.sends or ())]

    def yield_if_overdue(self, operation: Operation) -> Operation:
        """Return `operation` to await in a long loop, or a pause if that would starve others."""
        if operation.finished and operation.error is None and self.session.engine.overdue():
            return self.pause()
        return operation

    def sent(self) -> Any:
        """Return what waits for the sends."""
        return _all(self.sends or [], DONE, None)

    def drain(self) -> Any:
        """Say that all transfers have been started, and return what waits for the sends.

        Building a result may unpickle, so what follows runs on one of the user's threads.
        """
        self.settled = True
        ready: Operation = self.user_thread() if 0 < self.kind < FIRST_WITHOUT_DATA else DONE
        return ready if self.sends is None else _all(self.sends, ready, None)

    def copy(self, payload: Payload, out: Any, source: cython.long = -1) -> CollectiveRecv:
        """Receive a value that this rank holds, its own or one from `source`.

        A large one goes as a message, so that the loop runs during the copy.
        """
        if payload.nbytes > INLINE_COPY_BYTES:
            recv: CollectiveRecv = self.receive(self.context.rank, out)
            self.send(self.context.rank, payload)
            return recv
        recv = CollectiveRecv.__new__(CollectiveRecv)
        recv.expect(self.context, self.context.rank if source < 0 else source, self.tag)
        recv.out = None if self.released else out
        recv.land(payload.form, payload.meta, payload.nbytes, None)
        assert recv.payload is not None
        transcribe(payload, recv.payload)
        recv.finished = True
        self._track(recv)
        return recv

    def _track(self, recv: CollectiveRecv) -> cython.int:
        recv.lent = recv.out is not None or (recv.payload is not None and recv.payload.borrowed)
        if self.latest is not None:
            self._prune()
            if self.receives is None:
                self.receives = []
            self.receives.append(self.latest)
        self.latest = recv
        return 0

    def _prune(self) -> cython.int:
        self.tracked += 1
        if self.tracked < 64:
            return 0
        sends: list[Operation] = self.sends or []
        receives: list[CollectiveRecv] = self.receives or []
        self.sends = [send for send in sends if not send.finished or send.error is not None]
        self.receives = [recv for recv in receives if not recv.finished or recv.lent]
        self.tracked = -len(self.sends) - len(self.receives)
        return 0

    def abandon(self, plain: cython.bint) -> cython.bint:
        if self.finished and self.error is None:
            return True
        if self.finished and not [each for each in self.transfers() if not each.finished]:
            self.released = True  # Nothing is left that would need a private copy.
            held = [each for each in self.transfers() if each.held()]
            return not held + [payload for payload in self.payloads() if not payload.quiet()]
        done: cython.bint = Routine.abandon(self, plain)
        if self.output is not None:
            self.output.abandon()
        recv: CollectiveRecv
        for recv in self.receives_under_way():
            done &= recv.abandon(False)
        return done

    def fail(self, error: Any) -> cython.int:
        if self.finished:
            return 0
        if self.coll.segment is not None:
            self.coll.segment.has_failed = True
        if type(error) is UnexplainedMismatch:
            self.coroutine = self.waiter = None
            self.coll.errors.inquire(self, error)
            return 0
        if not self.context.session.closed:  # Closing is the only one to cancel a collective.
            error = _awaitable_error(error)
        self.coll.errors.abort(self, error)
        return Routine.fail(self, error)

    def describe(self) -> str:
        return self._as_call(describe)

    def describe_in_full(self) -> str:
        return self._as_call(outline)

    def _as_call(self, show: Callable[[object], str]) -> str:
        if self.op is not None:
            details = [show(self.subject), f"op={self.op!r}"]
        else:
            details = [f"{name}={value!r:.400}" for name, value in (self.subject or {}).items()]
        if self.root >= 0:
            details.append(f"root={self.root}")
        return f"{NAMES[self.kind]}({', '.join(details)})"

    def needs(self) -> Iterable[int]:
        ranks = {rank for each in self.transfers() if not each.finished for rank in each.needs()}
        members = enumerate(self.context.members if self.missing else ())
        return ranks.union([member for rank, member in members if self.missing >> rank & 1])


def begin(
    coll: CollectiveContext,
    kind: cython.int,
    algorithm: Callable[[Collective, Any, Any], Any],
    data: Any,
    out: Any,
    root: cython.long = -1,
    op: Op | None = None,
) -> Collective:
    """Start a collective on the context's next tag.

    If `algorithm` refuses its arguments, the tag is spent all the same, and the ranks that
    would wait for this one are told, so that the communicator stays in step.
    """
    collective: Collective = Collective.__new__(Collective)
    context: Context = coll.context
    collective.coll = coll
    collective.session = context.session
    collective.context = context
    collective.tag = context.counter
    context.counter += 1
    collective.kind = kind
    collective.root = root
    collective.op = op
    collective.subject = None if op is None else data
    facts: cython.size_t = (root + 1) << 4 | (0 if op is None else op.code)
    collective.signature = extended(extended(kind << SHIFT, coll.seed), facts)
    if collective.tag == coll.busy_tag and coll.on_one_host():
        coll.segment = coll.errors.segments.open(context)
    questions = coll.errors.catch_up(collective) if coll.early else None
    try:
        if context.revoked:
            collective.remote_error = context.error_for(-1, collective)
            assert collective.remote_error is not None
            raise collective.remote_error
        coroutine = algorithm(collective, data, out)
    except UnexplainedMismatch as error:  # The call stays open until the sender has answered.
        collective.start(context.session, None).fail(error)
    except BaseException as error:
        collective.fail(error)
        if error is not collective.remote_error:  # That one belongs to the wait, not to the call.
            raise
    else:
        if not collective.finished:
            collective.start(context.session, coroutine)
    finally:
        if questions:
            coll.errors.answer_all(questions)
    history: History = coll.history
    history.add(context.context_id, collective.tag, collective.signature)
    # A call that not all ranks depend on may be over before another rank finds a mismatch.
    partial: cython.bint = root >= 0 or collective.dependents is not None
    if partial and collective.signature not in history.texts:
        history.explain(collective.signature, collective.describe_in_full()[:MAX_CALL_CHARS])
    return collective


@cython.cfunc
def _awaitable_error(error: Any) -> Any:
    """Wrap an exception of the user's code that `await` would take for a result or a cancel."""
    if not isinstance(error, StopIteration | CancelledError):
        return error
    wrapped = RuntimeError(f"an operation or a pickling hook raised {error!r}")
    wrapped.__cause__ = error
    return wrapped


def transcribe(source: Payload, target: Payload) -> cython.int:
    offset: cython.Py_ssize_t = 0
    while offset < source.nbytes:
        step: cython.Py_ssize_t = source.run(offset)
        target.write(offset, source.locate(offset), step)
        offset += step
    return 0


def copy_at_once(payload: Payload, out: object) -> cython.bint:
    """Copy a small array into an `out` just like it, with no receive. Say whether that was so."""
    room: cython.size_t = exact_room(payload.form, payload.meta, payload.nbytes, out)
    if not room or payload.nbytes > INLINE_COPY_BYTES:
        return False
    payload.read(room)
    return True


def has_room(window: Any, limit: cython.Py_ssize_t) -> cython.bint:
    """Say whether a deque of transfers may take one more. The error of a failed one is raised."""
    while window:
        oldest: Operation = window[0]
        if not oldest.finished:
            break
        if oldest.error is not None:
            raise oldest.error
        window.popleft()
    return len(window) < limit


def extended(signature: cython.uint, fact: cython.size_t) -> cython.uint:
    """Return a signature that also depends on `fact`. Small facts that differ never collide."""
    mask: cython.uint = (1 << SHIFT) - 1
    mixed: cython.size_t = signature * 1_000_003 + fact + (fact >> SHIFT) * 40_503
    return signature & ~mask | mixed & mask


async def _all(sends: list[Operation], then: Operation, value: Any) -> Any:
    """Wait for every send, and then raise the first error: one dead rank stops no other."""
    event: Event = Event.__new__(Event)
    for send in sends:
        event.set_after(send)
        await event.wait()
    for send in sends:
        await send
    await then
    return value
