# cython: boundscheck=False, wraparound=False
"""Drive all links of a process from its event loop.

A wait tries four things in turn: the operation may be finished already; it spins for a
few microseconds; the links are polled between turns of the loop; the process sleeps.

Invariant: whenever the loop runs, either a turn is scheduled or every link is armed.
"""

from __future__ import annotations

import os
from asyncio import AbstractEventLoop, Future, Task, TimerHandle, current_task
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import cython
from cython.cimports.actormpi.base.native import (
    current_core,
    current_thread,
    now,
    prefetch,
    relinquish,
)

from actormpi.base.errors import MPIError
from actormpi.base.frame import Frame
from actormpi.base.operation import Operation
from actormpi.transport.cores import leave_core
from actormpi.transport.link import Hub, Link

# Nanoseconds.
SLICE = cython.declare(cython.long, 400_000)  # The longest that the loop is kept from running.
POLLING = cython.declare(cython.long, 250_000)  # From the last frame until sleep.
SETTLING = cython.declare(cython.long, 5_000_000)  # Between moves to another core.
WATCH = cython.declare(cython.long, 250_000_000)  # Between ticks, while anything waits.
LEAST_POLLS = cython.declare(cython.long, 32)
# Idle polls in a spin. The count doubles when a spin pays, and halves when it does not.
LEAST_PATIENCE = cython.declare(cython.long, 256)
MOST_PATIENCE = cython.declare(cython.long, 4096)


_all: WeakSet[Progress] = WeakSet()


def _disown_all() -> None:
    for progress in _all:
        progress.disown()


os.register_at_fork(after_in_child=_disown_all)


