"""The path from one origin to one target, and the order of the operations on it.

Invariant: the queue is carried out from its head. A new operation goes ahead of the queue
only if the policy lets it pass every kind of access that the queue has on its elements.
The queue is summed up as one range of reads and one of writes, so that asking is O(1).

Entries are also numbered as they are issued. A flush waits until all below some number, its
mark, have completed, so it costs the same however many are outstanding.
"""

from __future__ import annotations

from asyncio import CancelledError
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import cython
from cython.cimports.actormpi.base.native import blank_bytes, bytes_address

from actormpi.actor.context import Context
from actormpi.actor.routine import Routine
from actormpi.base.errors import MPIError
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload
from actormpi.services.windows import ordering
from actormpi.services.windows.actions import Action
from actormpi.services.windows.region import Region

READ = cython.declare(cython.int, ordering.READ)
WRITE = cython.declare(cython.int, ordering.WRITE)
STEP_BYTES = cython.declare(cython.Py_ssize_t, 2 << 20)  # Moved without letting the loop run.


class RmaOp(Operation):
    """An operation that could not finish inside its call."""

    queue: TargetQueue
    call: str
    action: Action
    offset: cython.Py_ssize_t
    count: cython.Py_ssize_t
    started: cython.Py_ssize_t  # Elements.
    operands: Payload | None
    result: Payload | None
    unwrap: Callable[[Any], Any] | None  # Turns the result into a scalar, or a tensor.

    def outcome(self) -> Any:
        if self.result is None:
            return None
        return self.result.owner if self.unwrap is None else self.unwrap(self.result.owner)

    def abandon(self, plain: cython.bint) -> cython.bint:
        if self.finished and self.error is None:
            return True
        free: cython.bint = self.operands is None or self.operands.release()
        return (self.result is None or self.result.release()) and free

    def held(self) -> cython.bint:
        return not self.abandon(False)

    def describe(self) -> str:
        return f"{self.call} on rank {self.queue.target}"

    def needs(self) -> Iterable[int]:
        return self.queue.needs()


class Worker(Routine):
    """Works on a queue until that is idle. Closing the session waits for it."""

    queue: TargetQueue
    scheduled: cython.bint

    def wake(self) -> cython.int:
        if self.scheduled or self.finished:
            return 0
        self.scheduled = True
        return self.session.engine.schedule(self)

    def notify(self, operation: Operation) -> cython.int:
        return self.wake()

    def step(self) -> object:
        if not self.scheduled:  # Called by `start`: more operations may yet join the batch.
            return self.wake()
        self.scheduled = False
        if not self.finished:
            idle: cython.bint = self.queue.work()
            if idle:
                self.queue.worker = None
                self.finish()
            self.queue.retire()
        return None

    def fail(self, error: object) -> cython.int:
        if not self.finished:
            self.queue.worker = None
            self.queue.cancelled += self.queue.pending
            self.queue.collapse(error)
        return Routine.fail(self, error)

    def describe(self) -> str:
        return f"window operations on rank {self.queue.target}"

    def needs(self) -> Iterable[int]:
        return self.queue.needs()


