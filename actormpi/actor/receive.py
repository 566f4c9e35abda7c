"""A receive, and a message on its way to one.

A receive learns its message in three steps: `prepare` chooses where the body goes,
`absorb` takes each piece, and `complete` ends it. A subclass may override them, to add
pieces up instead of storing them, say.
"""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Iterable
from typing import Any

import cython
from cython.cimports.actormpi.actor.context import ANY
from cython.cimports.actormpi.base.codec import (
    aim,
    allocate,
    decode,
    element_count,
    encode,
    exact_room,
    read_simple,
)
from cython.cimports.actormpi.base.native import copy
from cython.cimports.actormpi.base.out_buffers import copy_some, fill

from actormpi.actor.context import Context
from actormpi.actor.routine import Routine
from actormpi.base.errors import CollectiveMismatchError, MPIError
from actormpi.base.frame import Frame
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload
from actormpi.base.status import Status
from actormpi.transport.link import Transfer


class Arrival(Operation):
    """A message that no receive has finished with. It finishes when its body is here."""

    frame: Frame  # Its envelope.
    payload: Payload | None  # Holds the body until a receive takes it.
    receive: Receive | None
    received: cython.Py_ssize_t
    copied: cython.Py_ssize_t  # From `payload` to the receive.
    asked: cython.bint  # The body is here, or coming.
    unacknowledged: cython.bint  # The sender waits for a CTS.
    queued: cython.bint
    credit: cython.Py_ssize_t  # What it takes of the sender's allowance,
    pooled: cython.Py_ssize_t  # or of the actor's reserve.
    since: cython.long
    transfer: Transfer | None


