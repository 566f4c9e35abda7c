"""Ordered sets of ranks, and the checks of arguments that list integers."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.services.communicators.construct import compact

from actormpi.base.errors import ArgumentError, ArgumentTypeError
from actormpi.base.status import PROC_NULL

MAX_RANKS = 2**31 - 1
MAX_AXES = 1024
_BOOLS = (int, np.integer, np.bool)


def integer(value: Any, name: str, error_class: str) -> Any:
    try:
        return value if type(value) is int else operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} must be an integer, not {value!r}.", error_class) from None


def integers(values: Any, name: str, error_class: str) -> list[Any]:
    try:
        return [value if type(value) is int else operator.index(value) for value in values]
    except TypeError:
        raise ArgumentTypeError(
            f"{name} must be a sequence of integers, not {values!r:.200}.", error_class
        ) from None


def ranks_below(size: cython.long, values: Any, name: str) -> list[Any]:
    ranks = integers(values, name, "ERR_RANK")
    for rank in ranks:
        if not 0 <= rank < size:
            raise ArgumentError(f"{name} holds {rank}, but ranks are 0 to {size - 1}.", "ERR_RANK")
    return ranks


def as_dims(dims: Any, size: cython.long) -> tuple[Any, ...]:
    """Return the extents of a grid that `size` ranks can fill."""
    extents = tuple(integers(dims, "dims", "ERR_DIMS"))
    ranks = math.prod(extents) if len(extents) <= MAX_AXES else 0
    if not 0 < ranks <= size or min(extents, default=0) < 0:
        raise ArgumentError(
            f"a grid of {extents!r:.200} cannot be made of {size} ranks. "
            f"dims_create({size}, {len(extents)}) gives one that can.",
            "ERR_DIMS",
        )
    return extents


def as_flags(values: Any, dims: tuple[Any, ...], name: str) -> tuple[Any, ...]:
    flags = list(values) if hasattr(values, "__iter__") else [None]
    if [flag for flag in flags if not isinstance(flag, _BOOLS) or flag not in (0, 1)]:
        raise ArgumentTypeError(f"{name} must be a bool for each axis, not {values!r}.", "ERR_DIMS")
    if len(flags) != len(dims):
        raise ArgumentError(f"{name} has {len(flags)} entries, for {len(dims)} axes.", "ERR_DIMS")
    return tuple([bool(flag) for flag in flags])


class Group:
    """Group(world_ranks=())\n--\n\nAn ordered set of ranks.

    `group[r]` is the world rank of the group's rank r. Groups come from `Comm.group` and
    from each other. They never change, and need no freeing.
    """

    _members: Sequence[int]  # In the form that `compact` gives.

    def __init__(self, world_ranks: Iterable[int] = ()) -> None:
        self._members = compact(_distinct(MAX_RANKS, world_ranks))

    def incl(self, ranks: Iterable[int]) -> Group:
        """Return the group of these ranks of this one, in the order given."""
        return group_of(
            compact([self._members[rank] for rank in _distinct(len(self._members), ranks)])
        )

    def excl(self, ranks: Iterable[int]) -> Group:
        """Return this group without these of its ranks."""
        return self.difference(self.incl(ranks))

    def union(self, other: Group) -> Group:
        """Return this group's members, followed by the rest of `other`'s."""
        rest = _filter(members_of(other), self._members, False)
        return group_of(compact([*self._members, *rest])) if rest else self

    def intersection(self, other: Group) -> Group:
        """Return the members that are in both, in this group's order."""
        return group_of(compact(_filter(self._members, members_of(other), True)))

    def difference(self, other: Group) -> Group:
        """Return the members that are not in `other`, in this group's order."""
        return group_of(compact(_filter(self._members, members_of(other), False)))

    def translate(self, ranks: Iterable[int], other: Group) -> list[int | None]:
        """Return what these ranks are in `other`: None if absent. `PROC_NULL` stays."""
        listed = integers(ranks, "ranks", "ERR_RANK")
        ranks_below(len(self), [rank for rank in listed if rank != PROC_NULL], "ranks")
        places = {member: rank for rank, member in enumerate(members_of(other))}
        return [rank if rank == PROC_NULL else places.get(self[rank]) for rank in listed]

    def index(self, world_rank: object) -> int:
        """Return a world rank's rank in this group, or raise `ValueError`."""
        if world_rank not in self._members:
            raise ArgumentError(f"world rank {world_rank!r} is not in this group.", "ERR_RANK")
        return self._members.index(world_rank)

    def count(self, world_rank: object) -> int:
        """Return 1 if the world rank is a member, and else 0."""
        return self._members.count(world_rank)

    def __getitem__(self, rank: Any) -> Any:
        if isinstance(rank, slice):
            return group_of(compact(list(self._members[rank])))
        return self._members[rank]

    def __reduce__(self) -> tuple[Any, ...]:
        return Group, (self._members,)

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[int]:
        return iter(self._members)

    def __contains__(self, world_rank: object) -> bool:
        return world_rank in self._members

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Group) and self._members == members_of(other)

    def __hash__(self) -> int:
        return hash(self._members)

    def __repr__(self) -> str:
        return f"<Group of world ranks {list(self._members)}>"


Sequence.register(Group)


def group_of(members: Sequence[int]) -> Group:
    """Return the group of members that are in `compact`'s form already."""
    group: Group = Group.__new__(Group)
    group._members = members
    return group


def members_of(group: object) -> Sequence[int]:
    if not isinstance(group, Group):
        raise ArgumentTypeError(
            f"a Group is needed, not a {type(group).__name__}. Use comm.group.incl(ranks).",
            "ERR_GROUP",
        )
    return cython.cast(Group, group)._members


@cython.cfunc
def _distinct(size: cython.long, ranks: Iterable[int]) -> list[Any]:
    listed = ranks_below(size, ranks, "ranks")
    if len(listed) > 1 and len(set(listed)) < len(listed):
        raise ArgumentError(f"ranks must all differ, unlike {listed!r:.200}.", "ERR_RANK")
    return listed


@cython.cfunc
def _filter(members: Sequence[int], others: Sequence[int], shared: cython.bint) -> list[Any]:
    theirs: Any = others if type(others) is range else set(others)
    return [member for member in members if (member in theirs) == shared]
