"""Write the ranks' events as they come, in the trace format that Perfetto and Chrome open.

Messages with one envelope are received in the order in which they were sent, so the k-th
send and the k-th receive are the ends of one arrow, whichever of them is heard of first.
"""

import json
import time
from collections import OrderedDict
from itertools import count
from typing import IO, Any

# An arrow is given up when this many newer envelopes wait for their other end.
MOST_LOOSE_ENDS = 1 << 17
# Microseconds. An arrow attaches only to a slice that has some width.
_WIDTH = 0.1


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
        written: list[dict[str, Any]] = []
        for at, kind, *details in events:
            if kind == "wait":
                rank, call, since = details
                # Waits of a rank's tasks overlap freely, which only this kind of slice may.
                wait = {"name": call, "cat": "wait", "id": next(self._ids)}
                drawn = [(since, {**wait, "ph": "b"}), (at, {**wait, "ph": "e"})]
            else:
                rank = details[1] if kind == "receive" else details[0]
                drawn = [(at, event) for event in self._message(kind, *details)]
            # Viewers take process 0 for the kernel's.
            track = {"pid": rank + 1, "tid": rank + 1}
            if rank not in self._named:
                self._named.add(rank)
                for name in ("process_name", "thread_name"):
                    written.append({"ph": "M", "name": name, "args": {"name": f"rank {rank}"}})
                    written[-1] |= track
            written += [{**e, **track, "ts": (t - self._start) / 1000} for t, e in drawn]
        if written:
            self._file.write(self._separator + json.dumps(written, separators=(",", ":"))[1:-1])
            self._separator = ",\n"

    def _message(
        self, kind: str, source: int, dest: int, context: int, tag: int, nbytes: int
    ) -> list[dict[str, Any]]:
        envelope = (source, dest, context, tag)
        if envelope not in self._loose:
            self._loose[envelope] = [next(self._ids), 0, 0]
        ends, side = self._loose[envelope], 2 if kind == "receive" else 1
        ends[side] += -1 if kind == "withdraw" else 1
        arrow = {"name": "message", "cat": "message", "id": f"{ends[0]:x}{ends[side]:08x}"}
        if ends[1] == ends[2]:
            del self._loose[envelope]
        elif len(self._loose) > MOST_LOOSE_ENDS:
            self._loose.popitem(last=False)
        if kind == "withdraw":
            return []
        name = f"send to {dest}" if kind == "send" else f"receive from {source}"
        args = {"bytes": nbytes, "tag": tag, "context": f"{context:x}"}
        return [
            {"ph": "X", "name": name, "cat": "message", "dur": _WIDTH, "args": args},
            {**arrow, "ph": "s"} if kind == "send" else {**arrow, "ph": "f", "bp": "e"},
        ]

    def finish(self) -> None:
        self._file.write("]}\n")
