"""The lane to a target whose memory is not mapped here: everything goes through its actor.

The target carries out orders as they come, so all reordering is done here. Small
operations gather in batches until the rank next waits; a bulk operation leaves in pieces,
a few at a time. A small operation that may pass the queue joins an express batch, which
leaves before the next piece. An update that may pass the rest of its batch is merged into
an earlier one on the same elements.

On one host, a put or get of up to 2 MiB that has nothing to wait for is one copy by the kernel.
"""

from __future__ import annotations

from collections import deque
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import array_address
from cython.cimports.actormpi.base.native import blank_bytes, copy, copy_across, load, store
from cython.cimports.actormpi.base.payload import of_bytes, of_memory
from cython.cimports.actormpi.services.windows.actions import ACCUMULATE
from cython.cimports.actormpi.services.windows.records import (
    CAPACITY,
    HEADER,
    ORDER,
    PIECE,
    REPLY,
    SMALL,
    header,
    label,
)
from cython.cimports.actormpi.services.windows.targets import STEP

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context
from actormpi.actor.receive import Receive
from actormpi.base.frame import Frame
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload
from actormpi.services.windows.actions import Action
from actormpi.services.windows.records import Batch, error_of
from actormpi.services.windows.region import PUBLISHED
from actormpi.services.windows.targets import RmaOp, TargetQueue
from actormpi.transport.direct import DirectLink

FLIGHTS = cython.declare(cython.Py_ssize_t, 4)  # Unanswered orders; an express one may be extra.
BACKLOG = cython.declare(cython.Py_ssize_t, 16)  # Unsent entries past which requests wait.
_PUBLISHED = cython.declare(cython.size_t, PUBLISHED)
INDEX = cython.declare(cython.size_t, 8192)  # Slots in the table of records to merge into.


class PendingReply(Receive):
    """An order that has left, as the receive of its reply."""

    entry: Operation  # The batch or errand.
    send: Operation
    last: cython.bint  # It ends the entry.

    def prepare(self, frame: Frame, held: Payload | None) -> cython.int:
        if not frame.meta:
            return Receive.prepare(self, frame, held)
        raise error_of(frame.meta)

    def refuse(self, error: Any) -> cython.int:
        return self.fail(error)

    def describe(self) -> str:
        return f"window operations on rank {self.context.local_rank(self.source)}"


