"""Wait for what is outstanding on some targets at the call. Later operations never delay it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import cython
from cython.cimports.actormpi.base.native import fence

from actormpi.base.errors import name_ranks
from actormpi.base.operation import Operation
from actormpi.services.windows.targets import TargetQueue


class TargetFlush(Operation):
    """It raises for all that has failed on its targets, so that closing need not."""

    call: str
    queues: list[TargetQueue]
    marks: list[int]  # For each queue: the entries below this number are waited for.
    failed: list[Operation]
    missing: cython.Py_ssize_t  # How many queues have yet to reach their marks.
    then: Callable[[], object] | None  # Called at the end, however that comes.

    def notify(self, operation: Operation) -> cython.int:
        self.missing -= 1
        return 0 if self.missing else self._conclude()

    def _conclude(self) -> cython.int:
        error: BaseException | None = None
        for queue in self.queues:
            for entry in queue.lost:
                entry.mark_seen()
                self.failed.append(entry)
                error = error or entry.error
            queue.lost.clear()
            if queue.worker is None:
                queue.busy.pop(queue, None)
            if queue.context.has_failures():
                error = queue.error_for(self.call) or error
        fence()
        if self.then is not None:
            self.then()
        return self.finish() if error is None else self.fail(error)

    def abandon(self, plain: cython.bint) -> cython.bint:
        free: cython.bint = True
        queue: TargetQueue
        for queue, mark in zip(self.queues, self.marks, strict=True):
            free &= queue.release_arrays(mark)
            for entry in queue.lost:
                free &= entry.abandon(False)
        for entry in self.failed:
            free &= entry.abandon(False)
        return free

    def held(self) -> cython.bint:
        return not self.abandon(False)

    def describe(self) -> str:
        return f"{self.call} on {name_ranks([queue.target for queue in self.queues])}"

    def needs(self) -> Iterable[int]:
        busy: list[TargetQueue] = [queue for queue in self.queues if queue.worker is not None]
        return [queue.context.world_rank(queue.target) for queue in busy]


def is_quiet(queues: list[Any]) -> cython.bint:
    """Say whether a flush of these queues would have nothing to wait for or to raise."""
    quiet: cython.bint = True
    queue: TargetQueue
    for queue in queues:
        quiet &= queue.worker is None and not queue.lost and not queue.context.has_failures()
    return quiet


def start_flush(queues: list[Any], call: str, local: cython.bint, then: Any) -> TargetFlush:
    """Start a flush. A `local` one waits only as far as entries use the caller's arrays."""
    flush: TargetFlush = TargetFlush.__new__(TargetFlush)
    flush.call = call
    flush.queues = queues
    flush.then = then
    flush.marks = []
    flush.failed = []
    for queue in flush.queues:
        mark: cython.Py_ssize_t = queue.local_mark if local else queue.issued
        flush.marks.append(mark)
        if mark > queue.completed:
            flush.missing += 1
            queue.flushes.setdefault(mark, []).append(flush)
    if not flush.missing:
        flush._conclude()
    return flush
