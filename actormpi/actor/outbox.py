# cython: boundscheck=False, wraparound=False
"""The sending side of an actor: the choice of protocol, and credits.

A small message goes eagerly while this sender has credits at the receiver. Any other takes the
rendezvous protocol: its envelope travels as an RTS, and its body follows the receiver's CTS.
Either way the envelope leaves in call order.
"""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Iterable

import cython
from cython.cimports.actormpi.base.frame import (
    CREDIT,
    CTS,
    EAGER,
    EAGER_FIRST,
    RTS,
    RTS_SYNC,
    WITHDRAW,
    new_frame,
)
from cython.cimports.actormpi.base.operation import DONE

from actormpi.actor.context import Context
from actormpi.actor.node import Node
from actormpi.base.errors import DeadlockError, report
from actormpi.base.frame import Frame
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload
from actormpi.transport.link import Link, Stream

# What the objects and index entries of one unmatched message take at most.
BOOKKEEPING_BYTES = cython.declare(cython.Py_ssize_t, 1024)


def cost_of(frame: Frame) -> cython.Py_ssize_t:
    """Return what an unmatched message counts against the budget, bookkeeping included."""
    return frame.nbytes + len(frame.meta) + BOOKKEEPING_BYTES


@cython.no_gc
@cython.cclass
class Account:
    """The eager bytes between this actor and one rank, for which no credit has been returned."""

    rank: cython.long
    spent: cython.Py_ssize_t
    consumed: cython.Py_ssize_t


class Accounts:
    allowance: cython.Py_ssize_t  # Each sender's eager credits, in bytes.
    accounts: dict[int, Account]
    latest: Account

    def __init__(self, allowance: int) -> None:
        self.allowance = allowance
        self.latest = Account()
        self.accounts = {0: self.latest}

    def of(self, rank: cython.long) -> Account:
        if self.latest.rank != rank:
            account: Account | None = self.accounts.get(rank)
            if account is None:
                account = self.accounts[rank] = Account()
                account.rank = rank
            self.latest = account
        return self.latest


class Send(Stream):
    """A send that could not finish inside its call."""

    context: Context
    link: Link
    registry: dict[int, Send]
    unmatched: cython.bint  # It waits for a CTS.
    has_body: cython.bint  # The body has yet to leave.
    blocked: cython.bint  # It is small, and lacks only credits or room in the link.

    def finish(self) -> cython.int:
        self.registry.pop(self.ticket, None)
        if self.transfer is not None:
            self.transfer.end()
        return Stream.finish(self)

    def abandon(self, plain: cython.bint) -> cython.bint:
        return self.finished or not self.has_body or self.payload.release()

    def held(self) -> cython.bint:
        return not self.payload.quiet()

    def cancel(self) -> bool:
        if self.finished or not self.unmatched:
            return False
        frame: Frame = new_frame(WITHDRAW, self.origin, self.dest)
        frame.ticket = self.ticket
        self.link.queue(frame, None)
        return True

    def describe(self) -> str:
        text = f"send of {self.payload.nbytes} bytes to rank {self.context.local_rank(self.dest)}"
        purpose = self.context.purpose
        return f"{text} (tag {self.tag})" if purpose == "messages" else f"{text} ({purpose})"

    def needs(self) -> Iterable[int]:
        return (self.dest,)


