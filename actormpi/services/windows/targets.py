"""The path from one origin to one target, and the order of the operations on it.

Invariant: the queue is carried out from its head. A new operation goes ahead of the queue
only if the policy lets it pass every kind of access that the queue has on its elements.
The queue is summed up as one range of reads and one of writes, so that asking is O(1).
"""

from __future__ import annotations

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
STEP = 2 << 20  # Bytes that a direct lane moves at a time.


class RmaOp(Operation):
    """An operation that could not finish inside its call."""

    lane: TargetQueue
    call: str
    action: Action
    offset: cython.Py_ssize_t
    count: cython.Py_ssize_t
    started: cython.Py_ssize_t  # Elements.
    operands: Payload | None
    result: Payload | None
    unwrap: Callable[[Any], Any] | None  # Turns the result into a scalar.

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
        return f"{self.call} on rank {self.lane.target}"

    def needs(self) -> Iterable[int]:
        return self.lane.needs()


class TargetQueue(Operation):
    """As an operation, a lane is finished whenever it has nothing to do."""

    context: Context
    target: cython.long
    region: Region | None  # If the target's memory is mapped here.
    control: cython.size_t  # The address of its control memory, if that is.
    count: cython.Py_ssize_t  # Of the target's elements.
    itemsize: cython.Py_ssize_t
    epoch: cython.int  # See `member`.
    claimed: cython.bint  # The target's lock is held or asked for.
    release: Operation | None  # The latest unlock that had to wait.
    lost: list[Operation]  # Failed, and no flush has said so.
    queue: deque[Operation]
    queued: cython.Py_ssize_t
    gate: Operation | None  # The latest entry of the queue that nothing may pass.
    read_start: cython.Py_ssize_t
    read_stop: cython.Py_ssize_t
    write_start: cython.Py_ssize_t
    write_stop: cython.Py_ssize_t
    busy: dict[TargetQueue, None]  # The window's lanes that a flush must look at.
    shift: Routine | None  # Keeps the session from closing while there is work.
    scheduled: cython.bint

    def __init__(self, context: Context, target: int, count: int, itemsize: int, busy: Any) -> None:
        self.context = context
        self.target = target
        self.count = self.read_start = self.write_start = count
        self.itemsize = itemsize
        self.busy = busy
        self.lost = []
        self.queue = deque()
        self.finished = True

    # What a kind of lane implements.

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
        return self.enqueue(rma)

    def outstanding(self) -> list[Any]:
        """Return the entries that have yet to complete at the target."""
        return [entry for entry in self.queue if type(entry) is not _Gate]

    def work(self) -> cython.int:
        """Do some work, and see that `step` is called again. With none left, finish."""
        return 0

    # What they share.

    def error_for(self, call: str) -> MPIError | None:
        """Return the error for a call on this lane, if the target cannot be reached."""
        rma: RmaOp = RmaOp.__new__(RmaOp)
        rma.lane = self
        rma.call = call
        return self.context.error_for(self.context.world_rank(self.target), rma)

    def hold(self, gate: Operation) -> cython.int:
        """Keep all later operations back until `gate`, which is unfinished, has finished."""
        if self.gate is not None and self.gate.awaited is gate:  # type: ignore[attr-defined]
            return 0
        self.gate = _Gate(gate)
        gate.listen(self)
        return self.enqueue(self.gate)

    def may_pass(
        self, action: Action, offset: cython.Py_ssize_t, count: cython.Py_ssize_t
    ) -> cython.bint:
        if not self.queued:
            return True
        if action.behind & READ and self.read_start - count < offset < self.read_stop:
            return False
        if action.behind & WRITE and self.write_start - count < offset < self.write_stop:
            return False
        return self.gate is None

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
        self.queue.append(entry)
        self.queued += 1
        return self.wake()

    def dequeue(self) -> cython.int:
        self.queue.popleft()
        self.queued -= 1
        if not self.queued:
            self.read_start = self.write_start = self.count
            self.read_stop = self.write_stop = 0
        return 0

    def head(self) -> Operation | None:
        """Return the first unfinished entry of the queue, or None behind a shut gate."""
        while self.queued:
            entry: Any = self.queue[0]
            if type(entry) is _Gate:
                if not entry.awaited.finished:
                    return None
                if entry.awaited.error is not None:
                    self.collapse(entry.awaited.error)
                if entry is self.gate:
                    self.gate = None
            elif not entry.finished:
                return cython.cast(Operation, entry)
            self.dequeue()
        return None

    def wake(self) -> cython.int:
        if self.finished:
            self.finished = False
            self.busy[self] = None
            if self.shift is None or self.shift.finished:
                self.shift = KeepOpen.__new__(KeepOpen)
                self.shift.value = self
                self.shift.start(self.context.session, _until_idle(self))
        if self.scheduled:
            return 0
        self.scheduled = True
        return self.context.session.node.schedule(self)

    def notify(self, operation: Operation) -> cython.int:
        return 0 if self.finished else self.wake()

    def step(self) -> object:
        self.scheduled = False
        if not self.finished:
            self.work()
        if self.finished and not self.lost:
            self.busy.pop(self, None)
        return None

    def lose(self, entry: Operation, error: object) -> cython.int:
        if not entry.finished:
            entry.ledger = self.context.session.unseen
            self.lost.append(entry)
            entry.fail(error)
        return 0

    def collapse(self, error: object) -> cython.int:
        """Fail everything that is outstanding."""
        for entry in self.outstanding():
            self.lose(entry, error)
        return 0

    def describe(self) -> str:
        return f"window operations on rank {self.target}"

    def needs(self) -> Iterable[int]:
        if self.gate is not None:
            return self.gate.needs()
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
            and count * self.itemsize <= STEP
            and (not self.queued or self.may_pass(action, offset, count))
            and self.region.reach(action, offset, count) == count
            and self.region.apply(action, offset, count, source, result)
        )

    def submit(self, rma: RmaOp) -> cython.int:
        small: cython.bint = rma.count * self.itemsize <= STEP
        if small and self.may_pass(rma.action, rma.offset, rma.count):
            self._advance(rma)
        return 0 if rma.finished else TargetQueue.submit(self, rma)

    def work(self) -> cython.int:
        if (
            self.context.has_failures()
            and (error := self.error_for("window operations")) is not None
        ):
            self.collapse(error)
        entry: Operation | None = self.head()
        if entry is not None:
            self._advance(cython.cast(RmaOp, entry))
        if self.head() is not None:
            return self.wake()
        return 0 if self.queued else self.finish()

    def _advance(self, rma: RmaOp) -> cython.int:
        """Carry out up to a step of the errand, or less if a latch is busy."""
        assert self.region is not None
        itemsize: cython.Py_ssize_t = self.itemsize
        stop: cython.Py_ssize_t = min(rma.count, rma.started + STEP // itemsize + 1)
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
    error = context.death([holder], operation)
    error.args = (f"{error} It was in the middle of updating these elements.",)
    return error


class _Gate(Operation):
    def __init__(self, awaited: Operation) -> None:
        self.awaited = awaited

    def needs(self) -> Iterable[int]:
        return self.awaited.needs()


class KeepOpen(Routine):
    """Waits for the lane in `value`, whose work it stops if the session breaks off."""

    def fail(self, error: object) -> cython.int:
        self.value.collapse(error)
        return Routine.fail(self, error)


async def _until_idle(lane: TargetQueue) -> None:
    await lane
