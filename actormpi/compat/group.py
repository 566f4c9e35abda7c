"""`MPI.Group`, on the native group."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from actormpi import api
from actormpi.compat.attributes import handled
from actormpi.compat.constants import IDENT, SIMILAR, UNDEFINED, UNEQUAL
from actormpi.compat.error_classes import ERR_GROUP
from actormpi.compat.objects import CONSTANTS, Object, predefine, wrap

Ranges = Iterable[Sequence[int]]


class Members(NamedTuple):
    ranks: api.Group
    session: Any  # The native session that it derives from. None only if it is empty.


class Group(Object):
    """An ordered set of ranks."""

    _kind, _error_class = "GROUP", ERR_GROUP

    def Get_size(self) -> int:
        return len(self._ranks())

    def Get_rank(self) -> int:
        ranks, session = self._live()
        return (
            ranks.index(session.world.rank) if ranks and session.world.rank in ranks else UNDEFINED
        )

    size, rank = property(Get_size), property(Get_rank)

    @handled
    def Translate_ranks(
        self, ranks: Sequence[int] | None = None, group: Group | None = None
    ) -> list[int]:
        """Return what `ranks` (by default, all) are in `group` (by default, the world's)."""
        other = CONSTANTS["COMM_WORLD"].Get_group() if group is None else group
        listed = range(self.Get_size()) if ranks is None else ranks
        found = self._ranks().translate(listed, other._ranks())
        return [UNDEFINED if rank is None else rank for rank in found]

    def Compare(self, group: Group) -> int:
        ours, theirs = self._ranks(), group._ranks()
        return IDENT if ours == theirs else SIMILAR if set(ours) == set(theirs) else UNEQUAL

    def Dup(self) -> Self:
        return self._derive(self._ranks())

    @classmethod
    def Union(cls, group1: Group, group2: Group) -> Self:
        ranks = group1._ranks().union(group2._ranks())
        return cls._of(ranks, group1._state.session or group2._state.session)

    @classmethod
    def Intersection(cls, group1: Group, group2: Group) -> Self:
        return cls._of(group1._ranks().intersection(group2._ranks()), group1._state.session)

    Intersect = Intersection

    @classmethod
    def Difference(cls, group1: Group, group2: Group) -> Self:
        return cls._of(group1._ranks().difference(group2._ranks()), group1._state.session)

    @handled
    def Incl(self, ranks: Iterable[int]) -> Self:
        return self._derive(self._ranks().incl(ranks))

    @handled
    def Excl(self, ranks: Iterable[int]) -> Self:
        return self._derive(self._ranks().excl(ranks))

    def Range_incl(self, ranks: Ranges) -> Self:
        return self.Incl(_expand(ranks))

    def Range_excl(self, ranks: Ranges) -> Self:
        return self.Excl(_expand(ranks))

    @classmethod
    def Create_from_session_pset(cls, session: Any, pset_name: str) -> Self:
        return wrap(cls, session.Create_group(pset_name)._state)

    def Free(self) -> None:
        self._live()
        self._clear()

    def _ranks(self) -> api.Group:
        ranks: api.Group = self._live().ranks
        return ranks

    def _derive(self, ranks: api.Group) -> Self:
        return self._of(ranks, self._state.session)

    @classmethod
    def _of(cls, ranks: api.Group, session: Any) -> Self:
        return wrap(cls, Members(ranks, session) if len(ranks) else GROUP_EMPTY._state)


def _expand(ranges: Ranges) -> list[int]:
    """MPI's triples include their last rank."""
    return [
        rank
        for first, last, step in ranges
        for rank in range(first, last + (1 if step > 0 else -1), step)
    ]


GROUP_NULL = predefine(Group, "GROUP_NULL", None)
GROUP_EMPTY = predefine(Group, "GROUP_EMPTY", Members(api.Group(), None))
