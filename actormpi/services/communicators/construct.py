"""The collectives that make communicators: rank 0 chooses each one's context and members.

Members are world ranks, as a range or a tuple. The actors of a process share one tuple, and
a rank is sent only what its subtree needs, so memory grows in step with the ranks.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable, Sequence
from typing import Any

import cython
from cython.cimports.actormpi.base.codec import encode
from cython.cimports.actormpi.services.collectives.context import BROADCAST

from actormpi.services.collectives.collective import Collective, Piece
from actormpi.services.collectives.context import Plan

Build = Callable[[int, Sequence[int], int], Any]  # Makes a communicator.


def compact(ranks: list[Any]) -> Any:
    """Return distinct ranks as a range if they form one, and else as a tuple."""
    count: cython.Py_ssize_t = len(ranks)
    first: cython.long = ranks[0] if count else 0
    step: cython.long = ranks[1] - ranks[0] if count > 1 else 1
    index: cython.Py_ssize_t
    for index in range(2, count):
        if ranks[index] != first + index * step:
            return tuple(ranks)
    return range(first, first + count * step, step)


async def duplicate(collective: Collective, build: Build, confirm: cython.bint = False) -> Any:
    """Return `build(context_id, members, rank)`, with a new context and the same ranks.

    With `confirm`, it waits for all ranks, so none succeeds if any signature differs.
    """
    plan: Plan = collective.coll.plan(BROADCAST, 0)
    if confirm:
        for child in plan.children:
            await collective.receive(child)
        if plan.parent >= 0:
            collective.send(plan.parent, encode(b""))
    if plan.parent < 0:
        context_id = collective.coll.actor.new_context_id()
    else:
        piece: Piece = collective.receive(plan.parent)
        await piece
        context_id = piece.result()
    for child in plan.children:
        collective.send(child, encode(context_id))
    await collective.drain()
    return build(context_id, collective.context.members, collective.context.rank)


async def gather_and_decide(
    collective: Collective, entry: Any, decide: Callable[[Collective, list[Any]], list[Any]]
) -> Any:
    """Bring all ranks' entries to rank 0, and return this rank's item of what that decides.

    Entries and items are plain data.
    """
    plan: Plan = collective.coll.plan(BROADCAST, 0)
    entries = {collective.context.rank: entry}
    subtrees = []
    piece: Piece
    for child in plan.children:
        piece = collective.receive(child)
        await piece
        below = marshal.loads(piece.result())
        entries.update(below)
        subtrees.append((child, below))
    if plan.parent < 0:
        items = decide(collective, [entries[rank] for rank in range(len(entries))])
    else:
        _give(collective, plan.parent, entries)
        piece = collective.receive(plan.parent)
        await piece
        items = marshal.loads(piece.result())
    for child, below in subtrees:
        _give(collective, child, {rank: items[rank] for rank in below})
    await collective.drain()
    return items[collective.context.rank]


async def divide(collective: Collective, color: Any, key: Any, build: Build) -> Any:
    """Return `build(context_id, members, rank)` for the ranks of this color, if there is one."""
    place = await gather_and_decide(collective, (color, key), _partition)
    if place is None:
        return None
    context_id, members, rank = place
    return build(context_id, range(*members) if type(members) is list else members, rank)


def _partition(collective: Collective, entries: list[Any]) -> list[Any]:
    colors: dict[int, list[tuple[int, int]]] = {}
    for rank, (color, key) in enumerate(entries):
        if color is not None:
            colors.setdefault(color, []).append((key, rank))
    places: list[Any] = [None] * len(entries)
    for ranks in colors.values():
        ranks.sort()
        members = compact([collective.context.world_rank(rank) for _, rank in ranks])
        if type(members) is range:
            members = [members.start, members.stop, members.step]  # marshal knows no range.
        context_id = collective.coll.actor.new_context_id()
        for position, (_, rank) in enumerate(ranks):
            places[rank] = context_id, members, position
    return places


@cython.cfunc
def _give(collective: Collective, rank: cython.long, value: Any) -> cython.int:
    """Send a value with `marshal`, which keeps shared parts shared."""
    collective.send(rank, encode(marshal.dumps(value)))
    return 0
