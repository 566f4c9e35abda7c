"""Collect a list of values, one from each of some ranks, in the parts of an `out`.

`out` is a list, an array with one row for each value, or an array along whose first axis the
values lie end to end. In the last, a value's place is known only when the one before it has come.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.array_types import view_of
from cython.cimports.actormpi.base.arrays import array_nbytes, array_ndim, item_at
from cython.cimports.actormpi.base.codec import PACKED, PICKLED, read_simple
from cython.cimports.actormpi.base.out_buffers import check_out, fill
from cython.cimports.actormpi.services.collectives.collective import INLINE_COPY_BYTES, copy_at_once

from actormpi.actor.filling import copy_in_steps
from actormpi.base.errors import ArgumentTypeError, TruncationError
from actormpi.base.payload import Payload
from actormpi.base.pytree import describe
from actormpi.services.collectives.collective import Collective, CollectiveRecv, Output

_ndarray = np.ndarray


class GatherOutput(Output):
    out: Any
    sources: list[Any]  # A negative one gives `None`, or its untouched part of `out`.
    own: Payload  # For each source that is this rank,
    local: list[Any] | None  # or else a payload or None for each source.
    in_the_way: list[Payload]  # What is being sent from memory that `out` overlaps.
    entries: list[Any]  # The values so far, or the receives that bring them.
    arrived: cython.Py_ssize_t  # How many of those are known to have come.
    end_to_end: cython.bint
    row_nbytes: cython.Py_ssize_t
    rows_filled: cython.Py_ssize_t
    # To place a value in a subclass, or to learn the size of a pickled one, takes code of the
    # user's. From that entry on, values arrive in private memory, and `results` places them.
    late_out: Any
    late_from: cython.Py_ssize_t

    def is_sequential(self) -> cython.bint:
        """Say whether each receive has to wait for the one before it, to learn its place."""
        return self.end_to_end and self.out is not None

    def next_out(self) -> Any:
        if self.out is None:
            return None
        if self.end_to_end:
            return self.out[self.rows_filled :]
        return item_at(self.out, len(self.entries))

    def hold(self, collective: Collective, payload: Payload) -> cython.int:
        """Add a value that this rank holds."""
        out = self.next_out()
        self.entries.append(take(collective, payload, out, self.sources[len(self.entries)]))
        return 0

    def missing(self) -> CollectiveRecv | None:
        """Return the first receive that has yet to finish, or raise the error of a failed one."""
        while self.arrived < len(self.entries):
            entry = self.entries[self.arrived]
            if isinstance(entry, CollectiveRecv):
                recv: CollectiveRecv = entry
                if not recv.finished:
                    return recv
                if recv.error is not None:
                    raise recv.error
            if self.is_sequential() and self.sources[self.arrived] >= 0:
                self._count_rows(entry)
            self.arrived += 1
        return None

    def _count_rows(self, entry: Any) -> cython.int:
        payload: Payload | None = None
        if isinstance(entry, CollectiveRecv):
            payload, entry = (
                cython.cast(CollectiveRecv, entry).payload,
                cython.cast(CollectiveRecv, entry).value,
            )
        if payload is None:
            self.rows_filled += array_nbytes(entry) // self.row_nbytes
        elif payload.form == PICKLED:
            self.late_out, self.late_from, self.out = self.out, self.arrived, None
        else:
            self.rows_filled += 1 if payload.form == PACKED else payload.nbytes // self.row_nbytes
        return 0

    def results(self, copies: list[Any] | None) -> list[Any]:
        """Return the values, in `out`. `copies` is as for `fill`."""
        results: list[Any] = self.entries[:]
        rows: cython.Py_ssize_t = self.rows_filled
        index: cython.Py_ssize_t
        for index in range(len(results)):
            value, out = results[index], None
            if self.late_out is None and not isinstance(value, CollectiveRecv):
                continue
            if isinstance(value, CollectiveRecv):
                recv: CollectiveRecv = value
                value, out = recv.outcome(), recv.out
            if self.late_out is None or index < self.late_from:
                results[index] = fill(out, value, copies)
            elif self.sources[index] < 0:
                results[index] = self.late_out[:0] if self.end_to_end else self.late_out[index]
            elif self.end_to_end:
                results[index] = fill(self.late_out[rows:], value, copies)
                rows += len(results[index])
            else:
                results[index] = fill(self.late_out[index, ...], value, copies)
        return results

    def abandon(self) -> cython.int:
        if self.out is not None or self.late_out is not None:
            self.out = self.late_out = None
            self.entries = [e.copy() if type(e) is _ndarray else e for e in self.entries]
        return 0


def output_in(
    collective: Collective, out: Any, sources: list[Any], own: Any, same: cython.bint
) -> GatherOutput:
    """Check `out`, and return where the collective's values go.

    `own` is what this rank sends: with `same` one value, and else a sequence of them.
    """
    output: GatherOutput = GatherOutput.__new__(GatherOutput)
    output.sources = sources
    output.entries = []
    output.in_the_way = []
    output.out = out = check_out(out)
    collective.output = output
    if out is None:
        return output
    memory = view_of(out)
    if memory is None and isinstance(out, _ndarray):
        memory, output.late_out, output.out = np.asarray(out), out, None
    if isinstance(out, dict) or (memory is not None and not array_ndim(memory)):
        raise ArgumentTypeError(f"out is {describe(out)}. Pass a list of arrays, or one array.")
    if memory is not None and (array_ndim(memory) == 1 or _are_rows_of(memory, own, same)):
        output.end_to_end = True
        output.row_nbytes = max(array_nbytes(memory) // max(len(memory), 1), 1)
    elif len(out) != len(sources):
        raise TruncationError(_no_room(out, len(sources)))
    return output


@cython.cfunc
def _are_rows_of(memory: Any, own: Any, same: cython.bint) -> cython.bint:
    """Say whether this rank's value is some rows of an `out`. The others' then must be, too."""
    if type(own) is _ndarray and array_ndim(own) != array_ndim(memory) + (not same):
        return False
    shape = getattr(own if same or not len(own) else own[0], "shape", ())
    return len(shape) == array_ndim(memory) and tuple(shape[1:]) == memory.shape[1:]


def _no_room(out: Any, count: int) -> str:
    text = f"out is {describe(out)}, but {count} values will come, one from each rank. "
    if isinstance(out, list | tuple):
        return f"{text}Give it {count} entries, or pass one array."
    rows = ", ".join(map(str, out.shape[1:]))
    return (
        f"{text}For one row each, give it {count} rows. To lay them end to end, send arrays of "
        f"shape (k, {rows}), where k may differ by rank, or pass out.reshape(-1)."
    )


def make_way(collective: Collective, payloads: list[Payload]) -> cython.bint:
    """Move the payloads, a step at a time, to private memory. Say whether all have moved."""
    while payloads and payloads[-1].privatize():
        payloads.pop()
        if payloads and collective.context.session.engine.overdue():
            break
    return not payloads


def take(collective: Collective, payload: Payload, out: Any, source: cython.long) -> Any:
    """Return a copy of a value that is at hand, in `out` if given, or a receive that gives it."""
    if out is None:
        if not payload.indirect and payload.nbytes <= INLINE_COPY_BYTES:
            value = read_simple(payload.form, payload.address, payload.nbytes)
            if value is not ...:
                return value
    elif not collective.released and copy_at_once(payload, out):
        return out
    return collective.copy(payload, out, source)


async def collect(collective: Collective, output: GatherOutput) -> Any:
    """Take each value that is still to come: from this rank, the segment or a message."""
    while output.in_the_way and not make_way(collective, output.in_the_way):
        await collective.pause()
    early: dict[int, CollectiveRecv] | None = None
    source: cython.long
    while collective.missing:
        if collective.by_message and not output.is_sequential():  # A late rank holds up no sender.
            early = early or {}
            for source in output.sources:
                if collective.by_message >> source & 1 and source not in early:
                    out = None if output.out is None else item_at(output.out, source)
                    early[source] = collective.receive(source, out)
        await collective.arrival()
    rank: cython.long = collective.context.rank
    recv: CollectiveRecv | None
    while True:
        index: cython.Py_ssize_t = len(output.entries)
        if index == len(output.sources) or output.is_sequential():
            recv = output.missing()
            if recv is not None:
                await recv
                continue
            if index == len(output.sources):
                break
        source = output.sources[index]
        if output.local is not None and output.local[index] is not None:
            output.hold(collective, output.local[index])
        elif source == rank and output.local is None:
            output.hold(collective, output.own)
        elif source < 0:
            output.entries.append(output.out[:0] if output.is_sequential() else output.next_out())
        elif collective.segment is not None and not collective.by_message >> source & 1:
            output.hold(collective, collective.segment.record(collective, source, rank))
        elif early is not None and source in early:
            output.entries.append(early[source])
        else:
            output.entries.append(collective.receive(source, output.next_out()))
    await collective.drain()
    copies: list[Any] = []
    results = output.results(copies)
    return await _once_copied(collective, output, results, copies) if copies else results


async def _once_copied(
    collective: Collective, output: GatherOutput, results: Any, copies: Any
) -> Any:
    if await copy_in_steps(collective, copies):
        return results
    for entry in output.entries:
        if (
            isinstance(entry, CollectiveRecv)
            and cython.cast(CollectiveRecv, entry).payload is not None
        ):
            # Its value may have been a view of `out`.
            cython.cast(CollectiveRecv, entry).decoded = False
    return output.results(None)
