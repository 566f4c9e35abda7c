"""Broadcast down a tree, segment by segment, each child at its own pace.

Only the root knows the value. A small one lies in the shared segment, or is the only message.
A large one is announced by a header, from which each rank learns its form and size. A value is
decoded once by each rank, and forwarded as the bytes that came.
"""

from __future__ import annotations

import struct
from collections import deque
from typing import Any

import cython
from cython.cimports.actormpi.base.array_types import is_mutable_array
from cython.cimports.actormpi.base.out_buffers import check_out, overlaps
from cython.cimports.actormpi.base.payload import of_bytes
from cython.cimports.actormpi.services.collectives.collective import has_room
from cython.cimports.actormpi.services.collectives.context import BROADCAST
from cython.cimports.actormpi.services.collectives.gather_output import take

from actormpi.actor.filling import fill_in_steps
from actormpi.actor.routine import Event
from actormpi.base.errors import ArgumentTypeError, MPIError, ProtocolError
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload
from actormpi.services.collectives.collective import Collective, CollectiveRecv
from actormpi.services.collectives.context import CollectiveContext, Plan

# A form that no value has. Its meta is the value's, and its body holds the rest.
HEADER = cython.declare(cython.int, 126)
_header = struct.Struct("=BQ")  # The value's form and size.


def bcast(collective: Collective, data: Any, out: Any) -> Any:
    if collective.context.rank != collective.root:
        plan: Plan = collective.coll.plan(BROADCAST, collective.root)
        collective.dependents = plan.children
        if out is None and is_mutable_array(data):
            raise ArgumentTypeError(
                "this rank is not the root, so the array passed as data would not be filled. "
                f"Write `await comm.bcast(array, {collective.root}, out=array)`, or pass None "
                "and use the result."
            )
        return from_root(collective, check_out(out), plan)
    payload: Payload = collective.encode(data)
    out = None if out is data else check_out(out)
    written: cython.bint = collective.use_segment() and collective.segment.put(
        collective, collective.others(), payload
    )
    if written and out is None:
        return collective.conclude(data)
    tree: Plan | None = None if written else collective.coll.plan(BROADCAST, collective.root)
    overlapping: cython.bint = payload.borrowed and overlaps(data, out)
    return originate(collective, tree, payload, data, out, overlapping)


async def originate(
    collective: Collective,
    plan: Plan | None,
    payload: Payload,
    data: Any,
    out: Any,
    overlapping: cython.bint,
) -> Any:
    while overlapping and not payload.privatize():
        await collective.pause()
    copy: CollectiveRecv | None = None if out is None else collective.copy(payload, out)
    borrowed: cython.bint = payload.borrowed
    size: cython.Py_ssize_t = 0 if plan is None else send_first(collective, plan, payload)
    if size and plan is not None:
        await spread(collective, plan, payload, size)
    if copy is not None:
        await copy
    await collective.drain()
    if copy is None and borrowed and collective.released:  # The caller may have reused `data`.
        copy = collective.copy(payload, None)
        await copy
    if copy is None:
        return data
    return await fill_in_steps(collective, copy.out, copy.outcome())


def from_root(collective: Collective, out: Any, plan: Plan | None) -> Any:
    """Return the coroutine that takes a broadcast's value, or with no `plan` a scatter's."""
    if collective.use_segment():
        if collective.expect(cython.cast(cython.size_t, 1) << collective.root):
            value = _take_record(collective, out)
            if not isinstance(value, CollectiveRecv):
                return collective.conclude(value)
            return _result_of(collective, value)
    elif plan is not None:
        return relay(collective, plan, expect(collective, plan, out), True)
    return _from_root(collective, out, plan)


async def _from_root(collective: Collective, out: Any, plan: Plan | None) -> Any:
    while collective.missing:
        await collective.arrival()
    if collective.segment is not None and not collective.by_message:
        value = _take_record(collective, out)
        return await _result_of(collective, value) if isinstance(value, CollectiveRecv) else value
    if plan is None:
        return await _result_of(collective, collective.receive(collective.root, out))
    return await relay(collective, plan, expect(collective, plan, out), True)


@cython.cfunc
def _take_record(collective: Collective, out: Any) -> Any:
    root: cython.long = collective.root
    record: Payload = collective.segment.record(collective, root, collective.context.rank)
    return take(collective, record, out, root)


async def _result_of(collective: Collective, recv: CollectiveRecv) -> Any:
    await recv
    await collective.drain()
    if recv.out is None:
        return recv.outcome()
    return await fill_in_steps(collective, recv.out, recv.outcome())