class Progress(Hub):
    links: list[Link]
    parked: dict[Parked, None]  # The waits that sleep.
    frames: cython.size_t  # How many have arrived,
    answered: cython.size_t  # and how many had when a send was last prepared.
    throttled: cython.bint  # More processes than the CPU quota feeds: no polling at all.
    batching: cython.bint  # Some link may set `unflushed`.
    thread: cython.size_t
    disowned: cython.bint
    next_ready: Operation | None  # The first routine that can take a step,
    ready: list[Operation]  # and the others.
    runnable: cython.long  # Waits that will resume on the next turn.
    patience: cython.long
    countdown: cython.long
    last_look: cython.long
    slice_end: cython.long
    poll_until: cython.long
    moved_at: cython.long
    polls: cython.long
    tested: cython.long
    turn_callback: Callable[[], None] | None
    alarm: TimerHandle | None
    alarm_at: cython.long

    def __init__(self) -> None:
        self.links = []
        self.parked = {}
        self.ready = []
        self.patience = MOST_PATIENCE
        _all.add(self)

    def attach(self, loop: AbstractEventLoop) -> None:
        self.loop = loop
        self.thread = current_thread()
        self.turn_callback = self.turn
        self.scheduled = False
        self.runnable = 0
        for link in self.links:
            link.attach(loop)
        self.schedule_poll()

    def detach(self) -> None:
        if self.alarm is not None:
            self.alarm.cancel()
        if self.loop is not None:
            self.flush()
            for link in self.links:
                link.detach(self.loop)
        self.loop = self.alarm = self.turn_callback = None

    def close(self) -> None:
        if not self.disowned:
            for link in self.links:
                link.close()

    def disown(self) -> None:
        """In a forked child, let go of the parent's links and refuse all calls."""
        self.thread = 0
        self.disowned = True
        self.loop = None
        for link in self.links:
            link.disown()

    def check_thread(self) -> cython.int:
        if self.thread == current_thread():
            return 0
        where = "a forked child" if self.disowned else "another thread"
        raise MPIError(
            f"actormpi was called from {where}. A rank belongs to the process and thread of its "
            "event loop. From a thread, put the call in an `async def`, and give that to "
            "asyncio.run_coroutine_threadsafe."
        )

    def prepare_send(self) -> None:
        """Take a polled cache line from its reader now, while the frame for it is being made."""
        if self.frames != self.answered and self.next_line:  # In a stream, nobody polls for it.
            self.answered = self.frames
            prefetch(self.next_line)

    def receive(self, link: Link, frame: Frame) -> cython.int:
        if not link.first <= frame.source < link.stop:
            return self.reject(link, f"it claims to come from rank {frame.source}")
        self.frames += 1
        frame.serial = self.frames
        self.delivering = True
        try:
            self.deliver(frame)
        finally:
            self.delivering = False
        return 0

    def deliver(self, frame: Frame) -> cython.int:
        return 0

    def lose(self, link: Link, reason: str) -> cython.int:
        if self.loop is not None:
            link.detach(self.loop)
        link.close()
        self.links = [other for other in self.links if other is not link]
        return 0

    def schedule_poll(self) -> cython.int:
        if not self.scheduled and self.loop is not None and self.turn_callback is not None:
            self.scheduled = True
            self.loop.call_soon(self.turn_callback)
        return 0

    def schedule(self, routine: Operation) -> cython.int:
        """Call `routine.step()` soon, outside any delivery."""
        if self.next_ready is None:
            self.next_ready = routine
        else:
            self.ready.append(routine)
        return 0 if self.scheduled else self.schedule_poll()

    def advance(self) -> cython.bint:
        """Move each link by a frame and each ready routine by a step. Say whether any moved."""
        if self.delivering:
            return False
        moved: cython.bint = False
        for link in self.links:
            if link.remote and link.poll():
                moved = True
            if link.pending:
                moved |= link.pump()
        routine: Operation | None = self.next_ready
        if routine is None:
            return moved
        self.next_ready = None
        if not self.ready:
            routine.step()
            return True
        ready: list[Operation] = [routine, *self.ready]
        self.ready = []
        for routine in ready:
            routine.step()
        return True

    def flush(self) -> cython.int:
        for link in self.links:
            if link.unflushed:
                link.flush()
        return 0

    def spin(self, operation: Operation) -> cython.int:
        """Advance until `operation` finishes, the links fall idle, or the slice is spent."""
        idle: cython.long = 0
        while not operation.finished:
            if self.advance():
                idle = 0
                if not operation.finished and self.overdue():
                    return 0
                continue
            if self.batching:
                self.flush()
            # Spinning cannot help if only a task of this loop can end the wait.
            if self.runnable > 0 or self.throttled or len(self.links) < 2:
                return 0
            idle += 16 if self.oversubscribed else 1
            if idle >= self.patience:
                self.patience = max(self.patience >> 1, LEAST_PATIENCE)
                return 0 if self.oversubscribed else self._keep_apart()
            if (self.oversubscribed or idle & 63 == 0) and now() > self.slice_end:
                return 0
            if self.oversubscribed:
                relinquish()
        self.patience = min(self.patience << 1, MOST_PATIENCE)
        return 0

    def _keep_apart(self) -> cython.int:
        """Move off a core that a peer shares while another may be free.

        A wake-up can put two ranks on one core, and the kernel is slow to part them, since
        they take turns. Each message then costs a whole spin.
        """
        time: cython.long = now()
        core: cython.int = current_core()
        for link in self.links:
            # Of the two, the process with the higher ranks goes.
            if (
                link.shares_core(core, time)
                and link.first < self.links[0].first
                and time > self.moved_at + SETTLING
            ):
                self.moved_at = time
                leave_core(core)
        return 0

    def test(self, operation: Operation) -> cython.int:
        """Advance without waiting, for a caller who may never let the loop run."""
        self.check_thread()
        if self.loop is None or self.delivering:
            return 0
        start: cython.long = now()
        while not operation.finished and self.advance() and now() < start + SLICE:
            pass
        self.flush()
        if start > self.tested + SLICE:
            self.tested = start
            self.schedule_tick(WATCH)
            for link in self.links:
                link.check()
            if self.alarm is not None and start > self.alarm_at:
                self.ring_alarm()
        return 0

    def is_waiting(self) -> bool:
        """Say whether a task sleeps on an operation, or keeps testing one."""
        return bool(self.parked) or now() < self.tested + WATCH

    def overdue(self) -> cython.bint:
        """Say whether the loop should run. The clock is read less often while calls are quick."""
        if self.countdown > 0:
            self.countdown -= 1
            return False
        time: cython.long = now()
        self.countdown = 7 if time - self.last_look < 8_000 and time <= self.slice_end else 0
        self.last_look = time
        return time > self.slice_end

    def turn(self) -> None:
        """Poll once between turns of the loop; then poll again, or go to sleep."""
        self.scheduled = False
        if self.loop is None:
            return
        start: cython.long = now()
        frames: cython.size_t = self.frames
        moved: cython.bint = False
        try:
            while self.advance():
                moved = True
                # Tasks that are about to run take their messages faster than the mailbox would.
                if now() > start + SLICE // 2 or (self.runnable > 0 and self.frames > frames + 64):
                    break
            self.flush()
        finally:
            # Also when a handler raises: the invariant must hold.
            if moved or self.frames != frames:
                self.schedule_poll()
        if not moved and self.parked and not self.runnable:
            self.stall()
        time: cython.long = now()
        self.slice_end = time + SLICE
        if moved:
            self.keep_polling(time)
        elif self.runnable > 0 and len(self.links) > 1:
            self.schedule_poll()
        elif (
            (time < self.poll_until or self.polls > 0)
            and not self.throttled
            and len(self.links) > 1
        ):
            self.polls -= 1
            relinquish()
            self.schedule_poll()
        else:
            for link in self.links:
                link.arm()
            if self.advance():
                self.schedule_poll()
            if self.parked:
                self.schedule_tick(WATCH)

    def keep_polling(self, time: cython.long) -> None:
        # In a crowd the time may pass in one poll, so there is a least number of them too.
        self.poll_until = time + POLLING
        self.polls = LEAST_POLLS

    def schedule_tick(self, delay: cython.long) -> cython.int:
        """Call `tick` within `delay` nanoseconds."""
        at: cython.long = now() + delay
        if self.loop is None or (self.alarm is not None and self.alarm_at <= at):
            return 0
        if self.alarm is not None:
            self.alarm.cancel()
        self.alarm_at = at
        self.alarm = self.loop.call_later(delay / 1e9, self.ring_alarm)
        return 0

    def ring_alarm(self) -> None:
        if self.alarm is not None:
            self.alarm.cancel()
        self.alarm = None
        if self.parked:
            self.schedule_tick(WATCH)
        self.schedule_poll()
        self.tick()

    def stall(self) -> cython.int:
        """Hear that tasks are waiting and nothing moves."""
        return 0

    def tick(self) -> cython.int:
        return 0