class TargetQueue:
    """An origin's operations on one target. An entry is an `RmaOp`, or a batch of small ones."""

    context: Context
    target: cython.long
    region: Region | None  # If the target's memory is mapped here.
    control: cython.size_t  # The address of its control memory, if that is.
    count: cython.Py_ssize_t  # Of the target's elements.
    itemsize: cython.Py_ssize_t
    epoch: cython.int  # See `state`.
    claimed: cython.bint  # The target's lock is held or asked for.
    release: Operation | None  # The latest unlock that had to wait.
    lost: list[Operation]  # Failed, and no flush has said so.
    waiting: deque[Operation]  # The entries that have yet to start, and barriers between them.
    queued: cython.Py_ssize_t  # How many those are.
    barrier: Operation | None  # The collective that the last of those barriers waits for.
    read_start: cython.Py_ssize_t
    read_stop: cython.Py_ssize_t
    write_start: cython.Py_ssize_t
    write_stop: cython.Py_ssize_t
    pending: deque[Operation]  # The entries with numbers from `completed` up to `issued`.
    issued: cython.Py_ssize_t
    completed: cython.Py_ssize_t
    local_mark: cython.Py_ssize_t  # No entry from here on uses a caller's array,
    released: cython.Py_ssize_t  # nor does any before here.
    flushes: dict[int, list[Operation]]  # By mark.
    cancelled: list[Operation]  # Entries that were stopped while they were under way.
    busy: dict[TargetQueue, None]  # The window's queues that a flush must look at.
    worker: Worker | None  # None while there is nothing to do.

    def __init__(self, context: Context, target: int, count: int, itemsize: int, busy: Any) -> None:
        self.context = context
        self.target = target
        self.count = self.read_start = self.write_start = count
        self.itemsize = itemsize
        self.busy = busy
        self.lost = []
        self.cancelled = []
        self.waiting = deque()
        self.pending = deque()
        self.flushes = {}

    # What a kind of queue implements.

    def attempt(
        self,
        action: Action,
        offset: cython.Py_ssize_t,
        count: cython.Py_ssize_t,
        source: cython.size_t,
        result: cython.size_t,
    ) -> cython.bint:
        """Complete an operation locally if that can be done now; else leave it for `submit`."""
        return False

    def submit(self, rma: RmaOp) -> cython.int:
        self.cover(rma.action, rma.offset, rma.count)
        self.track(rma)
        self.local_mark = self.issued
        return self.enqueue(rma)

    def work(self) -> cython.bint:
        """Do some work. Return True if none is left; else see that the worker is woken again."""
        return True

    def seal(self) -> cython.int:
        """Let no later operation join an earlier entry."""
        return 0

    # What they share.

    def error_for(self, call: str) -> MPIError | None:
        """Return the error for a call on this target, if the target cannot be reached."""
        rma: RmaOp = RmaOp.__new__(RmaOp)
        rma.queue = self
        rma.call = call
        return self.context.error_for(self.context.world_rank(self.target), rma)

    def hold_back(self, collective: Operation) -> cython.int:
        """Keep all later operations back until `collective`, which is unfinished, has finished."""
        if self.barrier is collective:
            return 0
        self.barrier = collective
        self.seal()
        self.enqueue(_Barrier(collective))
        assert self.worker is not None
        return collective.listen(self.worker)

    def may_pass(
        self, action: Action, offset: cython.Py_ssize_t, count: cython.Py_ssize_t
    ) -> cython.bint:
        if not self.queued:
            return True
        if action.behind & READ and self.read_start - count < offset < self.read_stop:
            return False
        if action.behind & WRITE and self.write_start - count < offset < self.write_stop:
            return False
        return self.barrier is None

    def cover(
        self, action: Action, offset: cython.Py_ssize_t, count: cython.Py_ssize_t
    ) -> cython.int:
        """Note that the queue is about to hold this access."""
        if action.fetches:
            self.read_start = min(self.read_start, offset)
            self.read_stop = max(self.read_stop, offset + count)
        if action.writes:
            self.write_start = min(self.write_start, offset)
            self.write_stop = max(self.write_stop, offset + count)
        return 0

    def enqueue(self, entry: Operation) -> cython.int:
        self.waiting.append(entry)
        self.queued += 1
        return self.wake()

    def dequeue(self) -> cython.int:
        self.waiting.popleft()
        self.queued -= 1
        if not self.queued:
            self.read_start = self.write_start = self.count
            self.read_stop = self.write_stop = 0
        return 0

    def head(self) -> Operation | None:
        """Return the first unfinished entry of the queue, unless a barrier holds it back."""
        while self.queued:
            entry: Any = self.waiting[0]
            if type(entry) is _Barrier:
                if not entry.collective.finished:
                    return None
                if entry.collective.error is not None:
                    self.collapse(entry.collective.error)
                if entry.collective is self.barrier:
                    self.barrier = None
            elif not entry.finished:
                return cython.cast(Operation, entry)
            self.dequeue()
        return None

    def track(self, entry: Operation) -> cython.int:
        """Give a new entry its number."""
        self.pending.append(entry)
        self.issued += 1
        return 0

    def retire(self) -> cython.int:
        """Count the oldest entries as completed if they are, and tell the flushes."""
        flush: Operation
        while self.completed < self.issued:
            entry: Operation = self.pending[0]
            if not entry.finished:
                break
            self.pending.popleft()
            self.completed += 1
            if self.flushes:
                for flush in self.flushes.pop(self.completed, ()):
                    flush.notify(entry)
        if self.worker is None and not self.lost:
            self.busy.pop(self, None)
        return 0

    def release_arrays(self, mark: cython.Py_ssize_t) -> cython.bint:
        """Have the entries below `mark` go on without the caller's arrays, as `abandon` does."""
        self.seal()
        self.released = max(self.released, self.completed)
        while self.released < mark:
            entry: Operation = self.pending[self.released - self.completed]
            if not entry.abandon(False):
                return False
            self.released += 1
        return True

    def wake(self) -> cython.int:
        if self.worker is not None:
            return self.worker.wake()
        self.busy[self] = None
        self.worker = Worker.__new__(Worker)
        self.worker.queue = self
        self.worker.start(self.context.session, None)
        return 0

    def lose(self, entry: Operation, error: object) -> cython.int:
        if not entry.finished:
            entry.unretrieved = self.context.session.unretrieved
            self.lost.append(entry)
            entry.fail(error)
        return 0

    def collapse(self, error: object) -> cython.int:
        """Fail everything that is outstanding."""
        self.seal()
        for entry in self.pending:
            self.lose(entry, error)
        return self.retire()

    def stop(self) -> cython.bint:
        """Cancel all work, and say whether the caller's arrays are free, as `abandon` does."""
        if self.worker is not None:
            self.worker.fail(CancelledError())
        self.region = None
        self.cancelled = [entry for entry in self.cancelled if not entry.abandon(False)]
        return not self.cancelled

    def needs(self) -> Iterable[int]:
        if self.barrier is not None:
            return self.barrier.needs()
        return (self.context.world_rank(self.target),)


