"""Shared and exclusive locks on a target, granted in the order asked for.

Each target has a table in its control memory: a ticket counter, a flag that is set while
the window is exposed, and a word for each origin:

    ticket (60 bits) | CHOOSING | PROXIED | EXCLUSIVE | HELD

An origin that maps the table uses it without the target's help; for any other, the target
acts as a proxy. A request is granted once no word that conflicts with it has a smaller ticket.
Whoever changes a word wakes the requests that can then be granted, so waiters sleep. The words
name their origins: a dead waiter's word is cleared, and a dead holder is an error.
"""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Iterable
from typing import Any

import cython
from cython.cimports.actormpi.base.native import add, compare_swap, load, store, swap
from cython.cimports.actormpi.base.operation import DONE
from cython.cimports.actormpi.services.windows.control import EXPOSED, LOCK_WORDS, TICKETS
from cython.cimports.actormpi.services.windows.targets import death_of

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context
from actormpi.base.errors import MPIError
from actormpi.base.operation import Operation
from actormpi.services.windows.records import error_of, refusal_of
from actormpi.services.windows.targets import TargetQueue

# The flags of a lock word.
HELD = cython.declare(cython.size_t, 1)
EXCLUSIVE = cython.declare(cython.size_t, 2)
PROXIED = cython.declare(cython.size_t, 4)
CHOOSING = cython.declare(cython.size_t, 8)  # It is drawing a ticket, which may be any.


@cython.cfunc
@cython.exceptval(check=False)
def _word(table: cython.size_t, origin: cython.long) -> cython.size_t:
    return table + LOCK_WORDS + 8 * origin


@cython.cfunc
@cython.exceptval(check=False)
def _blocks(theirs: cython.size_t, ours: cython.size_t) -> cython.bint:
    if theirs & CHOOSING:
        return True
    return theirs != 0 and theirs >> 4 < ours >> 4 and (theirs | ours) & EXCLUSIVE != 0


class LockRequest(Operation):
    """A request for a lock that could not be granted inside its call."""

    context: Context
    target: cython.long
    origin: cython.long
    exclusive: cython.bint
    table: cython.size_t  # 0 if the target acts for this rank.
    serial: cython.long  # Tells the answer to this request from that to a withdrawn one.

    def ahead(self) -> list[int]:
        """Return the origins that it waits for, as far as this rank can see."""
        if not self.table:
            return []
        ours: cython.size_t = load(_word(self.table, self.origin))
        ranks = range(self.context.size)
        return [rank for rank in ranks if _blocks(load(_word(self.table, rank)), ours)]

    def describe(self) -> str:
        kind = "exclusive" if self.exclusive else "shared"
        whose = "" if self.origin == self.context.rank else f" for rank {self.origin}"
        return f"{kind} lock of rank {self.target}'s window{whose}"

    def needs(self) -> Iterable[int]:
        return [self.context.world_rank(rank) for rank in self.ahead() or [self.target]]


