"""A task or a thread that sleeps until an operation finishes.

A task leaves the driving to its loop. Of the blocked threads, the latest drives the engine and
sleeps on its descriptor; each of the others sleeps on a descriptor of its own.

Invariant: nobody sleeps with the engine's lock held.
"""

from __future__ import annotations

from asyncio import AbstractEventLoop, Future, Task, current_task, get_running_loop
from contextlib import suppress
from typing import Any

import cython
from cython.cimports.actormpi.base.events import wait_readable
from cython.cimports.actormpi.base.native import check_signals, current_thread, now, relinquish
from cython.cimports.actormpi.transport.progress import ASLEEP, MOVED, TICK_INTERVAL_NS

from actormpi.base.errors import MPIError
from actormpi.base.events import EventFd
from actormpi.base.operation import Operation
from actormpi.transport.progress import ProgressEngine

NEVER = 1 << 62  # As a deadline.
GIL_HOLD_MAX_NS = cython.declare(cython.long, 4_000_000)


class Waiter(Operation):
    """It finishes with `operation`. Failing it raises the error in the task or thread."""

    engine: ProgressEngine
    operation: Operation
    session: Any  # Says whose wait it is.
    call: str
    since: cython.long  # As `time.monotonic_ns` counts.
    thread: cython.size_t
    loop: AbstractEventLoop | None  # Of a task; or the one that a thread keeps from running.
    task: Task[Any] | None

    def enter(
        self, engine: ProgressEngine, operation: Operation, session: object, call: str
    ) -> cython.int:
        if not engine.running:
            raise MPIError(f"{call}() cannot finish, because this rank's last session has closed.")
        self.engine = engine
        self.operation = operation
        self.session = session
        self.call = call
        self.since = now()
        self.thread = current_thread()
        if operation.finished:  # A finalizer may have driven the engine since the caller looked.
            self.finish()
        else:
            operation.listen(self)
        engine.waiters[self] = None
        engine.keep_polling(self.since)
        engine.reactor.raise_flag()
        return engine.schedule_tick(TICK_INTERVAL_NS) if engine.timer is None else 0

    def leave(self) -> cython.int:
        self.engine.waiters.pop(self, None)
        return self.operation.unlisten(self)

    def notify(self, operation: Operation) -> cython.int:
        return self.finish()


class TaskWaiter(Waiter):
    """After `enter`, the running task yields `future`."""

    future: Future[None]

    def enter(
        self, engine: ProgressEngine, operation: Operation, session: object, call: str
    ) -> cython.int:
        self.loop = loop = get_running_loop()
        self.task = current_task(loop)
        self.future = loop.create_future()
        self.future._asyncio_future_blocking = True
        Waiter.enter(self, engine, operation, session, call)
        engine.attach(loop)
        return 0

    def finish(self) -> cython.int:
        if self.finished or self.loop is None:
            return 0
        if self.thread == current_thread():
            self._resume()
        else:
            with suppress(RuntimeError):  # Its loop has closed.
                self.loop.call_soon_threadsafe(self._resume)
        self.engine.runnable += 1
        return Waiter.finish(self)

    def _resume(self) -> None:
        if not self.future.done():
            self.future.set_result(None)

    def leave(self) -> cython.int:
        self.engine.runnable -= self.finished
        return Waiter.leave(self)


class ThreadWaiter(Waiter):
    event: EventFd | None  # Made when the thread first sleeps.

    def block(self, deadline: cython.long) -> cython.int:
        """Return once finished or past the deadline, and `leave`. A signal's handler may raise."""
        engine: ProgressEngine = self.engine
        held_since: cython.long = self.since
        engine.blocked.append(self)
        try:
            while not self.finished:
                drives: cython.bint = engine.blocked[-1] is self and engine.running
                state: cython.int = engine.turn(False) if drives else ASLEEP
                if state == MOVED:
                    engine.spin(self)
                time: cython.long = now()
                if self.finished or time >= deadline:
                    break
                if state == ASLEEP:
                    self._sleep(drives, deadline - time)
                elif state != MOVED or engine.lock.waiting or time > held_since + GIL_HOLD_MAX_NS:
                    step_aside(engine, -1, -1, 0)
                    held_since = now()
        finally:
            self.leave()
        return 0

    def leave(self) -> cython.int:
        blocked: list[Any] = self.engine.blocked
        drove: cython.bint = blocked[-1] is self
        blocked.remove(self)
        if drove and blocked:
            successor: ThreadWaiter = blocked[-1]
            if successor.event is not None:
                successor.event.set()
        self.event = None
        return Waiter.leave(self)

    def finish(self) -> cython.int:
        if self.event is not None and self.thread != current_thread():
            self.event.set()
        return Waiter.finish(self)

    def _sleep(self, drives: bool, timeout_ns: int) -> None:
        if self.event is None:
            self.event = EventFd()
        with suppress(RuntimeError):
            self.loop = get_running_loop()
        # A signal that comes just before the sleep does not end it, so the sleep is bounded.
        timeout_ns = min(timeout_ns, TICK_INTERVAL_NS)
        step_aside(self.engine, self.event.fd, self.engine.reactor.fd if drives else -1, timeout_ns)
        self.event.clear()


def step_aside(
    engine: ProgressEngine, first: cython.int, second: cython.int, timeout_ns: cython.long
) -> cython.int:
    """Let other threads, processes and signal handlers run. With a timeout, sleep on two fds."""
    engine.lock.release()
    try:
        with cython.nogil:
            if timeout_ns:
                wait_readable(first, second, timeout_ns)
            else:
                relinquish()
        check_signals()
    finally:
        engine.lock.acquire()
    return 0