class RemoteTarget(TargetQueue):
    actor: Actor
    neighbour: DirectLink | None  # The link to the target, if that is on this host.
    express: deque[Batch]  # These come before all that is in the queue.
    express_tail: Batch | None  # The last of either, while it can take more.
    queue_tail: Batch | None
    flights: deque[PendingReply]
    congested: cython.bint
    serial: cython.size_t  # That of the newest batch.
    index: Any  # By offset: a batch's serial (40 bits), and where a record is in it (24 bits).
    index_address: cython.size_t

    def __init__(
        self, actor: Actor, context: Context, target: int, count: int, itemsize: int, busy: Any
    ) -> None:
        super().__init__(context, target, count, itemsize, busy)
        self.actor = actor
        link = actor.node.routes[context.world_rank(target)]
        self.neighbour = cython.cast(DirectLink, link) if type(link) is DirectLink else None
        self.express = deque()
        self.flights = deque()
        actor.tell(context.world_rank(target), "window origin", (context.context_id,))

    def attempt(
        self,
        action: Action,
        offset: cython.Py_ssize_t,
        count: cython.Py_ssize_t,
        source: cython.size_t,
        result: cython.size_t,
    ) -> cython.bint:
        nbytes: cython.Py_ssize_t = count * self.itemsize
        plain: cython.bint = action.verb < ACCUMULATE and nbytes <= STEP
        if self.finished and plain and self.neighbour is not None:
            there: cython.size_t = load(self.control + _PUBLISHED)
            here: cython.size_t = result if action.fetches else source
            if there and self.neighbour.reachable():
                there += offset * self.itemsize
                if copy_across(self.neighbour.pid, here, there, nbytes, action.writes):
                    return True
        if action.fetches or nbytes > SMALL:
            return False
        merges: cython.bint = action.verb == ACCUMULATE and not action.behind & action.access
        if merges and self._merge(action, offset, count, source):
            return True
        if self.congested:
            return False
        batch: Batch = self._batch_for(action, offset, count)
        if merges:
            store(self._index_slot(offset), batch.serial << 24 | batch.used)
        copy(batch.append(action, offset, count, self.itemsize), source, nbytes)
        return True

    def submit(self, rma: RmaOp) -> cython.int:
        if rma.count * self.itemsize > SMALL:
            self.queue_tail = None
            return TargetQueue.submit(self, rma)
        action: Action = rma.action
        batch: Batch = self._batch_for(action, rma.offset, rma.count)
        room: cython.size_t = batch.append(action, rma.offset, rma.count, self.itemsize)
        if rma.operands is not None:
            rma.operands.read(room)
            rma.operands = None
        if not action.fetches and not self.congested:
            return rma.finish()
        if batch.ops is None:
            batch.ops = []
        batch.ops.append(rma)
        return 0

    def hold(self, gate: Operation) -> cython.int:
        queued: cython.Py_ssize_t = self.queued
        TargetQueue.hold(self, gate)
        if self.queued != queued:
            self.queue_tail = None
        return 0

    def collapse(self, error: object) -> cython.int:
        self.express_tail = self.queue_tail = None
        return TargetQueue.collapse(self, error)

    def outstanding(self) -> list[Any]:
        flights: list[PendingReply] = list(self.flights)
        flying = [flight.entry for flight in flights if flight.last]
        return [*flying, *self.express, *TargetQueue.outstanding(self)]

    def work(self) -> cython.int:
        self._land()
        while self._launch_next():
            self._land()
        self.congested = len(self.express) + self.queued > BACKLOG
        return 0 if self.flights or self.queued else self.finish()

    def _merge(
        self,
        action: Action,
        offset: cython.Py_ssize_t,
        count: cython.Py_ssize_t,
        source: cython.size_t,
    ) -> cython.bint:
        passes: cython.bint = self.may_pass(action, offset, count)
        batch: Batch | None = self.express_tail if passes else self.queue_tail
        if batch is None or batch.access & action.behind:
            return False
        place: cython.size_t = load(self._index_slot(offset))
        if place >> 24 != batch.serial:
            return False
        record: cython.size_t = batch.address + (place & 0xFFFFFF)
        if load(record) != cython.cast(cython.size_t, offset):
            return False
        if load(record + 8) != label(action, count):
            return False
        action.kernel.apply(record + HEADER, source, record + HEADER, count)
        return True

    def _index_slot(self, offset: cython.Py_ssize_t) -> cython.size_t:
        if not self.index_address:
            self.index = np.zeros(INDEX, np.uint64)
            self.index_address = array_address(self.index)
        return self.index_address + 8 * ((offset + (offset >> 13) * 1021) & INDEX - 1)

    def _batch_for(
        self, action: Action, offset: cython.Py_ssize_t, count: cython.Py_ssize_t
    ) -> Batch:
        """Return the batch that a small operation is to join."""
        passes: cython.bint = self.may_pass(action, offset, count)
        batch: Batch | None = self.express_tail if passes else self.queue_tail
        if batch is not None and batch.used + batch.fetched >= CAPACITY:
            # The caller may never wait, so the full batch leaves from inside this call.
            self.context.session.node.test(batch)
            passes = self.may_pass(action, offset, count)
            batch = None
        if not passes:
            self.cover(action, offset, count)
        if batch is not None:
            return batch
        batch = Batch.__new__(Batch)
        batch.serial = self.serial = self.serial + 1
        if passes:
            self.express_tail = batch
            self.express.append(batch)
            self.wake()
        else:
            self.queue_tail = batch
            self.enqueue(batch)
        return batch

    def _land(self) -> cython.int:
        """Conclude the orders that have been answered, oldest first."""
        while self.flights:
            flight: PendingReply = self.flights[0]
            if not flight.finished or not flight.send.finished:
                break
            self.flights.popleft()
            if flight.error is not None:
                self.lose(flight.entry, flight.error)
            elif type(flight.entry) is Batch and not flight.entry.finished:
                assert flight.payload is not None
                cython.cast(Batch, flight.entry).deliver(flight.payload.address)
            elif flight.last:
                flight.entry.finish()
        return 0

    def _launch_next(self) -> cython.bint:
        """Send one order if there is one, and room for it."""
        if len(self.flights) >= FLIGHTS + (len(self.express) > 0):
            return False
        entry: Operation | None = self.express.popleft() if self.express else None
        if entry is None:
            entry = self.head()
            if entry is None:
                return False
            if type(entry) is RmaOp:
                self._launch_piece(cython.cast(RmaOp, entry))
                return True
            self.dequeue()
        batch: Batch = cython.cast(Batch, entry)
        if batch is self.express_tail:
            self.express_tail = None
        if batch is self.queue_tail:
            self.queue_tail = None
        if not batch.finished:
            order: Payload = of_memory(batch.buffer, batch.address, batch.used)
            self._launch(batch, order, of_bytes(blank_bytes(batch.fetched)), True)
        return True

    def _launch_piece(self, rma: RmaOp) -> cython.int:
        count: cython.Py_ssize_t = min(rma.count - rma.started, max(PIECE // self.itemsize, 1))
        at: cython.Py_ssize_t = rma.started * self.itemsize
        order: Payload = _segment(rma.operands, at, count * self.itemsize)
        order.meta = header(rma.action, rma.offset + rma.started, count)
        rma.started += count
        last: cython.bint = rma.started == rma.count
        if last:
            self.dequeue()
        reply: Payload = _segment(rma.result, at, count * self.itemsize)
        return self._launch(rma, order, reply, last)

    def _launch(
        self, entry: Operation, order: Payload, reply: Payload, last: cython.bint
    ) -> cython.int:
        flight: PendingReply = PendingReply.__new__(PendingReply)
        flight.entry = entry
        flight.last = last
        flight.payload = reply
        flight.expect(self.context, self.target, REPLY)
        flight.send = self.actor.send(self.context, self.target, ORDER, order)
        self.actor.post(flight)
        self.flights.append(flight)
        if not flight.finished:
            flight.listen(self)
        if not flight.send.finished:
            flight.send.listen(self)
        return 0


@cython.cfunc
def _segment(whole: Payload | None, at: cython.Py_ssize_t, nbytes: cython.Py_ssize_t) -> Payload:
    return of_bytes(b"") if whole is None else whole.segment(at, nbytes)