class Locks:
    """One rank's requests in one window: its own, and those that it makes as a proxy."""

    actor: Actor
    context: Context
    home: cython.size_t  # This rank's table.
    requests: dict[tuple[int, int], LockRequest]  # The waiting ones, by target and origin.
    serial: cython.long

    def __init__(self, actor: Actor, context: Context, control: int) -> None:
        self.actor = actor
        self.context = context
        self.home = control
        self.requests = {}

    # This rank as an origin.

    def acquire(self, queue: TargetQueue, exclusive: cython.bint) -> Operation:
        """Ask for the lock of the queue's target. However that ends, `release` must follow."""
        rank: cython.long = self.context.rank
        table: cython.size_t = queue.control
        queue.claimed = True
        if table:
            self._enter(table, queue.target, rank, exclusive)
            calm: cython.bint = not self.context.has_failures() and not load(table + EXPOSED)
            if calm and self._admit(table, rank):
                return DONE
        request: LockRequest = self._request(queue.target, rank, exclusive, table)
        if not table:
            request.serial = self.serial = self.serial + 1
            self._tell(queue.target, "window lock", exclusive, request.serial)
        self._review(request)
        return request

    def release(self, queue: TargetQueue) -> cython.int:
        """Give up the lock, or the place in its queue."""
        if not queue.claimed:
            return 0
        queue.claimed = False
        if self.requests and (
            request := self.requests.pop((queue.target, self.context.rank), None)
        ):
            request.fail(CancelledError())
        if queue.control:
            return self._leave(queue.control, queue.target, self.context.rank)
        self._tell(queue.target, "window unlock")
        return 0

    def hear_answer(self, target: int, serial: int, refusal: bytes | None) -> None:
        request: LockRequest | None = self.requests.get((target, self.context.rank))
        if request is not None and not request.table and request.serial == serial:
            self._settle(request, None if refusal is None else error_of(refusal))

    # This rank as a target.

    def hear_lock(self, origin: int, exclusive: bool, serial: int) -> None:
        self._enter(self.home, self.context.rank, origin, exclusive)
        request: LockRequest = self._request(self.context.rank, origin, exclusive, self.home)
        request.serial = serial
        self._review(request)

    def hear_unlock(self, origin: int) -> None:
        self.requests.pop((self.context.rank, origin), None)
        self._leave(self.home, self.context.rank, origin)

    def expose(self, exposed: cython.bint) -> cython.int:
        store(self.home + EXPOSED, exposed)
        return 0

    def review(self) -> None:
        """Look again at each waiting request, because a word has changed or a rank has left."""
        request: LockRequest
        for request in list(self.requests.values()):
            if not request.finished:
                self._review(request)

    def stop(self) -> None:
        """End the waiting requests, without touching any table."""
        request: LockRequest
        for request in list(self.requests.values()):
            request.fail(self.context.error_for(self.actor.rank, request) or CancelledError())
        self.requests.clear()

    # The table.

    def _enter(
        self, table: cython.size_t, target: cython.long, origin: cython.long, exclusive: cython.bint
    ) -> cython.int:
        flags: cython.size_t = EXCLUSIVE if exclusive else 0
        if origin != self.context.rank:
            flags |= PROXIED
        # `add` and `swap` are full fences. Whoever draws a later ticket sees CHOOSING or this
        # ticket, and if it waits because of CHOOSING, `_wake` sees its word.
        store(_word(table, origin), CHOOSING)
        swap(_word(table, origin), add(table + TICKETS, 1) + 1 << 4 | flags)
        return self._wake(table, target, origin)

    def _admit(self, table: cython.size_t, origin: cython.long) -> cython.bint:
        ours: cython.size_t = load(_word(table, origin))
        rank: cython.long
        for rank in range(self.context.size):
            if _blocks(load(_word(table, rank)), ours):
                return False
        return ours != 0 and compare_swap(_word(table, origin), ours, ours | HELD)

    def _leave(self, table: cython.size_t, target: cython.long, origin: cython.long) -> cython.int:
        # A full fence: the next holder sees this one's writes, and `_wake` sees every waiter
        # that has seen this word.
        swap(_word(table, origin), 0)
        return self._wake(table, target, -1)

    def _wake(self, table: cython.size_t, target: cython.long, but: cython.long) -> cython.int:
        """Tell the waiting requests that can be granted. One that is CHOOSING will do so itself."""
        first: cython.size_t = 0
        first_exclusive: cython.size_t = 0
        waiting: cython.bint = False
        rank: cython.long
        word: cython.size_t
        for rank in range(self.context.size):
            word = load(_word(table, rank))
            if word & CHOOSING:
                return 0
            if word and (not first or word < first):
                first = word
            if word & EXCLUSIVE and (not first_exclusive or word < first_exclusive):
                first_exclusive = word
            waiting |= word != 0 and not word & HELD and rank != but
        for rank in range(self.context.size if waiting else 0):
            word = load(_word(table, rank))
            waits: cython.bint = word != 0 and not word & (HELD | CHOOSING) and rank != but
            if waits and not _blocks(first, word) and not _blocks(first_exclusive, word):
                self._tell(target if word & PROXIED else rank, "window wake")
        return 0

    # Requests that wait.

    def _request(
        self, target: cython.long, origin: cython.long, exclusive: cython.bint, table: cython.size_t
    ) -> LockRequest:
        request: LockRequest = LockRequest.__new__(LockRequest)
        request.context = self.context
        request.target = target
        request.origin = origin
        request.exclusive = exclusive
        request.table = table
        self.requests[target, origin] = request
        return request

    def _review(self, request: LockRequest) -> cython.int:
        error = self._obstacle(request) if self.context.has_failures() else None
        if error is None and request.table and load(request.table + EXPOSED):
            error = MPIError(
                f"rank {request.origin} cannot lock rank {request.target}'s window, which is "
                "inside expose(). Use access() instead, or wait until that epoch has ended.",
                "ERR_RMA_SYNC",
            )
        if request.finished:
            return 0
        if error is not None or (request.table and self._admit(request.table, request.origin)):
            return self._settle(request, error)
        return 0

    def _obstacle(self, request: LockRequest) -> MPIError | None:
        """Clear the words of dead waiters, and return the error if the request is hopeless."""
        context: Context = self.context
        for party in (request.target, request.origin):
            if (error := context.error_for(context.world_rank(party), request)) is not None:
                return error
        for rank in set(context.failed()).intersection(request.ahead()):
            if load(_word(request.table, rank)) & HELD:
                return death_of(context, rank, request, "It still holds the lock.")
            self._leave(request.table, request.target, rank)
        return None

    def _settle(self, request: LockRequest, error: Any) -> cython.int:
        self.requests.pop((request.target, request.origin), None)
        if error is None:
            request.finish()
        else:
            request.fail(error)
            if request.table:
                self._leave(request.table, request.target, request.origin)
        if request.origin != self.context.rank:
            refusal = None if error is None else refusal_of(error)
            self._tell(request.origin, "window answer", request.serial, refusal)
        return 0

    def _tell(self, rank: int, topic: str, *values: object) -> None:
        self.actor.tell(self.context.world_rank(rank), topic, (self.context.context_id, *values))