def expect(collective: Collective, plan: Plan, out: Any) -> BcastHeaderRecv:
    first: BcastHeaderRecv = BcastHeaderRecv.__new__(BcastHeaderRecv)
    first.out = out
    collective.post(first, plan.parent)
    return first


async def relay(
    collective: Collective, plan: Plan, first: BcastHeaderRecv, last: cython.bint
) -> Any:
    """Receive a broadcast and pass it on. If it is the `last` transfer, return the value."""
    await first
    assert first.payload is not None
    if first.is_header():
        first.unfold()
    size: cython.Py_ssize_t = send_first(collective, plan, first.payload)
    if size:
        await spread(collective, plan, first.payload, size)
    if not last:
        return None
    await collective.drain()
    if first.out is None:
        return first.outcome()
    return await fill_in_steps(collective, first.out, first.outcome())


class BcastHeaderRecv(CollectiveRecv):
    """The first message of a broadcast: the value, or its header."""

    def is_header(self) -> cython.bint:
        return self.payload is not None and self.payload.form == HEADER

    def unfold(self) -> cython.int:
        """Make room for the value that the header announces."""
        assert self.payload is not None
        if self.payload.nbytes != _header.size:
            raise ProtocolError(f"a broadcast's header has {self.payload.nbytes} bytes")
        form, nbytes = _header.unpack(self.payload.owner)
        return self.land(form, self.payload.meta, nbytes, None)


def send_first(collective: Collective, plan: Plan, payload: Payload) -> cython.Py_ssize_t:
    """Send the children a small value, or else a header and return the size of a segment."""
    coll: CollectiveContext = collective.coll
    size: cython.Py_ssize_t = coll.segment_size
    first: Payload = payload
    if payload.nbytes <= size or not plan.cuts:
        size = 0
    else:
        first = of_bytes(_header.pack(payload.form, payload.nbytes))
        first.form, first.meta = HEADER, payload.meta
    waits: cython.bint = coll.synchronous and plan.parent < 0 and not size
    waits |= collective.floods(first, len(plan.children))
    index: cython.Py_ssize_t
    for index in range(len(plan.children) - 1, -1, -1):
        collective.send(plan.children[index], first, waits)
    return size


async def spread(
    collective: Collective, plan: Plan, payload: Payload, size: cython.Py_ssize_t
) -> None:
    """Fill `payload` from the parent, and send each segment on as soon as a child has room."""
    coll: CollectiveContext = collective.coll
    count: cython.Py_ssize_t = -(-payload.nbytes // size)
    posted: cython.Py_ssize_t = 0 if plan.parent >= 0 else count
    event: Event = Event.__new__(Event)
    receives: deque[Operation] = deque()
    children: list[_Child] = [_Child(rank) for rank in reversed(plan.children)]
    child: _Child
    while True:
        while has_room(receives, coll.max_receives) and posted < count:
            segment: Payload = _segment(payload, posted, size)
            receives.append(event.set_after(collective.receive_into(plan.parent, segment)))
            posted += 1
            if collective.context.session.engine.overdue():
                event.set()
                break
        arrived: cython.Py_ssize_t = posted - len(receives)
        for child in children:
            # One segment for each child in turn, while that segment is in the cache.
            if child.sent < arrived and child.has_room(coll.max_sends):
                first: cython.bint = plan.parent < 0 and child.sent < coll.max_sends
                segment = _segment(payload, child.sent, size)
                send = collective.send(child.rank, segment, coll.synchronous and first)
                child.sends.append(event.set_after(send))
                child.sent += 1
                event.set()
        children = [child for child in children if child.sent < count and not child.broken]
        if arrived == count and not children:
            return
        await collective.yield_if_overdue(event.wait())


@cython.cclass
class _Child:
    """The segments that have gone to one child."""

    rank: cython.long
    sent: cython.Py_ssize_t
    sends: Any
    broken: cython.bint

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.sends = deque()

    @cython.cfunc
    def has_room(self, limit: cython.Py_ssize_t) -> cython.bint:
        try:
            return has_room(self.sends, limit)
        except MPIError:
            self.broken = True  # Its siblings go on, and `drain` raises the error.
            return False


@cython.cfunc
def _segment(payload: Payload, index: cython.Py_ssize_t, size: cython.Py_ssize_t) -> Payload:
    return payload.segment(index * size, min(size, payload.nbytes - index * size))