class Outbox:
    node: Node
    rank: cython.long
    accounts: Accounts
    sends: dict[int, Send]  # The unfinished, by ticket.
    last_ticket: cython.uint
    blank: Frame | None  # An EAGER frame that a link has copied. The next send reuses it.

    def __init__(self, node: Node, rank: int, accounts: Accounts) -> None:
        self.node = node
        self.rank = rank
        self.accounts = accounts
        self.sends = {}

    def send(
        self,
        context: Context,
        dest: cython.long,
        tag: cython.long,
        payload: Payload,
        synchronous: cython.bint,
        signature: cython.uint,
    ) -> Operation:
        frame: Frame = new_frame(EAGER, self.rank, 0) if self.blank is None else self.blank
        self.blank = None
        frame.dest = dest if context.identity else context.world_rank(dest)
        frame.context_id = context.context_id
        frame.tag = tag
        frame.signature = signature
        frame.form = payload.form
        frame.meta = payload.meta
        frame.nbytes = payload.nbytes
        link: Link = self.node.routes[frame.dest]
        account: Account = self.accounts.of(frame.dest)
        cost: cython.Py_ssize_t = cost_of(frame)
        eager: cython.bint = (
            frame.nbytes <= link.eager_limit and account.spent + cost <= self.accounts.allowance
        )
        send: Send
        if context.revoked or (
            self.node.failure_generation and frame.dest in context.session.departed
        ):
            send = self._register(context, frame, payload, link)
            if _refuse(send, eager and not synchronous):
                return send
            frame.ticket = 0
        if self.node.tracer is not None:
            self.node.tracer.sent(frame)
        if (
            eager
            and frame.nbytes <= link.whole_limit
            and (not payload.indirect or payload.run(0) == frame.nbytes)
        ):
            account.spent += cost
            frame.body = payload.locate(0) if payload.indirect else payload.address
            if not synchronous and link.send(frame):
                if link.remote:
                    self.blank = frame
                return DONE
            send = self._register(context, frame, payload, link)
            send.unmatched, send.blocked = synchronous, not synchronous
            frame.ticket = send.ticket if synchronous else 0
            link.queue(frame, None if synchronous else send)
            return send
        send = self._register(context, frame, payload, link)
        send.has_body = True
        send.unmatched = synchronous or not eager
        send.blocked = not (synchronous or eager) and frame.nbytes <= link.whole_limit
        frame.kind = RTS_SYNC if synchronous else EAGER_FIRST if eager else RTS
        if send.unmatched:
            link.prepare_rts(send)
        link.queue(frame, None)
        if frame.kind == EAGER_FIRST:
            account.spent += cost
            link.stream(send)
        return send

    def _register(self, context: Context, frame: Frame, payload: Payload, link: Link) -> Send:
        self.last_ticket += 1
        while not self.last_ticket or self.last_ticket in self.sends:  # It has wrapped around.
            self.last_ticket += 1
        send: Send = Send.__new__(Send)
        send.ticket = frame.ticket = self.last_ticket
        send.context = context
        send.link = link
        send.origin = self.rank
        send.dest = frame.dest
        send.tag = frame.tag
        send.payload = payload
        send.end = payload.nbytes
        send.registry = self.sends
        self.sends[send.ticket] = send
        return send

    def answer(self, frame: Frame) -> cython.int:
        """Take a receiver's CREDIT, CTS or WITHDRAWN."""
        if frame.kind == CREDIT:
            account: Account = self.accounts.of(frame.source)
            if frame.nbytes > account.spent:
                return self.node.refuse(
                    frame, f"a credit of {frame.nbytes} bytes exceeds what was sent"
                )
            account.spent -= frame.nbytes
            return 0
        send: Send | None = self.sends.get(frame.ticket)
        if send is None or send.dest != frame.source or not send.unmatched:
            return 0  # It has failed meanwhile.
        send.unmatched = False
        if frame.kind != CTS:
            if self.node.tracer is not None:
                self.node.tracer.withdrawn(
                    send.origin, send.dest, send.context.context_id, send.tag
                )
            return send.fail(CancelledError())
        if send.transfer is not None:
            if frame.tag:
                return send.transfer.begin()
            send.transfer.end()
        return send.link.stream(send) if frame.nbytes and send.has_body else send.finish()

    def sweep(self) -> cython.int:
        send: Send
        for send in list(self.sends.values()):
            error = send.context.error_for(send.dest, send) if send.context.has_failures() else None
            # A rank that is closing still takes the bodies that are on their way to it.
            on_its_way = not send.unmatched and not send.link.dead
            if error is not None and not (on_its_way and isinstance(error, DeadlockError)):
                send.fail(error)
        return 0


def _refuse(send: Send, eager: bool) -> bool:
    """End a send before it starts, and say whether it has to stay unsent."""
    context: Context = send.context
    error = context.error_for(send.dest, send)
    if eager and isinstance(error, DeadlockError) and context.purpose == "messages":
        # Had the receiver closed a moment later, this send would have succeeded. Timing
        # should not decide between success and an error, so it is only reported.
        report(f"nobody received rank {context.rank}'s {send.describe()}: that rank has closed.")
    elif error is not None:
        send.fail(error)
    send.finish()
    return error is not None
