"""The queue for a target whose memory is not mapped here: operations go through its actor.

The target carries out orders as they come, so all reordering is done here. Small
operations gather in batches until the rank next waits; a bulk operation leaves in pieces,
a few at a time. A small operation that may pass the queue joins an express batch, which
leaves before the next piece. An update that may pass the rest of its batch is merged into
an earlier one on the same elements.

On one host, a put or get that has nothing to wait for is one CMA copy, up to a limit on its size.
Between fences, a small update goes through `staging` instead.
"""

from __future__ import annotations

from collections import deque
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import array_address
from cython.cimports.actormpi.base.native import blank_bytes, copy, load, store, swap
from cython.cimports.actormpi.base.payload import of_bytes, of_memory
from cython.cimports.actormpi.services.windows.actions import ACCUMULATE
from cython.cimports.actormpi.services.windows.control import ADDRESS, OPEN, guard_offset
from cython.cimports.actormpi.services.windows.records import (
    BATCH_BYTES,
    BATCHED_MAX_BYTES,
    HEADER,
    ORDER,
    PIECE_BYTES,
    REPLY,
    header,
    label,
)
from cython.cimports.actormpi.transport.policy import RMA_CMA_MAX_BYTES

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context
from actormpi.actor.receive import Receive
from actormpi.base.frame import Frame
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload
from actormpi.services.windows.actions import Action
from actormpi.services.windows.directory import Directory
from actormpi.services.windows.records import Batch, error_of
from actormpi.services.windows.staging import Stager
from actormpi.services.windows.targets import RmaOp, TargetQueue
from actormpi.transport.link import Link

MAX_UNANSWERED = cython.declare(cython.Py_ssize_t, 4)  # Orders; an express one may be extra.
MAX_UNSENT = cython.declare(cython.Py_ssize_t, 16)  # Entries. Past this, requests wait.
INDEX_SLOTS = cython.declare(cython.size_t, 8192)  # In the table of records to merge into.


