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
from actormpi.runtime.supervision import LAUNCHER, PULSE, STALL, is_users_code, tell
from actormpi.runtime.tracing import TRACE, Tracer
from actormpi.transport.environment import Job
from actormpi.transport.reactor import Timer
from actormpi.transport.waiters import Waiter

_MOST_LISTED = 8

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
            self._pulse()

    def _stop(self) -> None:
        self.node.engine.reactor.remove_reader(self._server.socket.fileno())
        if self._timer is not None:
            self._timer.cancel()
        if self.node.tracer is not None:
            self.node.tracer.flush()

    def _pulse(self) -> None:
        self._timer = self.node.engine.reactor.call_later(PULSE, self._pulse)
        node, now = self.node, time.monotonic_ns()
        if node.tracer is not None:
            node.tracer.flush()
        if node.engine.frames != self._frames:
            self._frames, self._quiet_since = node.engine.frames, now
        elif self._quiet_since <= (long_ago := now - STALL * 1e9):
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
                states[0]["elsewhere"].append(("a thread of its process is", stack))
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
    actor, listed, main = rank.actor, waits[:_MOST_LISTED], rank.main
    unmatched = actor.inbox.unexpected.entries()
    away = main is not None and not main.done() and all(p.task is not main for p in listed)
    return {
        "rank": actor.rank,
        "finished": not actor.sessions,
        "waits": [_describe_wait(waiter) for waiter in listed],
        "wait_count": len(waits),
        "elsewhere": [("main is", _task_stack(main))] if away else [],
        "unmatched": [_describe_message(actor, arrival) for arrival in unmatched[:_MOST_LISTED]],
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
    frames = reversed(list(traceback.walk_stack(sys._current_frames()[thread])))
    return [(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in frames]
