"""Allreduce and barrier: reduce up to the leaders, combine among them, and go back down.

The leaders are one rank of each host, or on one host one rank of each process. They combine

    small values   by recursive doubling: log n steps, in which partners compute the same bits
    middle sizes   by recursive halving: the same sums in 2 log n steps, each made by one rank
    large arrays   round a ring: 2 (n - 1) steps, in which each rank sends 2 (n - 1) / n of it

Where neither would give all ranks the same bits in rank order, rank 0 is the only leader.
"""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.actormpi.services.collectives.between_hosts import is_striped
from cython.cimports.actormpi.services.collectives.context import (
    ALL_BY_TREE,
    ALL_IN_ORDER,
    DOUBLING,
    RING,
)
from cython.cimports.actormpi.services.collectives.operands import parts_of
from cython.cimports.actormpi.services.collectives.reduce import is_segmented

from actormpi.base.operation import Operation
from actormpi.services.collectives.between_hosts import allreduce_in_stripes
from actormpi.services.collectives.broadcast import spread
from actormpi.services.collectives.collective import Collective
from actormpi.services.collectives.context import CollectiveContext, Plan
from actormpi.services.collectives.operands import deliver
from actormpi.services.collectives.partial import ArrayPartial, Partial
from actormpi.services.collectives.reduce import follow, gather_up
from actormpi.services.collectives.steps import across


def barrier(collective: Collective, data: None, out: None) -> Any:
    nothing: Partial = Partial.__new__(Partial)
    nothing.collective = collective
    nothing.portable = nothing.commutes = True
    return combine(collective, nothing)


async def combine(collective: Collective, whole: Partial, given: Plan | None = None) -> Any:
    """Give every rank the reduction of `whole`, by the `given` plan or else by the best one."""
    partial: Partial
    for partial in parts_of(whole):
        if is_striped(partial):
            await allreduce_in_stripes(cython.cast(ArrayPartial, partial))
            continue
        plan: Plan = _plan_for(partial) if given is None else given
        if _goes_round(partial) or _halves(partial) or is_segmented(partial):
            await _in_stages(cython.cast(ArrayPartial, partial), plan)
        else:
            await follow(partial, plan.steps)
            await partial.keep()
    await collective.drain()
    return await deliver(whole)


def _goes_round(partial: Partial) -> cython.bint:
    partial.collective.coll.on_one_host()  # The layout settles `ring_from`.
    # A ring of two never wraps round, so it keeps the order of operands.
    in_order: cython.bint = partial.commutes or partial.collective.context.size == 2
    return in_order and partial.nbytes >= partial.collective.coll.ring_from


def _halves(partial: Partial) -> cython.bint:
    return partial.commutes and partial.nbytes >= partial.collective.coll.halving_from


def _plan_for(partial: Partial) -> Plan:
    collective: Collective = partial.collective
    if _goes_round(partial):
        return collective.coll.plan(RING, 0)
    if partial.portable or _halves(partial):
        return collective.coll.plan(DOUBLING, 0)
    return collective.coll.plan(ALL_BY_TREE if partial.commutes else ALL_IN_ORDER, 0)


async def _in_stages(partial: ArrayPartial, plan: Plan) -> None:
    assert partial.result_buffer is not None
    in_tree: cython.bint = plan.parent >= 0 or len(plan.children) > 0
    if in_tree:
        await gather_up(partial, plan)
    if plan.parent < 0:
        if _goes_round(partial):
            await _ring(partial, plan.peers)
        elif _halves(partial):
            await _halve(partial, plan.peers)
        else:
            await follow(partial, across(plan.peers))
        await partial.keep()
    if in_tree:
        await spread(partial.collective, plan, partial.result_buffer, partial.segment_size())


async def _halve(partial: ArrayPartial, partners: list[int]) -> None:
    """Reduce one half with the first partner and then with the rest, and swap the results."""
    if partners:
        partner: cython.long = partners[0]
        half: cython.Py_ssize_t = partial.nbytes // partial.kernel.itemsize // 2
        half *= partial.kernel.itemsize
        ours: ArrayPartial = partial.segment(0, half)
        theirs: ArrayPartial = partial.segment(half, partial.nbytes)
        if partner < partial.collective.context.rank:
            ours, theirs = theirs, ours
        send: Operation = theirs.send(partner)
        await ours.recv_reduce(partner)
        await send
        await ours.keep()
        ours.accumulator = ours.result_buffer  # type: ignore[assignment]
        await _halve(ours, partners[1:])
        send = ours.send(partner)
        await theirs.recv(partner)
        await send
        partial.accumulator = partial.result_buffer  # type: ignore[assignment]


async def _ring(partial: ArrayPartial, ring: list[int]) -> None:
    """Reduce each block on its way round the ring, and then send the finished blocks round.

    The array is taken a block for each rank at a time, so that all stays in the cache.
    """
    collective: Collective = partial.collective
    coll: CollectiveContext = collective.coll
    size: cython.Py_ssize_t = len(ring)
    if size == 1:
        return
    position: cython.Py_ssize_t = ring.index(collective.context.rank)
    left, right = ring[position - 1], ring[(position + 1) % size]
    itemsize: cython.Py_ssize_t = partial.kernel.itemsize
    rounds: cython.Py_ssize_t = -(-partial.nbytes // size // min(coll.ring_block, partial.nbytes))
    length: cython.Py_ssize_t = -(-partial.nbytes // itemsize // size // rounds) * itemsize
    start: cython.Py_ssize_t
    step: cython.Py_ssize_t
    for start in range(0, partial.nbytes, size * length):
        block: ArrayPartial = partial.segment(start + position * length, length)
        for step in range(1, 2 * size - 1):
            send: Operation = block.send(right)
            block = partial.segment(start + (position - step) % size * length, length)
            await collective.yield_if_overdue(
                block.recv_reduce(left) if step < size else block.recv(left)
            )
            await send
    partial.accumulator = partial.result_buffer  # type: ignore[assignment]