class Receive(Operation):
    context: Context
    inbox: Any
    out: Any  # As `check_out` returns it.
    payload: Payload | None  # Where the body goes. Set beforehand, it demands that exact size.
    signature: cython.uint  # What a collective's message must carry.
    report_to: Status | None
    stores: cython.bint  # `absorb` only writes to `payload`, so a link may do that itself.
    peeks: cython.bint  # A probe: it leaves the message in the queue.
    claims: cython.bint  # A matching probe: it takes `arrival` unopened.
    others_only: cython.bint  # As a wildcard, it does not expect a message from its own rank.
    frame: Frame | None  # The envelope of its message, once matched.
    arrival: Arrival | None
    posted: cython.bint
    decoded: cython.bint
    value: Any

    def expect(self, context: Context, source: cython.long, tag: cython.long) -> cython.int:
        """Set the pattern. `source` is a rank of the context; it and `tag` may be ANY."""
        self.context = context
        self.context_id = context.context_id
        self.source = ANY if source == ANY else context.world_rank(source)
        self.tag = tag
        return 0

    def take(self, frame: Frame) -> cython.int:
        """Take a message that has come whole. Most need no payload on their way."""
        if self.stores and frame.signature == self.signature:
            value: Any = ...
            room: cython.size_t = exact_room(frame.form, frame.meta, frame.nbytes, self.out)
            if room:
                copy(room, frame.body, frame.nbytes)
                value, self.out = self.out, None
            elif self.out is None and self.payload is None:
                value = read_simple(frame.form, frame.body, frame.nbytes)
            if value is not ...:
                self.value, self.decoded = value, True
                return self.finish() if self.report_to is None else self.complete()
        try:
            self.prepare(frame, None)
            self.absorb(0, frame.body, frame.nbytes)
            return self.complete()
        except Exception as error:
            return self.refuse(error)

    def prepare(self, frame: Frame, held: Payload | None) -> cython.int:
        """Set `payload`, or raise. `held` is where the body has been put so far, if anywhere."""
        if frame.signature != self.signature:
            raise CollectiveMismatchError("the sender is in a different collective call.")
        if self.payload is not None:
            if frame.nbytes != self.payload.nbytes:
                raise CollectiveMismatchError(
                    f"{frame.nbytes} bytes came where {self.payload.nbytes} were expected."
                )
            return 0
        if self.out is not None:
            self.payload = aim(frame.form, frame.meta, frame.nbytes, self.out)
        if self.payload is not None:
            self.out = None
        else:
            self.payload = allocate(frame.form, frame.meta, frame.nbytes) if held is None else held
        return 0

    def absorb(
        self, offset: cython.Py_ssize_t, address: cython.size_t, nbytes: cython.Py_ssize_t
    ) -> cython.int:
        """Take a piece of the body. It is skipped for a `held` that `prepare` has adopted."""
        assert self.payload is not None
        return self.payload.write(offset, address, nbytes)

    def is_postponed(self) -> cython.bint:
        """In the progress thread, say so, and have a user's thread call `complete` again.

        `complete` asks this before it runs any of the user's code.
        """
        if self.context.session.engine.in_background:
            self.context.session.engine.defer(self)
            return True
        return False

    def step(self) -> object:
        if not self.finished:
            try:
                self.complete()
            except Exception as error:
                self.refuse(error)
        return None

    def complete(self) -> cython.int:
        if self.out is not None and self.is_postponed():
            return 0
        if self.report_to is not None:
            self._fill_status(self.report_to)
        if self.out is not None:
            copies: list[Any] = []
            filled = fill(self.out, self.outcome(), copies)
            if not copy_some(copies):
                routine = Routine()
                routine.start(self.context.session, _copy_rest(routine, self, filled, copies))
                return 0
            self.value = filled
        return self.finish()

    def refuse(self, error: Any) -> cython.int:
        """Fail, because of the message that this receive has consumed."""
        assert self.frame is not None
        sender = self.context.local_rank(self.frame.source)
        where = f"rank {self.context.rank} cannot take the message from rank {sender}"
        if self.context.purpose == "messages":
            where += f" (tag {self.frame.tag})"
        if isinstance(error, MPIError):
            error.args = (f"{where}: {error}",)
        else:
            error.add_note(where)
        if self.report_to is not None:
            self._fill_status(self.report_to)
        return self.fail(error)

    def outcome(self) -> Any:
        if not self.decoded and self.payload is not None:
            try:
                self.value = decode(self.payload)
            except Exception as error:
                raise MPIError(
                    f"the value that rank {self.context.rank} received from rank "
                    f"{self.status().source} cannot be rebuilt here: {error!r}",
                    "ERR_CONVERSION",
                ) from error
            self.decoded = True
        return self.value

    def abandon(self, plain: cython.bint) -> cython.bint:
        if self.cancel() or self.error is not None:
            return not self.held()
        if self.finished and not plain:
            return True
        self.out = self.report_to = None
        if self.payload is None and self.decoded and self.frame is not None:
            self.payload = encode(self.value)
        if self.payload is not None and not self.payload.release():
            return False
        if plain and not self.peeks:
            self.inbox.put_back(self)
            self.error = CancelledError()
            self.finish()
        return True

    def held(self) -> cython.bint:
        return self.payload is not None and not self.payload.quiet()

    def cancel(self) -> bool:
        if not self.posted:
            return False
        self.inbox.withdraw(self, CancelledError())
        return True

    def status(self) -> Status:
        return Status() if self.frame is None else self.new_status()

    def new_status(self) -> Status:
        """Return the status of the message that has been matched."""
        status: Status = Status.__new__(Status)
        self._fill_status(status)
        return status

    def _fill_status(self, status: Status) -> cython.int:
        frame: Frame | None = self.frame
        if frame is not None:
            status.source = self.context.local_rank(frame.source)
            status.tag = frame.tag
            status.nbytes = frame.nbytes
            try:
                status.count = element_count(frame.form, frame.meta, frame.nbytes)
            except Exception:  # A descriptor that cannot be read: the receive raises that.
                status.count = 0
        return 0

    def describe(self) -> str:
        call = "probe" if self.peeks or self.claims else "receive"
        world_rank = self.source if self.frame is None else self.frame.source
        source = "any rank" if world_rank == ANY else f"rank {self.context.local_rank(world_rank)}"
        if self.context.purpose != "messages":
            return f"{call} from {source} ({self.context.purpose})"
        return f"{call} from {source} ({'any tag' if self.tag == ANY else f'tag {self.tag}'})"

    def is_unmatched_receive(self) -> bool:
        return self.posted and self.context.purpose == "messages"

    def needs(self) -> Iterable[int]:
        if self.frame is not None:
            return (self.frame.source,)
        return self.context.members if self.source == ANY else (self.source,)


async def _copy_rest(routine: Routine, receive: Receive, filled: Any, copies: Any) -> None:
    """End a receive once its `out` is filled, or a cancelled wait has taken that back."""
    try:
        while receive.out is not None and not copy_some(copies):
            await routine.pause()
        if receive.out is not None:
            receive.value = filled
        receive.finish()
    finally:
        receive.fail(CancelledError())  # Only if the session has broken off.


def new_receive(context: Context, source: cython.long, tag: cython.long, out: object) -> Receive:
    receive: Receive = Receive.__new__(Receive)
    receive.expect(context, source, tag)
    receive.out = out
    receive.stores = True
    return receive
