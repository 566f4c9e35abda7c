"""The progress thread, which drives the engine while the user's threads compute.

It looks at the engine without the GIL, and takes over when there is work and nobody has driven
for a millisecond. It never waits for the lock, and gives it up as soon as another thread asks.

Invariant: it runs none of the user's code. An operation that would calls `engine.defer`.
"""

from __future__ import annotations

import os
import sys
import threading
import traceback
from contextlib import suppress

import cython
from cython.cimports.actormpi.base.events import wait_readable
from cython.cimports.actormpi.base.native import (
    now,
    release_gil,
    relinquish,
    restore_gil,
    share_gil,
)
from cython.cimports.actormpi.transport.progress import ASLEEP, POLLING

from actormpi.base.errors import report
from actormpi.base.events import EventFd
from actormpi.transport.progress import Background, ProgressEngine
from actormpi.transport.waiters import ThreadWaiter

THREAD_NAME = "actormpi progress"
NEGLECT_NS = cython.declare(cython.long, 1_000_000)
# Each look costs a spinning rank some microseconds, so looks grow rarer while it drives.
LOOK_INTERVAL_MAX_NS = cython.declare(cython.long, 4_000_000)
# Where processes take turns on the cores, a rank that drives may just be waiting for its turn.
OVERSUBSCRIBED_FACTOR = cython.declare(cython.long, 4)
RETIRE_AFTER_NS = cython.declare(cython.long, 50_000_000)  # Of no work, until it stops looking.
TAKEOVER_MAX_NS = cython.declare(cython.long, 5_000_000)  # Python's usual switch interval.


class ProgressThread(Background):
    engine: ProgressEngine
    thread: threading.Thread | None
    event: EventFd  # Ends any sleep of the thread.
    stopping: cython.bint
    served: cython.long  # The engine's `driven_at`, as of the last takeover.
    takeovers: cython.long

    def __init__(self, engine: ProgressEngine) -> None:
        self.engine = engine
        self.event = EventFd()
        self.listening = True
        # Python warns of a fork in a process with threads, and this one is not the user's.
        os.register_at_fork(before=self.stop, after_in_parent=self._resume)

    def wake(self) -> None:
        with self.engine.lock:  # It keeps Ctrl-C from landing between these steps.
            self.listening = False
            if self.thread is not None:
                self.event.set()
                return
            thread = threading.Thread(target=self._run, name=THREAD_NAME, daemon=True)
            # No thread starts while the interpreter exits. The waits there drive the engine.
            if not sys.is_finalizing():
                with suppress(RuntimeError):
                    thread.start()
                    self.thread = thread

    def stop(self) -> None:
        thread = self.thread
        if thread is not None and thread is not threading.current_thread():
            self.stopping = True
            self.event.set()
            thread.join()
            self.thread, self.stopping, self.listening = None, False, True

    def _resume(self) -> None:
        if self.engine.has_work:
            self.engine.note_work()

    def _run(self) -> None:
        engine: ProgressEngine = self.engine
        while not self.stopping:
            with cython.nogil:
                self._await_neglect()
            if self.stopping or engine.lock.owner or engine.lock.waiting:
                continue
            if engine.has_work:
                self._take_over()
                continue
            self.listening = True
            with cython.nogil:
                wait_readable(self.event.fd, -1, -1)

    def _await_neglect(self) -> None:
        """Return when the engine needs driving, or has long had no work, or at `stop`."""
        factor: cython.long = OVERSUBSCRIBED_FACTOR if self.engine.oversubscribed else 1
        interval: cython.long = NEGLECT_NS * factor
        self.event.clear()
        while not self.stopping:
            away: cython.long = now() - self.engine.driven_at
            if away < NEGLECT_NS * factor or self.engine.lock.owner or self.engine.lock.waiting:
                interval = min(2 * interval, LOOK_INTERVAL_MAX_NS * factor)
            elif not self.engine.has_work:
                if away > RETIRE_AFTER_NS:
                    return
            else:
                # A sleeping loop or thread wakes by itself, so it gets the first chance.
                driven_at: cython.long = self.engine.driven_at
                if wait_readable(self.engine.reactor.fd, self.event.fd, -1):
                    if self.served != driven_at:
                        wait_readable(self.event.fd, -1, NEGLECT_NS * factor)
                    if self.engine.driven_at == driven_at:
                        return
                interval = NEGLECT_NS * factor
            if wait_readable(self.event.fd, -1, interval):
                self.event.clear()

    def _take_over(self) -> None:
        engine: ProgressEngine = self.engine
        engine.lock.acquire()
        engine.in_background = True
        deferred = len(engine.deferred)
        try:
            if engine.has_backlog() or engine.pollers or engine.client.is_busy():
                self._drive()
            else:
                engine.has_work = False
            if len(engine.deferred) > deferred:
                self._wake_users()
        except Exception:
            report(f"actormpi's progress thread has met an error:\n{traceback.format_exc()}")
        finally:
            engine.in_background = False
            engine.lock.release()

    @cython.linetrace(False)
    def _drive(self) -> None:
        engine: ProgressEngine = self.engine
        if self.served != engine.driven_at:
            self.served = engine.driven_at
            self.takeovers += 1
            share_gil(True)
        until: cython.long = now() + TAKEOVER_MAX_NS
        while not (self.stopping or engine.lock.waiting) and now() < until:
            state: cython.int = engine.turn(False)
            if state == ASLEEP:
                break
            if state == POLLING:
                saved: cython.size_t = release_gil(1 << 30)
                relinquish()
                restore_gil(saved)

    def _wake_users(self) -> None:
        """Have a sleeping loop or thread take the steps that have been deferred."""
        engine: ProgressEngine = self.engine
        for loop in engine.loops:
            with suppress(RuntimeError):  # It has closed.
                loop.call_soon_threadsafe(engine._serve_loop, loop)
        waiter: ThreadWaiter
        for waiter in engine.blocked[-1:]:
            if waiter.event is not None:
                waiter.event.set()