class Parked(Operation):
    """A task that sleeps until `operation` finishes."""

    progress: Progress
    operation: Operation
    future: Future[None]
    task: Task[Any] | None
    session: Any  # Says whose wait it is.
    call: str
    since: cython.long  # As `time.monotonic_ns` counts.
    woken: cython.bint

    def notify(self, operation: Operation) -> cython.int:
        if not self.future.done():
            self.woken = True
            self.progress.runnable += 1
            self.future.set_result(None)
        return 0

    def leave(self) -> cython.int:
        self.progress.runnable -= self.woken
        self.progress.parked.pop(self, None)
        return self.operation.unlisten(self)


def park(progress: Progress, operation: Operation, session: object, call: str) -> Parked:
    """Prepare the running task to yield `future`, which the operation's end completes."""
    if progress.loop is None:
        raise MPIError(f"{call}() cannot finish, because this rank's last session has closed.")
    parked: Parked = Parked.__new__(Parked)
    parked.progress = progress
    parked.operation = operation
    parked.future = progress.loop.create_future()
    parked.future._asyncio_future_blocking = True
    parked.task = current_task(progress.loop)
    parked.session = session
    parked.call = call
    parked.since = now()
    operation.listen(parked)
    progress.parked[parked] = None
    progress.keep_polling(parked.since)
    if progress.alarm is None:
        progress.schedule_tick(WATCH)
    progress.schedule_poll()
    return parked
