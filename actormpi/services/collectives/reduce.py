"""Reduce up a tree, segment by segment, each child at its own pace.

Children are folded in the order of the plan, unless order cannot change the result or the
user has waived it. A segment that comes out of turn is parked, so a slow child holds up its
siblings only once `MAX_PARKED_BYTES` bytes are parked.
"""

from __future__ import annotations

from collections import deque
from typing import Any

import cython
from cython.cimports.actormpi.base.operation import DONE
from cython.cimports.actormpi.services.collectives.collective import has_room
from cython.cimports.actormpi.services.collectives.context import (
    IN_ORDER,
    ISEND,
    RECV_REDUCE,
    REDUCTION,
    SEND,
)
from cython.cimports.actormpi.services.collectives.operands import parts_of

from actormpi.actor.routine import Event
from actormpi.base.operation import Operation
from actormpi.services.collectives.collective import Collective
from actormpi.services.collectives.context import CollectiveContext, Plan
from actormpi.services.collectives.operands import deliver
from actormpi.services.collectives.partial import ArrayPartial, Partial

MAX_PARKED_BYTES = cython.declare(cython.Py_ssize_t, 8 << 20)


def plan_reduction(collective: Collective) -> Plan:
    assert collective.op is not None
    purpose: cython.int = REDUCTION if collective.op.commute else IN_ORDER
    plan: Plan = collective.coll.plan(purpose, collective.root)
    collective.dependents = plan.above
    return plan


async def reduce_up(collective: Collective, whole: Partial, plan: Plan) -> Any:
    partial: Partial
    for partial in parts_of(whole):
        if is_segmented(partial):
            await gather_up(cython.cast(ArrayPartial, partial), plan)
            continue
        await follow(partial, plan.steps)
        await partial.keep()
    await collective.drain()
    return await deliver(whole) if plan.parent < 0 else None


async def follow(partial: Partial, steps: list[int]) -> None:
    """Take steps as `steps.py` lists them."""
    send: Operation = DONE
    step: cython.long
    for step in steps:
        if step & 3 == ISEND:
            send = partial.send(step >> 2)
        elif step & 3 == SEND:
            leaf: cython.bint = step == steps[0]
            await partial.send(step >> 2, leaf and partial.collective.coll.synchronous)
        else:
            await (
                partial.recv_reduce(step >> 2)
                if step & 3 == RECV_REDUCE
                else partial.recv(step >> 2)
            )
            await send


def is_segmented(partial: Partial) -> cython.bint:
    """Say whether a partial goes through trees in segments. The answer is the same on all ranks."""
    coll: CollectiveContext = partial.collective.coll
    return partial.nbytes > coll.segment_size and (coll.cuts or not partial.portable)


async def gather_up(partial: ArrayPartial, plan: Plan) -> None:
    """Fold the children's segments into this rank's, and pass each one to the parent."""
    collective: Collective = partial.collective
    coll: CollectiveContext = collective.coll
    size: cython.Py_ssize_t = partial.segment_size()
    count: cython.Py_ssize_t = -(-partial.nbytes // size)
    children: cython.Py_ssize_t = len(plan.children)
    # Each segment that is begun may take scratch for each child's part, and for its sums.
    places: cython.Py_ssize_t = max(children + (partial.result_buffer is None), 1)
    horizon: cython.Py_ssize_t = max(-(-MAX_PARKED_BYTES // size // places), 2)
    if coll.settings.segment_size is not None:
        horizon = max(horizon, coll.max_receives)
    if partial.result_buffer is not None and partial.is_unordered():
        horizon = count  # Nothing is parked for long, and the sums need no scratch.
    event: Event = Event.__new__(Event)
    segments: dict[int, ArrayPartial] = {}  # Those that are begun and not yet passed on.
    posted: list[int] = [0] * children
    receives: list[deque[Operation]] = [deque() for _ in plan.children]
    sends: deque[Operation] = deque()
    passed: cython.Py_ssize_t = 0
    turn: cython.Py_ssize_t
    index: cython.Py_ssize_t
    segment: ArrayPartial
    while passed < count:
        for turn in range(children):
            while has_room(receives[turn], coll.max_receives):
                index = posted[turn]
                if index == min(count, passed + horizon):
                    break
                segment = _segment(segments, partial, index, size)
                receives[turn].append(
                    event.set_after(segment.recv_reduce_in_turn(plan.children[turn], turn))
                )
                posted[turn] = index + 1
        if has_room(sends, coll.max_sends):
            segment = _segment(segments, partial, passed, size)
            if segment.folded == children:
                if plan.parent < 0:
                    sends.append(event.set_after(segment.keep()))
                else:
                    first: cython.bint = not children and passed < coll.max_sends
                    sends.append(
                        event.set_after(segment.send(plan.parent, coll.synchronous and first))
                    )
                del segments[passed]
                passed += 1
                event.set()
        await collective.yield_if_overdue(event.wait())
    for send in sends:
        await send
    if plan.parent < 0 and partial.result_buffer is not None:
        partial.accumulator = partial.result_buffer


@cython.cfunc
def _segment(
    segments: dict[int, ArrayPartial],
    partial: ArrayPartial,
    index: cython.Py_ssize_t,
    size: cython.Py_ssize_t,
) -> ArrayPartial:
    if index not in segments:
        segments[index] = partial.segment(index * size, size)
    return segments[index]
