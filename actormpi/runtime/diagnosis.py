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
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from actormpi.actor.actor import Actor
from actormpi.actor.node import Node
from actormpi.runtime.inspect_socket import InspectServer
from actormpi.runtime.rank import Process, Rank
from actormpi.runtime.supervision import LAUNCHER, PULSE, STALL, is_users_code, tell
from actormpi.runtime.tracing import TRACE, Tracer
from actormpi.transport.environment import Job
from actormpi.transport.progress import Parked

_MOST_LISTED = 8

Stack = list[tuple[str, int, str]]


class _Observer:
    """Answers `actormpi inspect` and feeds the launcher, while a session is open."""

    def __init__(self, process: Process, job: Job | None) -> None:
        self.process = process
        self.node = node = process.node
        self._server = InspectServer(_job_name(job), node.ranks.start, len(node.ranks))
        self._loop: asyncio.AbstractEventLoop | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._frames = -1
        self._quiet_since = 0
        if os.environ.get(TRACE) and os.environ.get(LAUNCHER):
            node.tracer = Tracer()

    def attach(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        loop.add_reader(self._server.socket.fileno(), self._server.answer, self._describe)
        if os.environ.get(LAUNCHER):
            self._pulse(loop)

    def detach(self) -> None:
        if self._loop is not None and InspectServer.current is self._server:
            self._loop.remove_reader(self._server.socket.fileno())
        self._loop = None
        if self._timer is not None:
            self._timer.cancel()
        if self.node.tracer is not None:
            self.node.tracer.flush()

    def _pulse(self, loop: asyncio.AbstractEventLoop) -> None:
        self._timer = loop.call_later(PULSE, self._pulse, loop)
        node, now = self.node, time.monotonic_ns()
        if node.tracer is not None:
            node.tracer.flush()
        if node.frames != self._frames:
            self._frames, self._quiet_since = node.frames, now
        elif self._quiet_since <= (long_ago := now - STALL * 1e9):
            running = {rank.actor.rank for rank in self.process.ranks if rank.actor.sessions}
            for parked in takewhile(lambda parked: parked.since <= long_ago, node.parked):
                running.discard(parked.session.rank)
                if not running:
                    tell("stalled")
                    break

    def _describe(self) -> list[dict[str, Any]]:
        waits = defaultdict(list)
        for parked in self.node.parked:
            waits[parked.session.rank].append(parked)
        states = [_describe_rank(rank, waits[rank.actor.rank]) for rank in self.process.ranks]
        states[0]["elsewhere"] += [("a thread of its process is", s) for s in _thread_stacks()]
        return states


_observers: dict[Node, _Observer] = {}


def observe(process: Process, job: Job | None) -> None:
    """Open the job's node to inspection. The nodes of `run_inprocess` are not observed."""
    _observers[process.node] = _Observer(process, job)


def attach(node: Node, loop: asyncio.AbstractEventLoop) -> None:
    if node in _observers:
        _observers[node].attach(loop)


def detach(node: Node) -> None:
    if node in _observers:
        _observers[node].detach()


def _job_name(job: Job | None) -> str:
    """Return a name that all processes of the job arrive at, and those of no other."""
    if launcher := os.environ.get(LAUNCHER):
        return launcher.split("/")[-3]
    if job is None or not job.coordinator:
        return str(os.getpid())
    return hashlib.sha256(os.fsencode(f"{job.coordinator} {job.run}")).hexdigest()[:16]


def _describe_rank(rank: Rank, waits: list[Parked]) -> dict[str, Any]:
    actor, listed, main = rank.actor, waits[:_MOST_LISTED], rank.main
    unmatched = actor.inbox.unexpected.entries()
    away = main is not None and not main.done() and all(p.task is not main for p in listed)
    return {
        "rank": actor.rank,
        "finished": not actor.sessions,
        "waits": [_describe_wait(parked) for parked in listed],
        "wait_count": len(waits),
        "elsewhere": [("main is", _task_stack(main))] if away else [],
        "unmatched": [_describe_message(actor, arrival) for arrival in unmatched[:_MOST_LISTED]],
        "unmatched_count": len(unmatched),
    }


def _describe_wait(parked: Parked) -> dict[str, Any]:
    what = parked.operation.describe()
    return {
        "what": what if what.startswith(parked.call) else f"{parked.call}: {what}",
        "needs": sorted(set(parked.operation.needs())),
        "seconds": (time.monotonic_ns() - parked.since) / 1e9,
        "stack": _task_stack(parked.task),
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


def _thread_stacks() -> Iterator[Stack]:
    for thread, top in sys._current_frames().items():
        frames = reversed(list(traceback.walk_stack(top)))
        stack = [(f.f_code.co_filename, line or 0, f.f_code.co_name) for f, line in frames]
        if thread != threading.get_ident() and any(is_users_code(frame[0]) for frame in stack):
            yield stack
