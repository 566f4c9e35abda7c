"""Reductions whose result differs by rank: scan, exscan and reduce_scatter.

Each folds in only neighbouring runs of ranks, so operands stay in rank order for any op.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import cython
from cython.cimports.actormpi.base.out_buffers import check_out, overlaps
from cython.cimports.actormpi.services.collectives.context import FAN_IN
from cython.cimports.actormpi.services.collectives.exchange import one_each
from cython.cimports.actormpi.services.collectives.operands import operand, parts_of

from actormpi.actor.filling import fill_in_steps
from actormpi.services.collectives.collective import Collective
from actormpi.services.collectives.context import Plan
from actormpi.services.collectives.exchange import own_row
from actormpi.services.collectives.operands import Bundle, deliver
from actormpi.services.collectives.partial import ArrayPartial, Partial
from actormpi.services.collectives.reduce import follow


async def scan_by_doubling(whole: Partial, plan: Plan) -> Any:
    collective: Collective = whole.collective
    partial: Partial
    for partial in _segments(whole):
        await follow(partial, plan.steps)
        await collective.yield_if_overdue(partial.keep())
        if collective.sends:  # A segment at a time keeps the scratch memory small.
            await collective.sends[-1]
    await collective.drain()
    if plan.yields:
        return await deliver(whole)


@cython.cfunc
def _segments(whole: Partial) -> Any:
    if isinstance(whole, Bundle) or whole.nbytes > whole.collective.coll.segment_size:
        return _cut(parts_of(whole))
    return (whole,)


def _cut(partials: list[Partial]) -> Iterator[Partial]:
    partial: Partial
    for partial in partials:
        if not partial.nbytes:
            yield partial
            continue
        array: ArrayPartial = cython.cast(ArrayPartial, partial)
        for start in range(0, array.nbytes, array.segment_size()):
            yield array.segment(start, array.segment_size())


def deal_operands(collective: Collective, items: Any, out: Any) -> tuple[Any, Any]:
    """Send each rank its item of a reduce_scatter, signed with that item's own form.

    Return this rank's own partial, and an `out` that may be written only at the very end.
    """
    rank: cython.long = collective.context.rank
    size: cython.long = collective.context.size
    one_each(items, size)
    later = None
    if out is items:
        out = own_row(items, rank)
    elif out is not None and overlaps(items, out):
        later, out = check_out(out, True), None
    common: cython.uint = collective.signature
    operands = []
    step: cython.long
    for step in range(1, size + 1):
        collective.signature = common
        whole: Partial = operand(collective, items[(rank + step) % size], out, step == size)
        operands.append((whole, collective.signature))
    if collective.use_segment():
        collective.segment.skip(collective, collective.others())
    partial: Partial
    for step in range(1, size):
        whole, collective.signature = operands[step - 1]
        for partial in parts_of(whole):
            partial.send((rank + step) % size)
    whole, collective.signature = operands[-1]
    collective.common = common
    return whole, later


async def fold_dealt(collective: Collective, whole: Partial, out: Any) -> Any:
    while collective.missing:
        await collective.arrival()
    source: cython.long
    for source in range(0 if collective.segment is None else collective.context.size):
        if (collective.others() & ~collective.by_message) >> source & 1:
            collective.segment.entry(collective, source, 0)  # Its signature differs, so it raises.
    partial: Partial
    for partial in parts_of(whole):
        await follow(partial, collective.coll.plan(FAN_IN, 0).steps)
        await partial.keep()
    await collective.drain()
    result = await deliver(whole)
    if out is None:
        return result
    return await fill_in_steps(collective, out, result)
