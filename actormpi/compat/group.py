"""`MPI.Group`, on the native group."""

from __future__ import annotations

from typing import Any

import cython

from actormpi.api.group import Group as Ranks
from actormpi.base.errors import MPIError
from actormpi.compat.constants import IDENT, SIMILAR, UNDEFINED, UNEQUAL
from actormpi.compat.error_classes import ERR_GROUP
from actormpi.compat.errors import translate
from actormpi.compat.objects import CONSTANTS, Object, predefine, wrap


@cython.freelist(8)
@cython.cclass
class Members:
    ranks: Ranks
    session: Any  # The native session that it derives from. None only if it is empty.


class Group(Object):
    """An ordered set of ranks."""

    _kind = "GROUP"
    _error_class = ERR_GROUP

    def Get_size(self) -> Any:
        return len(_members(self).ranks)

    def Get_rank(self) -> Any:
        members: Members = _members(self)
        own = None if members.session is None else members.session.world.rank
        return members.ranks.index(own) if own in members.ranks else UNDEFINED

    @property
    def size(self) -> Any:
        return self.Get_size()

    @property
    def rank(self) -> Any:
        return self.Get_rank()

    def Translate_ranks(self, ranks: Any = None, group: Any = None) -> Any:
        """Return what `ranks` (by default, all) are in `group` (by default, the world's)."""
        other: Members = _members(CONSTANTS["COMM_WORLD"].Get_group() if group is None else group)
        listed = range(self.Get_size()) if ranks is None else ranks
        try:
            found = _members(self).ranks.translate(listed, other.ranks)
        except MPIError as error:
            raise translate(error) from None
        return [UNDEFINED if rank is None else rank for rank in found]

    def Compare(self, group: Any) -> Any:
        ours, theirs = _members(self).ranks, _members(group).ranks
        return IDENT if ours == theirs else SIMILAR if set(ours) == set(theirs) else UNEQUAL

    def Dup(self) -> Any:
        return group_of(type(self), _members(self).ranks, _members(self).session)

    @classmethod
    def Union(cls, group1: Any, group2: Any) -> Any:
        first, second = _members(group1), _members(group2)
        return group_of(cls, first.ranks.union(second.ranks), first.session or second.session)

    @classmethod
    def Intersection(cls, group1: Any, group2: Any) -> Any:
        first: Members = _members(group1)
        return group_of(cls, first.ranks.intersection(_members(group2).ranks), first.session)

    @classmethod
    def Intersect(cls, group1: Any, group2: Any) -> Any:
        return cls.Intersection(group1, group2)

    @classmethod
    def Difference(cls, group1: Any, group2: Any) -> Any:
        first: Members = _members(group1)
        return group_of(cls, first.ranks.difference(_members(group2).ranks), first.session)

    def Incl(self, ranks: Any) -> Any:
        return _select(self, _members(self).ranks.incl, ranks)

    def Excl(self, ranks: Any) -> Any:
        return _select(self, _members(self).ranks.excl, ranks)

    def Range_incl(self, ranks: Any) -> Any:
        return self.Incl(_expand(ranks))

    def Range_excl(self, ranks: Any) -> Any:
        return self.Excl(_expand(ranks))

    @classmethod
    def Create_from_session_pset(cls, session: Any, pset_name: Any) -> Any:
        return wrap(cls, session.Create_group(pset_name)._state)

    def Free(self) -> None:
        if _members(self) is _EMPTY:
            self._clear()
        else:
            self._state = None

    def _ranks(self) -> Ranks:
        return _members(self).ranks


def group_of(kind: Any, ranks: Ranks, session: Any) -> Group:
    members: Members = _EMPTY
    if len(ranks):
        members = Members.__new__(Members)
        members.ranks, members.session = ranks, session
    group: Group = Group.__new__(Group) if kind is Group else kind.__new__(kind)
    group._state = members
    return group


@cython.cfunc
def _members(group: Any) -> Members:
    if not isinstance(group, Group):
        raise TypeError(f"an MPI.Group is needed, not {group!r}.")
    state = cython.cast(Group, group)._state
    return cython.cast(Members, group._live() if state is None else state)


@cython.cfunc
def _select(group: Group, select: Any, ranks: Any) -> Any:
    try:
        return group_of(type(group), select(ranks), _members(group).session)
    except MPIError as error:
        raise translate(error) from None


def _expand(ranges: Any) -> Any:
    """MPI's triples include their last rank."""
    return [
        rank
        for first, last, step in ranges
        for rank in range(first, last + (1 if step > 0 else -1), step)
    ]


_EMPTY = cython.declare(Members, Members())
_EMPTY.ranks = Ranks()
GROUP_NULL = predefine(Group, "GROUP_NULL", None)
GROUP_EMPTY = predefine(Group, "GROUP_EMPTY", _EMPTY)
