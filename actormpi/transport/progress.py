# cython: boundscheck=False, wraparound=False
"""The progress engine: poll a process's links, and run the operations that they make ready.

Whoever waits drives it: an event loop, a thread in `wait()` or the progress thread, one at a
time, under `lock`. A wait spins for a few microseconds, then polls between other work, and then
sleeps on the reactor's descriptor.

Invariant: while nobody holds the lock, either that descriptor is readable or all links are armed.
"""

from __future__ import annotations

import os
from asyncio import AbstractEventLoop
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

from actormpi.base.frame import Frame
from actormpi.base.lock import Lock
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload
from actormpi.transport.cores import leave_core
from actormpi.transport.link import Hub, Link, Poller
from actormpi.transport.reactor import Reactor, Timer

MOVED, POLLING, ASLEEP = range(3)  # How a turn ends.

TICK_INTERVAL_NS = 250_000_000  # While anything waits.
SLICE_NS = cython.declare(cython.long, 400_000)  # The longest that a loop is kept from running.
# Every process on a core takes a turn of its loop in each slice, and delays all the others.
SHARED_CORE_SLICE_NS = cython.declare(cython.long, 3_000_000)
POLLING_NS = cython.declare(cython.long, 250_000)  # From the last frame until sleep.
CORE_MOVE_INTERVAL_NS = cython.declare(cython.long, 5_000_000)
MIN_POLLS = cython.declare(cython.long, 32)
# The idle polls of a spin. Their number doubles when a spin pays, and halves when it does not.
SPIN_MIN_POLLS = cython.declare(cython.long, 256)
SPIN_MAX_POLLS = cython.declare(cython.long, 4096)

_engines: WeakSet[ProgressEngine] = WeakSet()


def _disown_all() -> None:
    for engine in _engines:
        engine.disown()


os.register_at_fork(after_in_child=_disown_all)


class Client:
    """What the engine needs of the layer above it."""

    def deliver(self, frame: Frame) -> cython.int:
        return 0

    def destination(self, frame: Frame) -> Payload | None:
        return None

    def stall(self) -> cython.int:
        """Hear that something waits, and that nothing moves."""
        return 0

    def tick(self) -> cython.int:
        return 0

    def lose_ranks(self, ranks: range, reason: str) -> None:
        """Hear that the link to these ranks has ended."""

    def is_busy(self) -> bool:
        """Say whether an operation is under way, or a peer may start one here by itself."""
        return False


class Background:
    """What the engine needs of the progress thread. This one stands for there being none."""

    listening: cython.bint  # It wants a `wake` at the next sign of work.

    def wake(self) -> None:
        """Start looking out for an engine that nobody drives."""

    def stop(self) -> None:
        """End the thread, and wait for that."""


