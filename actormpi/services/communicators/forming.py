"""The collectives that make communicators: rank 0 chooses each one's context and members.

Members are world ranks, as a range or a tuple. The actors of a process share one tuple, and
a rank is sent only what its subtree needs, so memory grows in step with the ranks.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable, Sequence
from typing import Any

import cython

from actormpi.actor.actor import Actor
from actormpi.actor.channel import Scope
from actormpi.services.collectives.collective import Collective, Piece
from actormpi.services.collectives.team import Plan

if not cython.compiled:
    from actormpi.base.codec import encode
    from actormpi.services.collectives.team import BROADCAST

Build = Callable[[int, Sequence[int], int], Any]  # Makes a communicator.
_HANDED = "handed over"  # With a session's index, a key in `Actor.services`.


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
    """Return `build(context, members, rank)`, with a new context and the same ranks.

    With `confirm`, it waits for all ranks, so none succeeds if any signature differs.
    """
    plan: Plan = collective.team.plan(BROADCAST, 0)
    if confirm:
        for child in plan.children:
            await collective.receive(child)
        if plan.parent >= 0:
            collective.send(plan.parent, encode(b""))
    if plan.parent < 0:
        context = collective.team.actor.new_context()
    else:
        piece: Piece = collective.receive(plan.parent)
        await piece
        context = piece.result()
    for child in plan.children:
        collective.send(child, encode(context))
    await collective.drain()
    return build(context, collective.channel.members, collective.channel.rank)


async def convene(
    collective: Collective, entry: Any, decide: Callable[[Collective, list[Any]], list[Any]]
) -> Any:
    """Bring all ranks' entries to rank 0, and return this rank's item of what that decides.

    Entries and items are plain data.
    """
    plan: Plan = collective.team.plan(BROADCAST, 0)
    entries = {collective.channel.rank: entry}
    subtrees = []
    piece: Piece
    for child in plan.children:
        piece = collective.receive(child)
        await piece
        below = _taken(collective, child, piece)
        entries.update(below)
        subtrees.append((child, below))
    if plan.parent < 0:
        items = decide(collective, [entries[rank] for rank in range(len(entries))])
    else:
        _give(collective, plan.parent, entries)
        piece = collective.receive(plan.parent)
        await piece
        items = _taken(collective, plan.parent, piece)
    for child, below in subtrees:
        _give(collective, child, {rank: items[rank] for rank in below})
    await collective.drain()
    return items[collective.channel.rank]


async def divide(collective: Collective, color: Any, key: Any, build: Build) -> Any:
    """Return `build(context, members, rank)` for the ranks of this color, if there is one."""
    place = await convene(collective, (color, key), _partition)
    if place is None:
        return None
    context, members, rank = place
    return build(context, range(*members) if type(members) is list else members, rank)


def discard_handed(actor: Actor, scope: Scope) -> None:
    """Drop what was handed to a rank whose collective failed before it could take that."""
    actor.services.pop((_HANDED, scope.index), None)


def _partition(collective: Collective, entries: list[Any]) -> list[Any]:
    colors: dict[int, list[tuple[int, int]]] = {}
    for rank, (color, key) in enumerate(entries):
        if color is not None:
            colors.setdefault(color, []).append((key, rank))
    places: list[Any] = [None] * len(entries)
    for ranks in colors.values():
        ranks.sort()
        members = compact([collective.channel.world_rank(rank) for _, rank in ranks])
        if type(members) is range:
            members = [members.start, members.stop, members.step]  # marshal knows no range.
        context = collective.team.actor.new_context()
        for position, (_, rank) in enumerate(ranks):
            places[rank] = context, members, position
    return places


@cython.cfunc
def _shelf(collective: Collective, giver: cython.long, taker: cython.long) -> Any:
    """Return where a value is left for `taker`, or None if `giver` is in another process."""
    node = collective.team.actor.node
    there: cython.long = collective.channel.world_rank(taker)
    if node.routes[there] is not node.routes[collective.channel.world_rank(giver)]:
        return None
    actor: Actor = cython.cast(Actor, node.actors[there - node.first])
    return actor.services.setdefault((_HANDED, collective.channel.scope.index), {})


@cython.cfunc
def _give(collective: Collective, rank: cython.long, value: Any) -> cython.int:
    """Send a value, or within a process hand it over as it is. `marshal` keeps shared parts."""
    shelf = _shelf(collective, collective.channel.rank, rank)
    if shelf is not None:
        shelf[collective.context, collective.tag, collective.channel.rank] = value
    collective.send(rank, encode(marshal.dumps(value) if shelf is None else b""))
    return 0


@cython.cfunc
def _taken(collective: Collective, rank: cython.long, piece: Piece) -> Any:
    shelf = _shelf(collective, rank, collective.channel.rank)
    if shelf is None:
        return marshal.loads(piece.result())
    return shelf.pop((collective.context, collective.tag, rank))
