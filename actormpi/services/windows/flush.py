"""Wait for what some lanes have outstanding at the call. Later operations never delay it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import cython
from cython.cimports.actormpi.base.native import fence

from actormpi.base.errors import name_ranks
from actormpi.base.operation import Operation
from actormpi.services.windows.records import Batch
from actormpi.services.windows.targets import RmaOp, TargetQueue


class TargetFlush(Operation):
    """It raises for all that has failed on its lanes, so that closing need not."""

    call: str
    lanes: list[TargetQueue]
    entries: list[Operation]
    missing: cython.Py_ssize_t
    then: Callable[[], object] | None  # Called at the end, however that comes.

    def notify(self, operation: Operation) -> cython.int:
        self.missing -= 1
        return 0 if self.missing else self._conclude()

    def _conclude(self) -> cython.int:
        error: BaseException | None = None
        for entry in self.entries:
            error = error or entry.error
        for lane in self.lanes:
            for entry in lane.lost:
                lane.context.session.unseen.pop(entry, None)
                error = error or entry.error
            lane.lost.clear()
            if lane.finished:
                lane.busy.pop(lane, None)
            if lane.context.has_failures():
                error = lane.error_for(self.call) or error
        fence()
        if self.then is not None:
            self.then()
        return self.finish() if error is None else self.fail(error)

    def abandon(self, plain: cython.bint) -> cython.bint:
        free: cython.bint = True
        for entry in self.entries:
            free &= entry.abandon(False)
        return free

    def held(self) -> cython.bint:
        return not self.abandon(False)

    def describe(self) -> str:
        return f"{self.call} on {name_ranks([lane.target for lane in self.lanes])}"

    def needs(self) -> Iterable[int]:
        return {rank for lane in self.lanes if not lane.finished for rank in lane.needs()}


def is_quiet(lanes: list[Any]) -> cython.bint:
    """Say whether a flush of these lanes would have nothing to wait for or to raise."""
    quiet: cython.bint = True
    lane: TargetQueue
    for lane in lanes:
        quiet &= lane.finished and not lane.lost and not lane.context.has_failures()
    return quiet


def flush_lanes(lanes: list[Any], call: str, local: cython.bint, then: Any) -> TargetFlush:
    """Start a flush. A `local` one waits only for what has a caller's arrays or results."""
    flush: TargetFlush = TargetFlush.__new__(TargetFlush)
    flush.call = call
    flush.lanes = lanes
    flush.then = then
    flush.entries = []
    entry: Operation
    for lane in flush.lanes:
        for entry in lane.outstanding():
            if local and type(entry) is not RmaOp and not cython.cast(Batch, entry).ops:
                continue
            flush.entries.append(entry)
            if not entry.finished:
                flush.missing += 1
                entry.listen(flush)
    if not flush.missing:
        flush._conclude()
    return flush
