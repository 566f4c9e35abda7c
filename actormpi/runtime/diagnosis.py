"""Say what each rank of this process waits for, and notice when all have long been waiting.

Invariant: nothing here runs on the path of a message, or changes what it looks at.
"""

import asyncio
import hashlib
import os
import sys
import threading
import time
import traceback
from collections import defaultdict
from itertools import takewhile
from typing import Any

from actormpi.actor.actor import Actor
from actormpi.runtime.inspect_socket import InspectServer
from actormpi.runtime.rank import Process, Rank
from actormpi.runtime.supervision import (
    HEARTBEAT_SECONDS,
    LAUNCHER,
    STALL_SECONDS,
    is_users_code,
    tell,
)
from actormpi.runtime.tracing import TRACE, Tracer
from actormpi.transport.environment import Job
from actormpi.transport.reactor import Timer
from actormpi.transport.sharing import bytes_by_path
from actormpi.transport.waiters import Waiter

_MAX_LISTED = 8

Stack = list[tuple[str, int, str]]


class _Observer:
    """Answers `actormpi inspect` and feeds the launcher, while a session is open."""

    def __init__(self, process: Process, job: Job | None) -> None:
        self.process = process
        self.node = node = process.node
        self._server = InspectServer(_job_name(job), node.ranks.start, len(node.ranks))
        self._timer: Timer | None = None
        self._frames = -1
        self._quiet_since = 0
        if os.environ.get(TRACE) and os.environ.get(LAUNCHER):
            node.tracer = Tracer()
        process.on_start.append(self._start)
        process.on_stop.append(self._stop)

    def _start(self) -> None:
        fd = self._server.socket.fileno()
        self.node.engine.reactor.add_reader(fd, self._server.answer, self._describe)
        if os.environ.get(LAUNCHER):
            self._heartbeat()

    def _stop(self) -> None:
        self.node.engine.reactor.remove_reader(self._server.socket.fileno())
        if self._timer is not None:
            self._timer.cancel()
        if self.node.tracer is not None:
            self.node.tracer.flush()

    def _heartbeat(self) -> None:
        self._timer = self.node.engine.reactor.call_later(HEARTBEAT_SECONDS, self._heartbeat)
        node, now = self.node, time.monotonic_ns()
        if node.tracer is not None:
            node.tracer.flush(node.engine.waiters)
        if node.engine.frames != self._frames:
            self._frames, self._quiet_since = node.engine.frames, now
        elif self._quiet_since <= (long_ago := now - STALL_SECONDS * 1e9):
            running = {rank.actor.rank for rank in self.process.ranks if rank.actor.sessions}
            for waiter in takewhile(lambda waiter: waiter.since <= long_ago, node.engine.waiters):
                running.discard(waiter.session.rank)
                if not running:
                    tell("stalled")
                    break

    def _describe(self) -> list[dict[str, Any]]:
        states = describe_ranks(self.process.ranks)
        engine = self.node.engine
        shown = {waiter.thread for waiter in engine.waiters if waiter.task is None}
        for thread in sys._current_frames().keys() - shown - {threading.get_ident()}:
            stack = _thread_stack(thread)
            if any(is_users_code(file) for file, _, _ in stack):
                which = "the main" if thread == threading.main_thread().ident else "a"
                states[0]["elsewhere"].append((f"{which} thread of its process is", stack))
        states[0]["moved"] = bytes_by_path(engine.links)
        return states


def observe(process: Process, job: Job | None) -> None:
    """Open the job's process to inspection. Those of `run_inprocess` are not observed."""
    _Observer(process, job)


def describe_ranks(ranks: list[Rank]) -> list[dict[str, Any]]:
    """Return what `inspect` shows of these ranks of one process."""
    waits = defaultdict(list)
    with ranks[0].actor.engine.lock:
        for waiter in ranks[0].actor.engine.waiters:
            waits[waiter.session.rank].append(waiter)
        return [_describe_rank(rank, waits[rank.actor.rank]) for rank in ranks]


def _job_name(job: Job | None) -> str:
    """Return a name that all processes of the job arrive at, and those of no other."""
    if launcher := os.environ.get(LAUNCHER):
        return launcher.split("/")[-3]
    if job is None or not job.coordinator:
        return str(os.getpid())
    return hashlib.sha256(os.fsencode(f"{job.coordinator} {job.run}")).hexdigest()[:16]


def _describe_rank(rank: Rank, waits: list[Waiter]) -> dict[str, Any]:
    actor, listed, main = rank.actor, waits[:_MAX_LISTED], rank.main
    unmatched = actor.inbox.unexpected.entries()
    # The progress thread answers for a `main` that computes. Its thread's stack shows where.
    suspended = main is not None and getattr(main.get_coro(), "cr_suspended", False)
    away = suspended and all(waiter.task is not main for waiter in listed)
    return {
        "rank": actor.rank,
        "finished": not actor.sessions,
        "waits": [_describe_wait(waiter) for waiter in listed],
        "wait_count": len(waits),
        "elsewhere": [("main is", _task_stack(main))] if away else [],
        "unmatched": [_describe_message(actor, arrival) for arrival in unmatched[:_MAX_LISTED]],
        "unmatched_count": len(unmatched),
        "budget": actor.inbox.describe_full_budget(),
    }


def _describe_wait(waiter: Waiter) -> dict[str, Any]:
    what = waiter.operation.describe()
    return {
        "what": what if what.startswith(waiter.call) else f"{waiter.call}: {what}",
        "needs": sorted(set(waiter.operation.needs())),
        "seconds": (time.monotonic_ns() - waiter.since) / 1e9,
        "stack": _task_stack(waiter.task) if waiter.task else _thread_stack(waiter.thread),
    }


def _describe_message(actor: Actor, arrival: Any) -> str:
    context = actor.find_context(arrival.context_id)
    kind = f"tag {arrival.tag}"
    if context is None:
        kind += ", on a communicator that is not open here"
    elif context.purpose != "messages":
        kind = context.purpose
    return f"{arrival.frame.nbytes} bytes from rank {arrival.source} ({kind})"


def _task_stack(task: asyncio.Task[Any] | None) -> Stack:
    """Return the frames of a suspended task, outermost first. `get_stack` gives only one."""
    stack = []
    step: Any = task and task.get_coro()
    while frame := getattr(step, "cr_frame", None):
        stack.append((frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name))
        step = step.cr_await
    return stack


def _thread_stack(thread: int) -> Stack:
    top = sys._current_frames().get(thread)  # The thread may have ended meanwhile.
    frames = reversed(list(traceback.walk_stack(top))) if top else ()
    return [(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in frames]