class ProgressEngine(Hub):
    lock: Lock
    client: Client
    background: Background
    links: list[Link]
    pollers: list[Poller]
    waiters: dict[Any, None]  # Each `Waiter`, oldest first,
    blocked: list[Any]  # and those of them that are threads.
    loops: dict[AbstractEventLoop, int]  # Those that watch the reactor, and their threads.
    running: cython.bint  # A session is open.
    in_background: cython.bint  # The progress thread holds the lock.
    has_work: cython.bint  # Work has begun since the progress thread last found none.
    driven_at: cython.long  # When one of the user's threads last drove the engine.
    frames: cython.size_t  # How many have arrived,
    answered: cython.size_t  # and how many had when a send was last prepared.
    next_ready: Operation | None  # The first operation that can take a step,
    ready: list[Operation]  # and the others.
    deferred: list[Operation]  # Those whose step the progress thread must not take.
    runnable: cython.long  # Tasks that will resume on their loop's next turn.
    spin_limit: cython.long
    countdown: cython.long  # Calls of `overdue` until it reads the clock again.
    clock_read_at: cython.long
    slice_end: cython.long
    shares_core: cython.bint  # Its host has more of the job's processes than cores.
    poll_until: cython.long
    polls: cython.long
    rest_until: cython.long
    dispatched_at: cython.long
    tested_at: cython.long
    moved_at: cython.long  # To another core.
    timer: Timer | None  # For the next tick.
    timer_at: cython.long

    def __init__(self) -> None:
        self.reactor = Reactor()
        self.lock = Lock()
        self.client = Client()
        self.background = Background()
        self.links, self.pollers, self.blocked = [], [], []
        self.ready, self.deferred = [], []
        self.waiters, self.loops = {}, {}
        self.spin_limit = SPIN_MAX_POLLS
        _engines.add(self)

    # Its life.

    def add_link(self, link: Link) -> None:
        self.links.append(link)
        link.attach(self.reactor)

    def start(self) -> None:
        self.reactor.open()
        self.running = True
        self.runnable = 0
        self.reactor.raise_flag()

    def stop(self) -> None:
        """Leave the links as they are until the next `start`."""
        self.flush()
        self.running = False
        self.background.stop()
        if self.timer is not None:
            self.timer.cancel()
        self.timer = None
        self.reactor.raise_flag()  # The loops of other threads leave when they see it.
        for loop, thread in list(self.loops.items()):
            if thread == current_thread() or loop.is_closed():
                self._detach(loop)
        if not self.loops and not self.blocked and not self.reactor.is_used():
            self.reactor.close()

    def close(self) -> None:
        """Close all links, as the process exits."""
        if not self.lock.is_inherited():
            with self.lock:
                self.background.stop()
                self.running = False
                for link in self.links:
                    link.detach(self.reactor)
                    link.close()
                self.links = []

    def disown(self) -> None:
        """In a forked child, close the descriptors that would hide the parent's death."""
        self.running = False
        self.background = Background()
        self.reactor.close()
        for link in self.links:
            link.disown()

    def attach(self, loop: AbstractEventLoop) -> None:
        """Have the running loop drive the engine too."""
        if loop not in self.loops:
            self.loops = {old: thread for old, thread in self.loops.items() if not old.is_closed()}
            loop.add_reader(self.reactor.fd, self._serve_loop, loop)
        self.loops[loop] = current_thread()

    def _detach(self, loop: AbstractEventLoop) -> None:
        if self.loops.pop(loop, None) is not None and not loop.is_closed():
            loop.remove_reader(self.reactor.fd)

    def _serve_loop(self, loop: AbstractEventLoop) -> None:
        self.lock.acquire()
        try:
            if not self.running:
                self._detach(loop)
            elif (
                self.turn(self.runnable > 0) == POLLING
                and len(self.links) > 1
                and not self.runnable
            ):
                relinquish()
        finally:
            self.lock.release()

    # What links and operations call.

    def receive(self, link: Link, frame: Frame) -> cython.int:
        if not link.first <= frame.source < link.stop:
            return self.reject(link, f"it claims to come from rank {frame.source}")
        self.frames += 1
        frame.serial = self.frames
        self.delivering = True
        try:
            self.client.deliver(frame)
        finally:
            self.delivering = False
        return 0

    def destination(self, link: Link, frame: Frame) -> Payload | None:
        return self.client.destination(frame) if link.first <= frame.source < link.stop else None

    def lose(self, link: Link, reason: str) -> cython.int:
        if not link.dead:
            link.detach(self.reactor)
            link.close()
            self.links = [other for other in self.links if other is not link]
            self.client.lose_ranks(link.ranks, reason)
        return 0

    def prepare_send(self) -> None:
        """Prefetch the ring's next cache line, which its reader polls, ahead of writing a reply."""
        # With no frame since the last send this is a stream, and the reader is not waiting.
        if self.frames != self.answered and self.next_line:
            self.answered = self.frames
            prefetch(self.next_line)

    def note_work(self) -> cython.int:
        """See that the progress thread takes over, should the caller now go away."""
        self.has_work = True
        if self.background.listening and self.running:
            self.background.wake()
        return 0

    def schedule_poll(self) -> cython.int:
        self.reactor.raise_flag()
        return self.note_work()

    def sleep_until(self, time: cython.long) -> cython.int:
        self.rest_until = time
        return 0

    def schedule(self, operation: Operation) -> cython.int:
        """Call `operation.step()` soon, outside any delivery."""
        if self.next_ready is None:
            self.next_ready = operation
        else:
            self.ready.append(operation)
        return self.schedule_poll()

    def defer(self, operation: Operation) -> cython.int:
        """Like `schedule`, but have one of the user's threads take the step."""
        self.deferred.append(operation)
        return 0

    def add_poller(self, poller: Poller) -> cython.int:
        self.pollers.append(poller)
        return self.schedule_poll()

    def remove_poller(self, poller: Poller) -> cython.int:
        self.pollers.remove(poller)
        return 0

    def schedule_tick(self, delay: cython.long) -> cython.int:
        """Call the client's `tick` within `delay` nanoseconds."""
        at: cython.long = now() + delay
        if not self.running or (self.timer is not None and self.timer_at <= at):
            return 0
        if self.timer is not None:
            self.timer.cancel()
        self.timer_at = at
        self.timer = self.reactor.call_later(delay / 1e9, self._tick)
        return 0

    def _tick(self) -> None:
        self.timer = None
        if self.waiters or self.in_background:
            self.schedule_tick(TICK_INTERVAL_NS)
        self.client.tick()

    # Driving.

    def advance(self) -> cython.bint:
        """Move each link by a frame and each ready operation by a step. Say whether any moved."""
        if self.delivering:
            return False
        moved: cython.bint = False
        operation: Operation | None
        for poller in self.pollers:
            moved |= poller.poll()
        for link in self.links:
            if link.remote and link.poll():
                moved = True
            if link.pending:
                moved |= link.pump()
        if self.deferred and not self.in_background:
            deferred, self.deferred = self.deferred, []
            for operation in deferred:
                operation.step()
            moved = True
        operation = self.next_ready
        if operation is None:
            return moved
        self.next_ready = None
        if not self.ready:
            operation.step()
            return True
        ready: list[Operation] = [operation, *self.ready]
        self.ready = []
        for operation in ready:
            operation.step()
        return True

    def advance_link(self, link: Link) -> cython.int:
        """Move one link, and run no operation: the caller may be in the middle of one."""
        if not self.delivering:
            link.poll()
            if link.pending:
                link.pump()
        return 0

    def flush(self) -> cython.int:
        for link in self.links:
            if link.unflushed:
                link.flush()
        return 0

    def may_poll(self) -> cython.bint:
        if self.rest_until and now() > self.rest_until:
            self.rest_until = 0
        return not self.throttled and not self.rest_until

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
            # Spinning cannot help if only this process can end the wait.
            if self.runnable > 0 or len(self.links) < 2 or not self.may_poll():
                return 0
            idle += 16 if self.oversubscribed else 1
            if idle >= self.spin_limit:
                self.spin_limit = max(self.spin_limit >> 1, SPIN_MIN_POLLS)
                return 0 if self.oversubscribed else self._keep_apart()
            if (self.oversubscribed or idle & 63 == 0) and now() > self.slice_end:
                return 0
            if self.oversubscribed:
                relinquish()
        self.spin_limit = min(self.spin_limit << 1, SPIN_MAX_POLLS)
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
                and time > self.moved_at + CORE_MOVE_INTERVAL_NS
            ):
                self.moved_at = time
                leave_core(core)
        return 0

    def test(self, operation: Operation) -> cython.int:
        """Advance without waiting, as MPI_Test does."""
        if not self.running or self.delivering:
            return 0
        start: cython.long = now()
        while not operation.finished and self.advance() and now() < start + SLICE_NS:
            pass
        if not self.in_background:
            self.driven_at = self.tested_at = start
        if start > self.dispatched_at + SLICE_NS:
            self.schedule_tick(TICK_INTERVAL_NS)
            self._dispatch(start)
        return self.flush()

    def has_backlog(self) -> bool:
        """Say whether anything is queued: frames or bodies to send, or steps to take."""
        for link in self.links:
            if link.pending or link.unflushed:
                return True
        return self.next_ready is not None or bool(self.deferred)

    def is_waiting(self) -> bool:
        """Say whether a task or thread sleeps on an operation, or keeps testing one."""
        return bool(self.waiters) or now() < self.tested_at + TICK_INTERVAL_NS

    def overdue(self) -> cython.bint:
        """Say whether it is time for a turn. The clock is read less often while calls are quick."""
        if self.countdown > 0:
            self.countdown -= 1
            return False
        time: cython.long = now()
        self.countdown = 7 if time - self.clock_read_at < 8_000 and time <= self.slice_end else 0
        self.clock_read_at = time
        return time > self.slice_end

    def turn(self, stay_awake: cython.bint) -> cython.int:
        """Advance for up to half a slice, and start a new slice. Arm the links if long idle."""
        start: cython.long = now()
        frames: cython.size_t = self.frames
        moved: cython.bint = False
        self.reactor.raise_flag()
        if start > self.dispatched_at + SLICE_NS:
            self._dispatch(start)
        while self.advance():
            moved = True
            # Tasks that are about to run take their messages faster than the mailbox would.
            if now() > start + SLICE_NS // 2 or (stay_awake and self.frames > frames + 64):
                break
        self.flush()
        if not moved and self.waiters and not stay_awake:
            self.client.stall()
        time: cython.long = now()
        self.slice_end = time + (SHARED_CORE_SLICE_NS if self.shares_core else SLICE_NS)
        if not self.in_background:
            self.driven_at = time
        if moved:
            self.keep_polling(time)
            return MOVED
        if stay_awake and (len(self.links) > 1 or self.pollers):
            return POLLING
        if self.may_poll() and (self.polls > 0 or (time < self.poll_until and len(self.links) > 1)):
            self.polls -= 1
            return POLLING
        return self._sleep()

    def _dispatch(self, time: cython.long) -> cython.int:
        self.dispatched_at = time
        self.reactor.dispatch()
        # A callback may have consumed a wake-up, which leaves that link unarmed.
        self.reactor.raise_flag()
        return 0

    def _sleep(self) -> cython.int:
        self._dispatch(now())
        for link in self.links:
            link.arm()
        for poller in self.pollers:
            poller.arm()
        if self.advance():
            return MOVED
        self.flush()
        if self.waiters or self.in_background:
            self.schedule_tick(TICK_INTERVAL_NS)
        self.reactor.lower_flag()
        return ASLEEP

    def keep_polling(self, time: cython.long) -> None:
        # When oversubscribed, the time may pass in one poll, so there is a least number too.
        self.poll_until = time + POLLING_NS
        self.polls = MIN_POLLS