class DirectTarget(TargetQueue):
    """Does the work itself, in the target's memory. The target need not be running."""

    def __init__(self, context: Context, target: int, region: Region, busy: Any) -> None:
        super().__init__(context, target, region.count, region.itemsize, busy)
        self.region = region

    def attempt(
        self,
        action: Action,
        offset: cython.Py_ssize_t,
        count: cython.Py_ssize_t,
        source: cython.size_t,
        result: cython.size_t,
    ) -> cython.bint:
        return (
            self.region is not None
            and count * self.itemsize <= STEP_BYTES
            and (not self.queued or self.may_pass(action, offset, count))
            and self.region.reach(action, offset, count) == count
            and self.region.apply(action, offset, count, source, result)
        )

    def submit(self, rma: RmaOp) -> cython.int:
        small: cython.bint = rma.count * self.itemsize <= STEP_BYTES
        if small and self.may_pass(rma.action, rma.offset, rma.count):
            self._advance(rma)
        return 0 if rma.finished else TargetQueue.submit(self, rma)

    def work(self) -> cython.bint:
        if (
            self.context.has_failures()
            and (error := self.error_for("window operations")) is not None
        ):
            self.collapse(error)
        entry: Operation | None = self.head()
        if entry is not None:
            self._advance(cython.cast(RmaOp, entry))
        if self.head() is not None:
            self.wake()
        return not self.queued

    def _advance(self, rma: RmaOp) -> cython.int:
        """Carry out up to a step of the operation, or less if a latch is busy."""
        assert self.region is not None
        itemsize: cython.Py_ssize_t = self.itemsize
        stop: cython.Py_ssize_t = min(rma.count, rma.started + max(STEP_BYTES // itemsize, 1))
        while rma.started < stop:
            offset: cython.Py_ssize_t = rma.offset + rma.started
            at: cython.Py_ssize_t = rma.started * itemsize
            count: cython.Py_ssize_t = self.region.reach(rma.action, offset, stop - rma.started)
            source: cython.size_t = 0
            result: cython.size_t = 0
            stage: bytes | None = None
            if rma.operands is not None:
                count = min(count, rma.operands.run(at) // itemsize)
                source = rma.operands.locate(at)
            if rma.result is not None and rma.result.indirect:
                stage = blank_bytes(count * itemsize)
                result = bytes_address(stage)
            elif rma.result is not None:
                result = rma.result.locate(at)
            if not self.region.apply(rma.action, offset, count, source, result):
                error = latch_failure(self.context, self.region, offset, rma)
                return 0 if error is None else self.lose(rma, error)
            if stage is not None and rma.result is not None:
                rma.result.write(at, result, count * itemsize)
            rma.started += count
        return rma.finish() if rma.started == rma.count else 0


def latch_failure(
    context: Context, region: Region, offset: cython.Py_ssize_t, operation: Operation
) -> MPIError | None:
    """Return the error for an operation that finds a latch busy, if its holder is dead."""
    holder: cython.long = region.holder(offset)
    # Read it again: a rank may have let go, and then died.
    if holder not in context.failed() or region.holder(offset) != holder:
        return None
    return death_of(context, holder, operation, "It was in the middle of updating these elements.")


def death_of(context: Context, rank: cython.long, operation: Operation, remark: str) -> MPIError:
    """Return the error for an operation that a dead rank blocks, with a remark on how."""
    error = context.death([rank], operation)
    error.cause += f" {remark}"
    return error._at(context.rank, error.call)


class _Barrier(Operation):
    """A place in a queue. What follows it waits for a collective of the window."""

    def __init__(self, collective: Operation) -> None:
        self.collective = collective
