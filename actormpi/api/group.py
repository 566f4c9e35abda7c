"""Ordered sets of ranks, and the checks of arguments that list integers."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

from actormpi.base.errors import ArgumentError, ArgumentTypeError
from actormpi.base.status import PROC_NULL
from actormpi.services.communicators.forming import compact


def integer(value: Any, name: str, error_class: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} must be an integer, not {value!r}.", error_class) from None


def integers(values: Any, name: str, error_class: str) -> list[int]:
    try:
        if isinstance(values, Mapping):
            raise TypeError
        return list(map(operator.index, values))
    except TypeError:
        raise ArgumentTypeError(
            f"{name} must be a sequence of integers, not {values!r:.200}.", error_class
        ) from None


def ranks_below(size: int, values: Any, name: str) -> list[int]:
    ranks = integers(values, name, "ERR_RANK")
    for rank in (min(ranks), max(ranks)) if ranks else ():
        if not 0 <= rank < size:
            raise ArgumentError(f"{name} holds {rank}, but ranks are 0 to {size - 1}.", "ERR_RANK")
    return ranks


class Group(Sequence[int]):
    """An ordered set of ranks. `group[r]` is the world rank of the group's rank r.

    Groups come from `Comm.group` and from each other. They never change, and need no freeing.
    """

    __slots__ = ("_members",)

    def __init__(self, members: Sequence[int]) -> None:
        self._members = members

    def incl(self, ranks: Iterable[int]) -> Group:
        """Return the group of these ranks of this one, in the order given."""
        return Group(compact([self._members[rank] for rank in self._distinct(ranks)]))

    def excl(self, ranks: Iterable[int]) -> Group:
        """Return this group without these of its ranks."""
        return self.difference(self.incl(ranks))

    def union(self, other: Group) -> Group:
        """Return this group's members, followed by the rest of `other`'s."""
        return Group(compact(list(dict.fromkeys([*self, *members_of(other)]))))

    def intersection(self, other: Group) -> Group:
        """Return the members that are in both, in this group's order."""
        theirs = set(members_of(other))
        return Group(compact([member for member in self._members if member in theirs]))

    def difference(self, other: Group) -> Group:
        """Return the members that are not in `other`, in this group's order."""
        theirs = set(members_of(other))
        return Group(compact([member for member in self._members if member not in theirs]))

    def translate(self, ranks: Iterable[int], other: Group) -> list[int | None]:
        """Return what these ranks are in `other`: None if absent. `PROC_NULL` stays."""
        listed = integers(ranks, "ranks", "ERR_RANK")
        ranks_below(len(self), [rank for rank in listed if rank != PROC_NULL], "ranks")
        places = {member: rank for rank, member in enumerate(members_of(other))}
        return [rank if rank == PROC_NULL else places.get(self[rank]) for rank in listed]

    def _distinct(self, ranks: Iterable[int]) -> list[int]:
        listed = ranks_below(len(self), ranks, "ranks")
        if len(set(listed)) < len(listed):
            raise ArgumentError(f"ranks must all differ, unlike {listed!r:.200}.", "ERR_RANK")
        return listed

    @overload
    def __getitem__(self, rank: int) -> int: ...
    @overload
    def __getitem__(self, rank: slice) -> Group: ...
    def __getitem__(self, rank: int | slice) -> int | Group:
        if isinstance(rank, slice):
            return Group(compact(list(self._members[rank])))
        return self._members[rank]

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[int]:
        return iter(self._members)

    def __contains__(self, world_rank: object) -> bool:
        return world_rank in self._members

    def __eq__(self, other: object) -> bool:
        # Members are always in `compact`'s form, so equal groups hold the same type.
        return isinstance(other, Group) and self._members == other._members

    def __hash__(self) -> int:
        return hash(self._members)

    def __repr__(self) -> str:
        return f"<Group of world ranks {list(self._members)}>"


def members_of(group: object) -> Sequence[int]:
    if not isinstance(group, Group):
        raise ArgumentTypeError(
            f"a Group is needed, not a {type(group).__name__}. Use comm.group.incl(ranks).",
            "ERR_GROUP",
        )
    return group._members
