"""Wait for a set of operations that is fixed at the call; later ones never delay it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import cython

from actormpi.base.errors import name_ranks
from actormpi.base.operation import Operation
from actormpi.services.windows.lanes import Lane, Transfer
from actormpi.services.windows.records import Batch

if not cython.compiled:
    from actormpi.base.native import fence


class Completion(Operation):
    """Finishes when its operations have. Cancelling the wait leaves them as they are."""

    call: str
    operations: list[Operation]
    missing: cython.Py_ssize_t
    hasty: cython.bint  # The first error ends it.

    def cover(self, call: str, operations: list[Any]) -> Operation:
        self.call = call
        self.operations = operations
        for operation in self.operations:
            if not operation.finished:
                self.missing += 1
                operation.listen(self)
        error = self.first_error()
        if not self.missing or (self.hasty and error is not None):
            self.conclude(error)
        return self

    def notify(self, operation: Operation) -> cython.int:
        self.missing -= 1
        if not self.finished and (not self.missing or (self.hasty and operation.error is not None)):
            self.conclude(self.first_error())
        return 0

    def conclude(self, error: object) -> cython.int:
        return self.finish() if error is None else self.fail(error)

    def first_error(self) -> BaseException | None:
        for operation in self.operations:
            if operation.error is not None:
                return operation.error
        return None

    def describe(self) -> str:
        pending = [op.describe() for op in self.operations if not op.finished]
        return pending[0] if pending else self.call

    def needs(self) -> Iterable[int]:
        return {rank for op in self.operations if not op.finished for rank in op.needs()}


class Flush(Completion):
    """The end of what some lanes had outstanding. It raises the errors of all that failed."""

    lanes: list[Lane]
    then: Callable[[], object] | None  # Called at the end, however that comes.

    def conclude(self, error: object) -> cython.int:
        for lane in self.lanes:
            for entry in lane.lost:
                lane.channel.scope.unseen.pop(entry, None)
                error = error or entry.error
            lane.lost.clear()
            if lane.finished:
                lane.busy.pop(lane, None)
            if lane.channel.troubled():
                error = lane.doom(self.call) or error
        fence()
        if self.then is not None:
            self.then()
        return Completion.conclude(self, error)

    def abandon(self, plain: cython.bint) -> cython.bint:
        free: cython.bint = True
        for operation in self.operations:
            free &= operation.abandon(False)
        return free

    def held(self) -> cython.bint:
        return not self.abandon(False)

    def describe(self) -> str:
        return f"{self.call} of {name_ranks([lane.target for lane in self.lanes])}"

    def needs(self) -> Iterable[int]:
        return {rank for lane in self.lanes if not lane.finished for rank in lane.needs()}


def is_quiet(lanes: list[Any]) -> cython.bint:
    """Say whether a flush of these lanes has nothing to wait for or to raise. If so, it is done."""
    lane: Lane
    for lane in lanes:
        if not lane.finished or lane.lost or lane.channel.troubled():
            return False
    fence()
    return True


def flush_lanes(lanes: list[Any], call: str, local: cython.bint, then: Any) -> Flush:
    """Start a flush. A `local` one waits only for what has a caller's arrays or results."""
    flush: Flush = Flush.__new__(Flush)
    flush.lanes = lanes
    flush.then = then
    entries = [entry for lane in flush.lanes for entry in lane.outstanding()]
    if local:
        entries = [e for e in entries if type(e) is Transfer or cython.cast(Batch, e).riders]
    flush.cover(call, entries)
    return flush