class PendingReply(Receive):
    """An order that has left, as the receive of its reply."""

    entry: Operation  # The batch or the bulk operation.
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
    link: Link
    guard: cython.size_t  # This rank's guard in the target's control memory.
    stager: Stager | None
    express: deque[Batch]  # These come before all that is in the queue.
    express_tail: Batch | None  # The last of either, while it can take more.
    queue_tail: Batch | None
    replies: deque[PendingReply]
    congested: cython.bint
    index: Any  # By offset: a batch's serial (40 bits), and where a record is in it (24 bits).
    index_address: cython.size_t

    def __init__(
        self, actor: Actor, directory: Directory, target: int, itemsize: int, busy: Any
    ) -> None:
        context: Context = directory.context
        super().__init__(context, target, directory.count_of(target), itemsize, busy)
        self.actor = actor
        self.link = directory.link_to(target)
        self.guard = directory.control_of(target) + guard_offset(context.size, context.rank)
        self.express = deque()
        self.replies = deque()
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
        fenced: cython.bint = not self.epoch  # Or the operation would have been refused.
        stages: cython.bint = fenced and not action.fetches and self.worker is None
        if stages and self.stager is not None and self.stager.stage(action, offset, count, source):
            return True
        if action.verb < ACCUMULATE and self.worker is None and self.control:
            here: cython.size_t = result if action.fetches else source
            if self._copy_by_cma(action, offset * self.itemsize, nbytes, here):
                return True
        if action.fetches or nbytes > BATCHED_MAX_BYTES:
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

    def _copy_by_cma(
        self,
        action: Action,
        start: cython.Py_ssize_t,
        nbytes: cython.Py_ssize_t,
        here: cython.size_t,
    ) -> cython.bint:
        there: cython.size_t = load(self.control + ADDRESS)
        if not there or nbytes > RMA_CMA_MAX_BYTES:
            return False
        if self.stager is not None and not self.stager.may_bypass():
            return False
        swap(self.guard, 1)  # A full fence: pairs with the one in `Region.withdraw`.
        try:
            is_open: cython.bint = load(self.control + OPEN) != 0
            return is_open and self.link.copy_cma(here, there + start, nbytes, action.writes)
        finally:
            store(self.guard, 0)

    def submit(self, rma: RmaOp) -> cython.int:
        if rma.count * self.itemsize > BATCHED_MAX_BYTES:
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
        self.local_mark = max(self.local_mark, batch.serial)
        return 0

    def seal(self) -> cython.int:
        self.express_tail = self.queue_tail = None
        return 0

    def work(self) -> cython.bint:
        self._take_replies()
        while self._send_next():
            self._take_replies()
        self.congested = len(self.express) + self.queued > MAX_UNSENT
        return not self.replies and not self.queued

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
        if cython.cast(cython.Py_ssize_t, place >> 24) != batch.serial:
            return False
        record: cython.size_t = batch.address + (place & 0xFFFFFF)
        if load(record) != cython.cast(cython.size_t, offset):
            return False
        if load(record + 8) != label(action, count):
            return False
        action.kernel.apply(record + HEADER, source, record + HEADER, count // action.width)
        return True

    def _index_slot(self, offset: cython.Py_ssize_t) -> cython.size_t:
        if not self.index_address:
            self.index = np.zeros(INDEX_SLOTS, np.uint64)
            self.index_address = array_address(self.index)
        return self.index_address + 8 * ((offset + (offset >> 13) * 1021) & INDEX_SLOTS - 1)

    def _batch_for(
        self, action: Action, offset: cython.Py_ssize_t, count: cython.Py_ssize_t
    ) -> Batch:
        """Return the batch that a small operation is to join."""
        passes: cython.bint = self.may_pass(action, offset, count)
        batch: Batch | None = self.express_tail if passes else self.queue_tail
        if batch is not None and batch.used + batch.fetched >= BATCH_BYTES:
            # The caller may never wait, so the full batch leaves from inside this call.
            self.context.session.engine.test(batch)
            passes = self.may_pass(action, offset, count)
            batch = None
        if not passes:
            self.cover(action, offset, count)
        if batch is not None:
            return batch
        batch = Batch.__new__(Batch)
        self.track(batch)
        batch.serial = self.issued
        if passes:
            self.express_tail = batch
            self.express.append(batch)
            self.wake()
        else:
            self.queue_tail = batch
            self.enqueue(batch)
        return batch

    def _take_replies(self) -> cython.int:
        """Conclude the orders that have been answered, oldest first."""
        while self.replies:
            pending: PendingReply = self.replies[0]
            if not pending.finished or not pending.send.finished:
                break
            self.replies.popleft()
            if pending.error is not None:
                self.lose(pending.entry, pending.error)
            elif type(pending.entry) is Batch and not pending.entry.finished:
                assert pending.payload is not None
                cython.cast(Batch, pending.entry).deliver(pending.payload.address)
            elif pending.last:
                pending.entry.finish()
        return 0

    def _send_next(self) -> cython.bint:
        """Send one order if there is one, and room for it."""
        if len(self.replies) >= MAX_UNANSWERED + (len(self.express) > 0):
            return False
        entry: Operation | None = self.express.popleft() if self.express else None
        if entry is None:
            entry = self.head()
            if entry is None:
                return False
            if type(entry) is RmaOp:
                self._send_piece(cython.cast(RmaOp, entry))
                return True
            self.dequeue()
        batch: Batch = cython.cast(Batch, entry)
        if batch is self.express_tail:
            self.express_tail = None
        if batch is self.queue_tail:
            self.queue_tail = None
        if not batch.finished:
            order: Payload = of_memory(batch.buffer, batch.address, batch.used)
            self._send(batch, order, of_bytes(blank_bytes(batch.fetched)), True)
        return True

    def _send_piece(self, rma: RmaOp) -> cython.int:
        count: cython.Py_ssize_t = min(
            rma.count - rma.started, max(PIECE_BYTES // self.itemsize, 1)
        )
        at: cython.Py_ssize_t = rma.started * self.itemsize
        order: Payload = _segment(rma.operands, at, count * self.itemsize)
        order.meta = header(rma.action, rma.offset + rma.started, count)
        rma.started += count
        last: cython.bint = rma.started == rma.count
        if last:
            self.dequeue()
        reply: Payload = _segment(rma.result, at, count * self.itemsize)
        return self._send(rma, order, reply, last)

    def _send(
        self, entry: Operation, order: Payload, reply: Payload, last: cython.bint
    ) -> cython.int:
        pending: PendingReply = PendingReply.__new__(PendingReply)
        pending.entry = entry
        pending.last = last
        pending.payload = reply
        pending.expect(self.context, self.target, REPLY)
        pending.send = self.actor.send(self.context, self.target, ORDER, order)
        self.actor.post(pending)
        self.replies.append(pending)
        assert self.worker is not None
        if not pending.finished:
            pending.listen(self.worker)
        if not pending.send.finished:
            pending.send.listen(self.worker)
        return 0


@cython.cfunc
def _segment(whole: Payload | None, at: cython.Py_ssize_t, nbytes: cython.Py_ssize_t) -> Payload:
    return of_bytes(b"") if whole is None else whole.segment(at, nbytes)
