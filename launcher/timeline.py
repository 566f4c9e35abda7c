"""Write the ranks' events as they come, in the trace format that Perfetto and Chrome open.

Messages with one envelope are received in the order in which they were sent, so the k-th
send and the k-th receive are the ends of one arrow, whichever of them is heard of first.
"""

import json
import time
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import count
from typing import IO, Any

# An arrow is given up when this many newer envelopes wait for their other end.
MAX_LOOSE_ENDS = 1 << 17
# Microseconds. An arrow attaches only to a slice that has some width.
_WIDTH = "0.1"
_quoted = cache(json.dumps)


class Timeline:
    """One track for each rank."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._start = time.time_ns()
        self._track = cache(self._name_track)
        self._ids = count(1)
        # By envelope: a number for it, and how many sends and receives it has had.
        self._loose: OrderedDict[tuple[int, ...], list[int]] = OrderedDict()
        # By rank: the waits that were in progress at its last report.
        self._waiting: dict[int, list[Sequence[Any]]] = {}
        self._separator = ""
        file.write('{"displayTimeUnit":"ns","traceEvents":[')

    def add(self, events: Iterable[Sequence[Any]]) -> None:
        """Write a batch, as text straight away: ranks wait for us when we fall behind."""
        written = []
        waiting: dict[int, list[Sequence[Any]]] = {}
        for event in events:
            if event[1] == "waiting":
                waiting.setdefault(event[2], []).append(event)
            elif event[1] == "wait":
                self._forget_wait(*event)
                written.append(self._wait(*event))
            else:
                written.append(self._message(*event))
        self._waiting |= waiting
        self._file.write("".join(written))

    def _forget_wait(self, at: int, kind: str, rank: int, call: str, since: int) -> None:
        """Drop the report of a wait in progress, now that the wait has ended."""
        for event in self._waiting.get(rank, ()):
            if event[3] == call and since <= event[4] <= at:
                return self._waiting[rank].remove(event)

    def _wait(self, at: int, kind: str, rank: int, call: str, since: int) -> str:
        # Waits of a rank's tasks overlap freely, which only this kind of slice may.
        wait = f'"name":{_quoted(call)},"cat":"wait","id":{next(self._ids)},{self._track(rank)}'
        return (
            f',\n{{"ph":"b",{wait},"ts":{(since - self._start) / 1000:.3f}}}'
            f',\n{{"ph":"e",{wait},"ts":{(at - self._start) / 1000:.3f}}}'
        )

    def _message(
        self, at: int, kind: str, source: int, dest: int, context: int, tag: int, nbytes: int
    ) -> str:
        envelope = (source, dest, context, tag)
        if (ends := self._loose.get(envelope)) is None:
            ends = self._loose[envelope] = [next(self._ids), 0, 0]
        side = 2 if kind == "receive" else 1
        ends[side] += -1 if kind == "withdraw" else 1
        if ends[1] == ends[2]:
            del self._loose[envelope]
        elif len(self._loose) > MAX_LOOSE_ENDS:
            self._loose.popitem(last=False)
        if kind == "withdraw":
            return ""
        track = self._track(source if kind == "send" else dest)
        place = f'{track},"ts":{(at - self._start) / 1000:.3f}}}'
        mark, end = _message_fields(kind, source, dest, context, tag, nbytes)
        return f',\n{{{mark},{place},\n{{{end},"id":"{ends[0] << 32 | ends[side]:x}",{place}'

    def _name_track(self, rank: int) -> str:
        """Write the names of a rank's track, and return the fields that put an event on it."""
        track = f'"pid":{rank + 1},"tid":{rank + 1}'  # Viewers take process 0 for the kernel's.
        for name in ("process_name", "thread_name"):
            args = f'"args":{{"name":"rank {rank}"}}'
            self._file.write(f'{self._separator}{{"ph":"M","name":"{name}",{args},{track},"ts":0}}')
            self._separator = ",\n"
        return track

    def finish(self) -> None:
        """Write the waits that never ended, such as those of a killed rank, and close the list."""
        for events in self._waiting.values():
            for event in events:
                self._file.write(self._wait(*event))
        self._file.write("]}\n")


@lru_cache(4096)
def _message_fields(
    kind: str, source: int, dest: int, context: int, tag: int, nbytes: int
) -> tuple[str, str]:
    """Return the fields that repeat: those of a slice, and those of an arrow's end in it."""
    name = f"send to {dest}" if kind == "send" else f"receive from {source}"
    end = '"ph":"s"' if kind == "send" else '"ph":"f","bp":"e"'
    args = f'"bytes":{nbytes},"tag":{tag},"context":"{context:x}"'
    return (
        f'"ph":"X","name":"{name}","cat":"message","dur":{_WIDTH},"args":{{{args}}}',
        f'{end},"name":"message","cat":"message"',
    )
