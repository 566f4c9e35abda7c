"""The collectives that make communicators: rank 0 chooses each one's context and members.

Members are world ranks, as a range or a tuple. They travel only between processes, and the
actors of a process share one tuple, so memory grows in step with the ranks.
"""

from __future__ import annotations

import marshal
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import cython
from cython.cimports.actormpi.base.codec import encode
from cython.cimports.actormpi.services.collectives.context import BROADCAST

from actormpi.base.errors import CollectiveMismatchError
from actormpi.base.settings import Settings
from actormpi.services.collectives.allreduce import barrier
from actormpi.services.collectives.collective import Collective, CollectiveRecv
from actormpi.services.collectives.context import Plan
from actormpi.services.collectives.layout import Groups

Build = Callable[[int, Sequence[int], int], Any]  # Makes a communicator.
# Takes all ranks' entries, adds any new groups, and returns each rank's place: its new
# context id and rank, or None.
Decide = Callable[[Collective, list[Any], Groups], list[Any]]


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
        recv: CollectiveRecv = collective.receive(plan.parent)
        await recv
        context_id = recv.result()
    for child in plan.children:
        collective.send(child, encode(context_id))
    await collective.drain()
    return build(context_id, collective.context.members, collective.context.rank)


async def split(collective: Collective, color: Any, key: Any, build: Build) -> Any:
    """Return `build(context_id, members, rank)` for the ranks of this color, if there is one."""
    groups = Groups()
    if len(collective.coll.actor.node.ranks) > 1:
        # Rank 0 decides only when all have called, so all actors of a process hold the same table.
        call = collective.context.context_id, collective.tag
        groups = collective.coll.layouts.splits.setdefault(call, groups)
    place = await _gather_and_decide(collective, (color, key), _partition, groups)
    return None if place is None else build(place[0], groups[place[0]], place[1])


def split_shared(collective: Collective, build: Build) -> Any:
    layout = collective.coll.layout()
    if layout.one_host:
        return duplicate(collective, build)
    return split(collective, layout.hosts[collective.context.rank], 0, build)


def create(collective: Collective, members: Sequence[int], build: Build) -> Any:
    """Split by the group that each rank passes, and check that all of its members passed it."""

    def check_and_build(context_id: int, found: Sequence[int], rank: int) -> Any:
        if found != members:
            raise CollectiveMismatchError(
                f"only the world ranks {list(found)!r:.200} passed the group of world ranks "
                f"{list(members)!r:.200}. All of its members must belong to this communicator, "
                "and pass the same group."
            )
        return build(context_id, found, rank)

    rank = collective.coll.actor.rank
    if rank not in members:
        return split(collective, None, 0, build)
    return split(collective, hash(tuple(members)), members.index(rank), check_and_build)


async def graph(
    collective: Collective, sources: Sequence[int], destinations: Sequence[int], build: Build
) -> Any:
    place = await _gather_and_decide(collective, (sources, destinations), _check_edges, Groups())
    return build(place[0], collective.context.members, collective.context.rank)


async def change_settings(
    collective: Collective, after: Settings, replace: Callable[[Settings, Settings], None]
) -> None:
    """Call `replace(before, after)` at once, and undo that unless all ranks do the same."""
    before = collective.coll.settings
    replace(before, after)
    collective.subject = {"info": after.info()}
    collective.sign(after.digest)
    try:
        await barrier(collective, None, None)
    except BaseException:  # Another rank's failure closes this coroutine.
        replace(after, before)
        raise


async def _gather_and_decide(
    collective: Collective, entry: Any, decide: Decide, groups: Groups
) -> Any:
    """Bring all ranks' entries to rank 0, and return the place that it decides on for this rank.

    Entries are plain data. `groups` gets the members of this process's new communicators.
    """
    plan: Plan = collective.coll.plan(BROADCAST, 0)
    rank: cython.long = collective.context.rank
    entries = {rank: entry}
    subtrees = []
    recv: CollectiveRecv
    for child in plan.children:
        recv = collective.receive(child)
        await recv
        below = marshal.loads(recv.result())
        entries.update(below)
        subtrees.append((child, below))
    if plan.parent < 0:
        places = decide(collective, [entries[each] for each in range(len(entries))], groups)
    else:
        collective.send(plan.parent, encode(marshal.dumps(entries)))
        recv = collective.receive(plan.parent)
        await recv
        places, lists = marshal.loads(recv.result())
        for context_id, members in lists.items():
            groups[context_id] = range(*members) if type(members) is list else members
    processes = collective.coll.layout().processes
    for child, below in subtrees:
        theirs = {each: places[each] for each in below}
        lists = {} if processes[child] == processes[rank] else _groups_of(theirs, groups)
        collective.send(child, encode(marshal.dumps((theirs, lists))))
    await collective.drain()
    return places[rank]


def _groups_of(places: dict[int, Any], groups: Groups) -> dict[int, Any]:
    """Return the groups that these places are in. `marshal` knows no range, so that is a list."""
    needed = {place[0]: groups[place[0]] for place in places.values() if place and groups}
    return {
        context_id: [each.start, each.stop, each.step] if isinstance(each, range) else each
        for context_id, each in needed.items()
    }


def _partition(collective: Collective, entries: list[Any], groups: Groups) -> list[Any]:
    colors: dict[int, list[tuple[int, int]]] = {}
    for rank, (color, key) in enumerate(entries):
        if color is not None:
            colors.setdefault(color, []).append((key, rank))
    places: list[Any] = [None] * len(entries)
    for ranks in colors.values():
        ranks.sort()
        context_id = collective.coll.actor.new_context_id()
        groups[context_id] = compact([collective.context.world_rank(rank) for _, rank in ranks])
        for position, (_, rank) in enumerate(ranks):
            places[rank] = context_id, position
    return places


def _check_edges(collective: Collective, entries: list[Any], groups: Groups) -> list[Any]:
    """Give every rank the new context, if both ends of each edge have listed it."""
    sent = [(rank, dest) for rank, (_, dests) in enumerate(entries) for dest in dests]
    taken = [(source, rank) for rank, (sources, _) in enumerate(entries) for source in sources]
    if sorted(sent) != sorted(taken):
        out, into = Counter(sent), Counter(taken)
        source, dest = edge = min((out - into) + (into - out))
        raise CollectiveMismatchError(
            f"rank {source} lists rank {dest} as a destination {out[edge]} time(s), but rank "
            f"{dest} lists rank {source} as a source {into[edge]} time(s)."
        )
    context_id = collective.coll.actor.new_context_id()
    return [(context_id, rank) for rank in range(len(entries))]
