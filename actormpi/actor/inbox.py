"""The receiving side of an actor: pair arriving messages with posted receives.

Invariant: no waiting message matches any waiting receive. A newcomer takes the oldest
match from the opposite queue, or joins its own. Links keep each sender's order, so
messages never overtake.

Unmatched bodies are bounded. They are charged to the actor's reserve while that has room, and
then to their sender's eager credits, which run out. An RTS that has waited a moment gets its CTS
and is pulled into the reserve, so two ranks that both send before they receive do not hang.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

import cython
from cython.cimports.actormpi.actor.context import ANY
from cython.cimports.actormpi.actor.node import TICK_DELAY_NS
from cython.cimports.actormpi.actor.outbox import cost_of
from cython.cimports.actormpi.base.codec import allocate
from cython.cimports.actormpi.base.frame import (
    CREDIT,
    CTS,
    EAGER,
    EAGER_FIRST,
    RTS,
    WITHDRAWN,
    new_frame,
)
from cython.cimports.actormpi.base.native import now

from actormpi.actor.budget import describe_full
from actormpi.actor.context import Context
from actormpi.actor.mailbox import Posted, Unexpected
from actormpi.actor.node import Node
from actormpi.actor.outbox import Account, Accounts
from actormpi.actor.receive import Arrival, Receive
from actormpi.base.errors import DeadlockError, MPIError, report
from actormpi.base.frame import Frame
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload
from actormpi.transport.link import Link

# A larger message is pulled only while this process waits: it may be about to post an `out`.
PULL_MAX_BYTES = cython.declare(cython.Py_ssize_t, 8 << 20)
# Up to this size, copying a body twice costs less than giving it an array of its own.
INLINE_HOLD_BYTES = cython.declare(cython.Py_ssize_t, 2048)
COPY_STEP_BYTES = cython.declare(cython.Py_ssize_t, 1 << 20)  # Between two polls.
# Of the reserve, what one message must leave over for small ones.
RESERVE_MARGIN_BYTES = cython.declare(cython.Py_ssize_t, 64 << 10)
FULL_REPORT_NS = cython.declare(cython.long, 2_000_000_000)


@cython.cfunc
@cython.exceptval(check=False)
def _key(frame: Frame) -> cython.size_t:
    return cython.cast(cython.size_t, frame.source) << 32 | frame.ticket


@cython.cfunc
def _arrival(frame: Frame) -> Arrival:
    arrival: Arrival = Arrival.__new__(Arrival)
    arrival.frame = frame
    arrival.context_id = frame.context_id
    arrival.source = frame.source
    arrival.tag = frame.tag
    return arrival


@cython.cfunc
def _expects(arrival: Arrival, data: Frame) -> cython.bint:
    return arrival.asked and not arrival.finished and data.tag <= arrival.frame.nbytes - data.nbytes


class Inbox:
    node: Node
    rank: cython.long
    accounts: Accounts
    posted: Posted
    unexpected: Unexpected
    unfinished: dict[int, Arrival]  # Their body, or their CTS, has yet to travel.
    claimed: dict[Arrival, None]  # Taken by a matching probe, and not yet opened.
    pullable: OrderedDict[Arrival, None]  # Each unmatched RTS that fits the reserve.
    flowing: cython.bint  # A large receive has moved since the last tick.
    reserve: cython.Py_ssize_t
    reserved: cython.Py_ssize_t
    released_at: cython.long  # When a receive last made room for a waiting RTS.
    reported_full: cython.bint

    def __init__(self, node: Node, rank: int, accounts: Accounts, reserve: int) -> None:
        self.node = node
        self.rank = rank
        self.accounts = accounts
        self.posted = Posted()
        self.unexpected = Unexpected()
        self.unfinished = {}
        self.claimed = {}
        self.pullable = OrderedDict()
        self.reserve = reserve

    # What the API and the services call.

    def post(self, receive: Receive) -> cython.int:
        if self.unexpected.count and not receive.context.revoked and self.try_match(receive):
            return 0
        if receive.context.has_failures() or receive.others_only:
            error = self._error_for(receive)
            if error is not None:
                receive.context.acknowledge(receive.source, error)
                return receive.fail(error)
        receive.inbox = self
        receive.posted = True
        return self.posted.add(receive)

    def try_match(self, receive: Receive) -> cython.bint:
        """Give the receive the oldest waiting message that matches, if there is one."""
        found = self.unexpected.find(receive.context_id, receive.source, receive.tag)
        if found is None:
            return False
        arrival: Arrival = cython.cast(Arrival, found)
        receive.inbox = self
        if receive.peeks:
            receive.frame = arrival.frame
            receive.complete()
        else:
            self._dequeue(arrival)
            self._meet(arrival, receive)
        return True

    def open(self, arrival: Arrival, receive: Receive) -> cython.int:
        """Deliver a message, which has left the queue, to its receive."""
        if self.claimed:
            self.claimed.pop(arrival, None)
        frame: Frame = arrival.frame
        receive.inbox = self
        receive.frame = frame
        if receive.context.revoked:  # Its sender will not go on with it.
            self.forget(arrival)
            return receive.fail(receive.context.error_for(frame.source, receive))
        if self.node.tracer is not None:
            self.node.tracer.received(frame)
        if frame.kind == EAGER and arrival.payload is None and arrival.error is None:
            self.discard(arrival)  # Its body is in the frame.
            return receive.take(frame)
        try:
            if arrival.error is not None:
                raise arrival.error
            receive.prepare(frame, arrival.payload)
        except Exception as error:
            self.discard(arrival)
            return receive.refuse(error)
        if arrival.credit or arrival.pooled:
            self._release_budget(arrival)
        if arrival.finished:
            self._accept(arrival, False)
            return self._hand_over(arrival, receive)
        if receive.context.has_failures() and (
            receive.context.failure(frame.source) or frame.source in self.node.lost
        ):
            self.discard(arrival)
            return receive.fail(receive.context.error_for(frame.source, receive))
        arrival.receive = receive
        receive.arrival = arrival
        self.flowing = True
        if not arrival.received and (arrival.transfer is None or not arrival.transfer.direct):
            arrival.payload = None
        if not arrival.asked:
            link: Link = self.node.routes[frame.source]
            arrival.transfer = link.fetch(frame, receive.payload if receive.stores else None)
        return self._accept(arrival, True)

    def withdraw(self, receive: Receive, error: object) -> cython.int:
        self.posted.remove(receive)
        receive.posted = False
        return receive.fail(error)

    def put_back(self, receive: Receive) -> None:
        """Return a cancelled receive's message, which it now owns, to the queue."""
        assert receive.frame is not None
        arrival: Arrival | None = receive.arrival
        if arrival is None:
            arrival = _arrival(receive.frame)
            arrival.asked = True
            arrival.finish()
        if arrival.payload is None:
            arrival.payload = receive.payload
        self.claimed.pop(arrival, None)
        arrival.receive = receive.arrival = receive.payload = None
        arrival.copied = 0
        successor: Receive | None = self._find_receive(arrival.frame)
        if successor is not None:
            self._meet(arrival, successor)
        else:
            arrival.queued = True
            self.unexpected.put_back(arrival)

    def discard(self, arrival: Arrival) -> cython.int:
        """Consume a message unread. What is still to come of it is dropped."""
        self._dequeue(arrival)
        self._release_budget(arrival)
        self._accept(arrival, False)
        if self.claimed:
            self.claimed.pop(arrival, None)
        if arrival.frame.ticket and self.unfinished.get(_key(arrival.frame)) is arrival:
            del self.unfinished[_key(arrival.frame)]
        if arrival.transfer is not None:
            arrival.transfer.end()
        arrival.payload = arrival.receive = None
        return 0

    def forget(self, arrival: Arrival) -> None:
        """Discard a message without telling its sender that it was taken."""
        arrival.unacknowledged = False
        self.discard(arrival)

    # Frames that arrive.

    def arrive(self, frame: Frame) -> cython.int:
        receive: Receive | None = self._find_receive(frame) if self.posted.count else None
        if receive is not None and frame.kind == EAGER and not receive.claims:
            # The usual small message needs no `Arrival`.
            receive.frame = frame
            if frame.ticket:
                self._reply(CTS, frame, 0, False)
            if self.node.tracer is not None:
                self.node.tracer.received(frame)
            self._refund(frame, cost_of(frame))
            return receive.take(frame)
        arrival: Arrival = _arrival(frame)
        link: Link = self.node.routes[frame.source]
        arrival.asked = frame.kind in (EAGER, EAGER_FIRST)
        arrival.unacknowledged = frame.ticket != 0 and frame.kind != EAGER_FIRST
        arrival.credit = cost_of(frame) if arrival.asked else 0
        if frame.ticket:
            self.unfinished[_key(frame)] = arrival
        if frame.kind == EAGER:
            if frame.nbytes <= INLINE_HOLD_BYTES:
                frame.own_body()
            else:
                self._hold(arrival)
            if arrival.payload is not None:
                arrival.payload.write(0, frame.body, frame.nbytes)
            arrival.finish()
        if receive is not None:
            return self._meet(arrival, receive)
        if self.node.revoked and frame.context_id in self.node.revoked:
            self.forget(arrival)
            return 0
        arrival.queued = True
        self.unexpected.add(arrival)
        if arrival.credit and self.reserved + arrival.credit <= self.reserve:
            self.reserved += arrival.credit
            arrival.pooled, arrival.credit = arrival.credit, 0
            return self._refund(frame, arrival.pooled)
        if frame.kind == RTS and frame.nbytes <= self.reserve - RESERVE_MARGIN_BYTES:
            if frame.nbytes <= link.eager_limit and self.reserved + cost_of(frame) <= self.reserve:
                return self._pull(arrival)
            arrival.since = now()
            self.pullable[arrival] = None
            self.node.unmatched_rts = True
            self.node.engine.schedule_tick(TICK_DELAY_NS)
        return 0

    def take_data(self, frame: Frame) -> cython.int:
        arrival: Arrival | None = self.unfinished.get(_key(frame))
        if arrival is None:
            return 0  # It has been discarded.
        if not _expects(arrival, frame):
            return self.node.refuse(
                frame, f"{frame.nbytes} bytes at {frame.tag} belong to no message"
            )
        if not frame.body:  # A direct transfer has put these bytes in place.
            self.flowing |= arrival.receive is not None
            return self._count(arrival, frame.nbytes)
        receive: Receive | None = arrival.receive
        if arrival.payload is None and receive is None and arrival.error is None:
            self._hold(arrival)
        if arrival.payload is not None:
            arrival.payload.write(frame.tag, frame.body, frame.nbytes)
        elif receive is not None:
            self.flowing = True
            try:
                receive.absorb(frame.tag, frame.body, frame.nbytes)
            except Exception as error:
                self.discard(arrival)
                return receive.refuse(error)
        return self._count(arrival, frame.nbytes)

    def destination(self, frame: Frame) -> Payload | None:
        """Return the payload into which `take_data` would only write these bytes, if any."""
        arrival: Arrival | None = self.unfinished.get(_key(frame))
        if arrival is None or not _expects(arrival, frame):
            return None
        receive: Receive | None = arrival.receive
        if arrival.payload is None and receive is None and arrival.error is None:
            self._hold(arrival)
        if arrival.payload is not None or receive is None:
            return arrival.payload
        return receive.payload if receive.stores else None

    def retract(self, frame: Frame) -> cython.int:
        arrival: Arrival | None = self.unfinished.get(_key(frame))
        if arrival is None or not arrival.queued or not arrival.unacknowledged:
            return 0  # It has been matched, as the CTS will tell its sender.
        self.forget(arrival)
        return self._reply(WITHDRAWN, frame, 0, False)

    # Ticks.

    def pull_unmatched(self, stuck: cython.bint) -> cython.int:
        """Answer each RTS that no receive is about to match. `stuck`: our own sends wait too."""
        if self.pullable and self.flowing and not stuck:
            self.flowing = False
            return self.node.engine.schedule_tick(TICK_DELAY_NS)
        while self.pullable:
            arrival: Arrival = next(iter(self.pullable))
            large: cython.bint = arrival.frame.nbytes > PULL_MAX_BYTES
            if self.reserved + cost_of(arrival.frame) > self.reserve:
                return self._report_if_stuck(arrival)
            if large and not self.node.engine.is_waiting():
                return 0
            link: Link = self.node.routes[arrival.source]
            if link.copying or (
                (large or not stuck) and now() < arrival.since + TICK_DELAY_NS // 2
            ):
                return self.node.engine.schedule_tick(TICK_DELAY_NS)
            del self.pullable[arrival]
            self._pull(arrival)
        return 0

    def describe_full_budget(self) -> str | None:
        """If a sender waits for room in the memory budget, say whose messages fill it."""
        if not self.pullable:
            return None
        blocked: Arrival = next(iter(self.pullable))
        if self.reserved + cost_of(blocked.frame) <= self.reserve:
            return None
        arrivals: list[Any] = [*self.unexpected.entries(), *self.claimed]
        held = [(each.source, cython.cast(Arrival, each).pooled) for each in arrivals]
        return describe_full(self.rank, blocked.source, [share for share in held if share[1]])

    def _report_if_stuck(self, blocked: Arrival) -> cython.int:
        # A receiver that is merely slow keeps making room, and is not reported.
        stuck: cython.bint = now() > max(blocked.since, self.released_at) + FULL_REPORT_NS
        if stuck and not self.reported_full and self.node.engine.is_waiting():
            self.reported_full = True
            report(f"{self.describe_full_budget()}")
        return 0

    def _drop_revoked(self) -> None:
        """Give back the memory of messages that nobody can receive any more."""
        arrival: Arrival
        arrivals: list[Any] = [*self.unexpected.entries(), *self.claimed]
        for arrival in arrivals:
            if arrival.context_id in self.node.revoked:
                self.forget(arrival)

    def sweep(self) -> cython.int:
        if self.node.revoked and (self.unexpected.count or self.claimed):
            self._drop_revoked()
        receive: Receive | None
        entries: list[Any] = self.posted.entries() if self.posted.count else []
        failures = [(entry, self._error_for(entry)) for entry in entries]
        for receive, error in failures:
            if error is not None and receive.posted:
                receive.context.acknowledge(receive.source, error)
                self.withdraw(receive, error)
        arrival: Arrival
        for arrival in list(self.unfinished.values()):
            receive = arrival.receive
            if receive is None and not arrival.finished and arrival.source in self.node.lost:
                self._release_budget(arrival)  # The rest of its body will never come.
                arrival.payload = None
                self.pullable.pop(arrival, None)
            if receive is None or arrival.finished or not receive.context.has_failures():
                continue
            error = receive.context.error_for(arrival.source, receive)
            # A rank that is closing still sends the bodies that have been accepted.
            if isinstance(error, DeadlockError) and arrival.source not in self.node.lost:
                continue
            if error is not None:
                self.discard(arrival)
                receive.fail(error)
        return 0

    # The steps of a message.

    def _find_receive(self, frame: Frame) -> Receive | None:
        """Take the oldest receive that matches, and answer the probes ahead of it."""
        while True:
            found = self.posted.find(frame.context_id, frame.source, frame.tag)
            if found is None:
                return None
            receive: Receive = cython.cast(Receive, found)
            self.posted.remove(receive)
            receive.posted = False
            if not receive.peeks:
                return receive
            receive.frame = frame
            receive.complete()

    def _meet(self, arrival: Arrival, receive: Receive) -> cython.int:
        if not receive.claims:
            return self.open(arrival, receive)
        self.claimed[arrival] = None
        receive.frame = arrival.frame
        receive.arrival = arrival
        return receive.complete()

    def _dequeue(self, arrival: Arrival) -> cython.int:
        if arrival.queued:
            arrival.queued = False
            self.unexpected.remove(arrival)
            if not arrival.asked:
                self.pullable.pop(arrival, None)
        return 0

    def _hold(self, arrival: Arrival) -> cython.int:
        frame: Frame = arrival.frame
        try:
            arrival.payload = allocate(frame.form, frame.meta, frame.nbytes)
        except Exception as error:
            arrival.error = error
        return 0

    def _pull(self, arrival: Arrival) -> cython.int:
        arrival.pooled = cost_of(arrival.frame)
        self.reserved += arrival.pooled
        return self._accept(arrival, True)

    def _accept(self, arrival: Arrival, wanted: cython.bint) -> cython.int:
        """If the sender waits for a CTS, send it: for the body, or to say that none is wanted."""
        if not arrival.unacknowledged:
            return 0
        arrival.unacknowledged = False
        arrival.asked = True
        if arrival.finished:
            self.unfinished.pop(_key(arrival.frame), None)
        direct: cython.bint = arrival.transfer is not None and arrival.transfer.direct
        self._reply(CTS, arrival.frame, wanted, direct)
        if wanted and not arrival.frame.nbytes:
            if arrival.receive is None:
                self._hold(arrival)
            self._count(arrival, 0)
        return 0

    def _count(self, arrival: Arrival, nbytes: cython.Py_ssize_t) -> cython.int:
        arrival.received += nbytes
        if arrival.received < arrival.frame.nbytes:
            return 0
        self.unfinished.pop(_key(arrival.frame), None)
        if arrival.transfer is not None:
            arrival.transfer.arrived()
        arrival.finish()
        receive: Receive | None = arrival.receive
        return 0 if receive is None else self._hand_over(arrival, receive)

    def _hand_over(self, arrival: Arrival, receive: Receive) -> cython.int:
        """End a receive whose body is here. If that is held elsewhere, copy it in steps."""
        held: Payload | None = arrival.payload
        try:
            stop: cython.Py_ssize_t = 0 if held is None or held is receive.payload else held.nbytes
            if held is not None and arrival.copied < stop:
                size: cython.Py_ssize_t = min(held.run(arrival.copied), COPY_STEP_BYTES)
                receive.absorb(arrival.copied, held.locate(arrival.copied), size)
                arrival.copied += size
            if arrival.copied < stop:
                arrival.receive, receive.arrival = receive, arrival
                self.unfinished[_key(arrival.frame)] = arrival
                return self.node.engine.schedule(_NextStep(self, arrival, receive))
            receive.arrival = arrival.transfer = None  # A transfer has nothing left to stop.
            self.discard(arrival)
            return receive.complete()
        except Exception as error:
            self.discard(arrival)
            return receive.refuse(error)

    def _release_budget(self, arrival: Arrival) -> cython.int:
        if arrival.pooled and self.pullable:
            self.released_at = now()
            self.node.engine.schedule_tick(TICK_DELAY_NS)
        self.reserved -= arrival.pooled
        credit: cython.Py_ssize_t = arrival.credit
        arrival.credit = arrival.pooled = 0
        return self._refund(arrival.frame, credit)

    def _refund(self, frame: Frame, cost: cython.Py_ssize_t) -> cython.int:
        account: Account = self.accounts.of(frame.source)
        account.consumed += cost
        if account.consumed > self.accounts.allowance >> 2:
            cost, account.consumed = account.consumed, 0
            self._reply(CREDIT, frame, cost, False)
        return 0

    def _reply(
        self, kind: cython.int, frame: Frame, nbytes: cython.Py_ssize_t, direct: cython.bint
    ) -> cython.int:
        reply: Frame = new_frame(kind, self.rank, frame.source)
        reply.ticket = frame.ticket
        reply.nbytes = nbytes
        reply.tag = direct
        link: Link = self.node.routes[frame.source]
        return link.queue(reply, None)

    def _error_for(self, receive: Receive) -> MPIError | None:
        context: Context = receive.context
        if not context.has_failures() and not receive.others_only:
            return None
        error = context.error_for(receive.source, receive)
        if (
            error is None
            and receive.others_only
            and receive.source == ANY
            and context.is_deserted()
        ):
            cause = "no other rank is left to send to it."
            return DeadlockError(cause)._at(context.rank, f"its {receive.describe()}")
        return error


@cython.cclass
class _NextStep(Operation):
    inbox: Inbox
    arrival: Arrival
    receive: Receive

    def __init__(self, inbox: Inbox, arrival: Arrival, receive: Receive) -> None:
        self.inbox, self.arrival, self.receive = inbox, arrival, receive

    @cython.cfunc
    def step(self) -> object:
        if self.arrival.receive is self.receive:  # Else it has been cancelled, or has failed.
            self.inbox._hand_over(self.arrival, self.receive)
        return None
