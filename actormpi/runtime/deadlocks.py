"""Fail the waits that nothing in or outside this process can end any more.

There are two kinds: a receive for which only its own rank is left to send, and a blocking wait
for a sibling actor whose event loop it blocks. Other tasks and threads may still end either, so
each is raised only when none of them could. In doubt, the wait goes on.
"""

import asyncio
import sys
import threading
import time
import traceback
from typing import Any

from actormpi.base.errors import DeadlockError, name_ranks, report
from actormpi.runtime.rank import Process
from actormpi.transport.progress_thread import THREAD_NAME
from actormpi.transport.waiters import Waiter

WAIT_MIN_NS = 200_000_000
_OURS = (THREAD_NAME, "actormpi ZAP", "actormpi bootstrap")  # Threads that make no calls.
_INSTALLED = (sys.prefix, sys.base_prefix, "<frozen ")


class DeadlockDetector:
    """Made when a process's first session opens. `look` runs at each tick."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._frames = -1
        self._reported = False
        self._older_threads = set(threading.enumerate())
        # Whatever ran before `run` or `run_inprocess` started the ranks is no task of theirs.
        mains = [rank.main for rank in process.ranks if rank.main is not None]
        tasks = asyncio.all_tasks(mains[0].get_loop()) if mains else set()
        self._older_tasks = {task for task in tasks if not task.get_name().startswith("rank ")}

    def look(self) -> None:
        engine = self._process.engine
        quiet, self._frames = self._frames == engine.frames, engine.frames
        if not quiet or engine.has_backlog():
            return
        long_ago = time.monotonic_ns() - WAIT_MIN_NS
        waiters = [waiter for waiter in engine.waiters if waiter.since < long_ago]
        alone = [waiter for waiter in waiters if _needs_only_itself(waiter)]
        if alone:
            self._end_receives(alone, [waiter for waiter in waiters if waiter.session.closed])
        for waiter in waiters:
            siblings = self._blocked_siblings(waiter) if waiter.task is None else None
            if siblings and not self._other_threads({waiter.thread}):
                cause = (
                    f"only {name_ranks(siblings)} could end it, and .wait() keeps their common "
                    "event loop from running. Use `await`, move the blocking code into "
                    "asyncio.to_thread, or give each rank a process of its own."
                )
                _fail(waiter, cause)

    def _end_receives(self, alone: list[Waiter], closing: list[Waiter]) -> None:
        stuck = alone + closing
        threads = {waiter.thread for waiter in stuck}
        blocked = {waiter.loop for waiter in stuck if waiter.task is None}
        loops = {waiter.loop for waiter in stuck if waiter.loop is not None} - blocked
        tasks = {waiter.task for waiter in stuck if waiter.task is not None}
        others = {task for loop in loops for task in asyncio.all_tasks(loop)} - self._older_tasks
        if all(_awaits_only(task, tasks) for task in others) and not self._other_threads(threads):
            for waiter in alone:
                _fail(waiter, "no other rank, task or thread is left to send to it.")
        elif not self._reported and alone[0].session.departed:
            self._reported = True
            report(
                f"rank {alone[0].session.rank}'s {alone[0].operation.describe()} has no other rank "
                "left to send to it. It waits on, in case another task or thread sends."
            )

    def _blocked_siblings(self, waiter: Waiter) -> set[int] | None:
        """Return the ranks that a wait needs, if none of them can move while it blocks."""
        process, own = self._process, waiter.session.rank
        found: set[int] = set()
        needed = set(waiter.operation.needs())
        while needed := needed - found - waiter.session.departed.keys() - {own}:
            found.add(number := needed.pop())
            if number not in process.node.ranks:
                return None
            rank = process.ranks[number - process.node.ranks.start]
            if rank.main is None or rank.main.get_loop() is not waiter.loop:
                return None
            # What the sibling has started goes on, and may be waiting for another process.
            for session in rank.actor.sessions.values():
                needed.update(other for routine in session.running() for other in routine.needs())
        return found

    def _other_threads(self, stuck: set[int]) -> bool:
        """Say whether a thread that is not among these might still make a call."""
        frames = sys._current_frames()
        for thread in threading.enumerate():
            if thread.ident in stuck or thread.name in _OURS or thread.ident not in frames:
                continue
            codes = [frame.f_code for frame, _ in traceback.walk_stack(frames[thread.ident])]
            if codes[0].co_filename.endswith("futures/thread.py") and codes[0].co_name == "_worker":
                continue  # An executor's idle thread.
            # A test runner's or a notebook's thread is older, and runs only installed code.
            installed = all(code.co_filename.startswith(_INSTALLED) for code in codes)
            if thread not in self._older_threads or not installed:
                return True
        return False


def _needs_only_itself(waiter: Waiter) -> bool:
    session = waiter.session
    return waiter.operation.is_unmatched_receive() and all(
        rank == session.rank or rank in session.departed for rank in waiter.operation.needs()
    )


def _awaits_only(future: Any, tasks: set[asyncio.Task[Any]]) -> bool:
    """Say whether a task is one of these, or awaits them alone: directly or through `gather`."""
    if future in tasks:
        return True
    awaited = getattr(future, "_children", None) or [getattr(future, "_fut_waiter", None)]
    pending = [each for each in awaited if each is None or not each.done()]
    return bool(pending) and all(each is not None and _awaits_only(each, tasks) for each in pending)


def _fail(waiter: Waiter, cause: str) -> None:
    waiter.fail(DeadlockError(cause)._at(waiter.session.rank, f"its {waiter.operation.describe()}"))
