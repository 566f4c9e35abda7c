"""Record a process's messages and waits, for the timeline that `--trace` writes.

Invariant: at most one batch of events is held; the launcher gets each batch as it fills.
"""

import time
from collections.abc import Iterable
from typing import Any

from actormpi.actor.context import SessionState
from actormpi.base.frame import Frame
from actormpi.runtime.supervision import pack, tell

TRACE = "ACTORMPI_TRACE"
_BATCH_EVENTS = 2048


class Tracer:
    """What the core calls when `node.tracer` is set. Times are nanoseconds of the wall clock."""

    def __init__(self) -> None:
        self._events: list[tuple[Any, ...]] = []
        # Hosts share no monotonic clock, and the wall clock may jump: so read it only once.
        self._clock_offset = time.time_ns() - time.monotonic_ns()

    def sent(self, frame: Frame) -> None:
        self._record("send", frame.source, frame.dest, frame.context_id, frame.tag, frame.nbytes)

    def received(self, frame: Frame) -> None:
        self._record("receive", frame.source, frame.dest, frame.context_id, frame.tag, frame.nbytes)

    def withdrawn(self, source: int, dest: int, context_id: int, tag: int) -> None:
        self._record("withdraw", source, dest, context_id, tag, 0)

    def waited(self, session: SessionState, call: str, start: int, end: int) -> None:
        self._record("wait", session.rank, call, self._clock_offset + start)

    def flush(self, parked: Iterable[Any] = ()) -> None:
        """Send the events, and the waits in progress, which the trace shows if they never end."""
        at = self._clock_offset + time.monotonic_ns()
        events, self._events = self._events, []
        events += [
            (at, "waiting", wait.session.rank, wait.call, self._clock_offset + wait.since)
            for wait in parked
        ]
        if events:
            tell("trace", pack(*events))  # As bytes, which the host agent relays without decoding.

    def _record(self, *event: object) -> None:
        self._events.append((self._clock_offset + time.monotonic_ns(), *event))
        if len(self._events) >= _BATCH_EVENTS:
            self.flush()
