"""Write the ranks' events as they come, in the trace format that Perfetto and Chrome open.

Messages with one envelope are received in the order in which they were sent, so the k-th
send and the k-th receive are the ends of one arrow, whichever of them is heard of first.
"""

import json
import time
from collections import OrderedDict
from functools import cache
from itertools import count
from typing import IO, Any

# An arrow is given up when this many newer envelopes wait for their other end.
MOST_LOOSE_ENDS = 1 << 17
# Microseconds. An arrow attaches only to a slice that has some width.
_WIDTH = "0.1"
_quoted = cache(json.dumps)


class Timeline:
    """One track for each rank."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._start = time.time_ns()
        self._named: set[int] = set()
        self._ids = count(1)
        # By envelope: a number for it, and how many sends and receives it has had.
        self._loose: OrderedDict[tuple[int, ...], list[int]] = OrderedDict()
        self._separator = ""
        file.write('{"displayTimeUnit":"ns","traceEvents":[')

    def add(self, events: list[list[Any]]) -> None:
        """Write a batch, as text straight away: ranks wait for us when we fall behind."""
        written: list[str] = []
        for at, kind, *details in events:
            rank = details[1] if kind == "receive" else details[0]
            if rank not in self._named:
                self._named.add(rank)
                written += [
                    f'"ph":"M","name":"{name}","args":{{"name":"rank {rank}"}},{self._at(rank, at)}'
                    for name in ("process_name", "thread_name")
                ]
            if kind == "wait":
                # Waits of a rank's tasks overlap freely, which only this kind of slice may.
                _, call, since = details
                wait = f'"name":{_quoted(call)},"cat":"wait","id":{next(self._ids)}'
                written.append(f'"ph":"b",{wait},{self._at(rank, since)}')
                written.append(f'"ph":"e",{wait},{self._at(rank, at)}')
            else:
                written += self._message(self._at(rank, at), kind, *details)
        if written:
            self._file.write(self._separator + "{" + "},\n{".join(written) + "}")
            self._separator = ",\n"

    def _at(self, rank: int, nanoseconds: int) -> str:
        # Viewers take process 0 for the kernel's.
        return f'"pid":{rank + 1},"tid":{rank + 1},"ts":{(nanoseconds - self._start) / 1000:.3f}'

    def _message(
        self, place: str, kind: str, source: int, dest: int, context: int, tag: int, nbytes: int
    ) -> list[str]:
        envelope = (source, dest, context, tag)
        if envelope not in self._loose:
            self._loose[envelope] = [next(self._ids), 0, 0]
        ends, side = self._loose[envelope], 2 if kind == "receive" else 1
        ends[side] += -1 if kind == "withdraw" else 1
        arrow = f'"name":"message","cat":"message","id":"{ends[0]:x}{ends[side]:08x}"'
        if ends[1] == ends[2]:
            del self._loose[envelope]
        elif len(self._loose) > MOST_LOOSE_ENDS:
            self._loose.popitem(last=False)
        if kind == "withdraw":
            return []
        name = f"send to {dest}" if kind == "send" else f"receive from {source}"
        end = '"ph":"s"' if kind == "send" else '"ph":"f","bp":"e"'
        args = f'"bytes":{nbytes},"tag":{tag},"context":"{context:x}"'
        return [
            f'"ph":"X","name":"{name}","cat":"message","dur":{_WIDTH},"args":{{{args}}},{place}',
            f"{end},{arrow},{place}",
        ]

    def finish(self) -> None:
        self._file.write("]}\n")
