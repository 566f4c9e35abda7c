"""The communicator: how one is made, tuned, freed and repaired.

Each collective here starts through a function `(collective, comm, arguments)` that checks the
arguments once the tag is taken. So a rank that passes bad ones leaves no other waiting.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn, Self, SupportsIndex

import cython
from cython.cimports.actormpi.api.group import (
    as_dims,
    as_flags,
    group_of,
    integer,
    integers,
    members_of,
    ranks_below,
)
from cython.cimports.actormpi.api.handle import as_call, as_request
from cython.cimports.actormpi.services.collectives.collective import begin
from numpy.typing import DTypeLike

from actormpi.actor.routine import Routine
from actormpi.api import window
from actormpi.api.collectives import _Collectives
from actormpi.api.group import Group
from actormpi.api.request import Call, Request
from actormpi.api.spellings import Mpi4pySpellings
from actormpi.base.errors import ArgumentError, MPIError
from actormpi.base.operation import Operation
from actormpi.base.settings import Settings
from actormpi.runtime import aborting
from actormpi.services.collectives.collective import Collective
from actormpi.services.collectives.kinds import kind_of
from actormpi.services.communicators import construct, recovery
from actormpi.services.communicators.topologies import Grid, Neighbours, form_grid, slice_grid

Info = Mapping[str, object]
AnyGroup = Group  # Under this name, Cython leaves the check to `members_of`.
_DUP = kind_of("dup")
_ALLGATHER, _ALLTOALL = kind_of("neighbor_allgather"), kind_of("neighbor_alltoall")


class Comm(_Collectives, Mpi4pySpellings):
    """A group of ranks, and a space in which their messages match."""

    @property
    def group(self) -> Group:
        """The ranks of this communicator."""
        return group_of(self._context.members)

    def dup(self, info: Info | None = None) -> Call[Self]:
        """Return a communicator with the same ranks and topology, whose messages are its own.

        It has no buffer attached, and the default settings but for `info`.
        """
        return as_call(self._state, self._collective(_DUP, _dup, info), "dup")

    def idup(self, info: Info | None = None) -> Request[Self]:
        """Start `dup`, and return its request."""
        return as_request(self._state, self._collective(_DUP, _dup, info), "idup")

    def split(self, color: SupportsIndex | None, key: SupportsIndex = 0) -> Call[Comm | None]:
        """Return a communicator of the ranks with this `color`, ordered by `key`, then by rank.

        A `color` of `None` gives `None`.
        """
        return self._call("split", _split, (color, key))

    def split_shared(self) -> Call[Comm]:
        """Return a communicator of the ranks that can share memory with this one."""
        return self._call("split_shared", _split_shared, None)

    def create(self, group: AnyGroup) -> Call[Comm | None]:
        """Return a communicator of `group`, or `None` to ranks outside it.

        Every rank calls this. Ranks may pass different groups, if those do not overlap.
        """
        return self._call("create", _create, group)

    def cart(
        self, dims: Iterable[int], periods: Iterable[bool] | None = None
    ) -> Call[CartComm | None]:
        """Return a communicator whose ranks form a grid. Ranks beyond the grid get `None`.

        `periods` says which axes wrap around: by default, none.
        """
        return self._call("cart", _cart, (dims, periods))

    def graph(self, sources: Iterable[int], destinations: Iterable[int]) -> Call[GraphComm]:
        """Return a communicator in which this rank has these neighbours.

        Both ends of an edge must list it, equally often.
        """
        return self._call("graph", _graph, (sources, destinations))

    def win_allocate(
        self, shape: int | Sequence[int], dtype: DTypeLike, info: Info | None = None
    ) -> Call[window.Window]:
        """Return a window of zeros, which ranks on one host reach directly. Shapes may differ."""
        return window.allocate(self, shape, dtype, info)

    def win_create(self, array: Any, info: Info | None = None) -> Call[window.Window]:
        """Return a window on this array, which other ranks reach through this rank's actor."""
        return window.create(self, array, info)

    def free(self) -> Call[None]:
        """Give up this communicator, and wait until its buffer, if any, has drained.

        Operations that are under way still finish. This does not wait for other ranks.
        """
        with self._state.lock:
            self._check_usable()
            if self is self.session.world:
                raise MPIError(
                    "the world communicator is freed when its session closes.", "ERR_COMM"
                )
            self._freed = True
            self._context.free()
            self._coll.free()
            return as_call(self._state, self._buffer_slot.retire(), "free")

    def get_info(self) -> dict[str, str]:
        """Return the settings of this communicator's collectives, defaults included."""
        return self._coll.settings.info()

    def set_info(self, info: Info) -> Call[None]:
        """Change settings, for the collectives that start after this call.

        Every rank calls this with the same values. If it fails, nothing changes.
        """
        return self._call("set_info", _set_info, info)

    def abort(self, code: Any = 1) -> NoReturn:
        """End the whole job at once, with this exit code."""
        aborting.abort(self._services, code)

    @property
    def failed(self) -> tuple[int, ...]:
        """The ranks of this communicator that this rank knows to have died."""
        with self._state.lock:
            return recovery.failed(self._context)

    def revoke(self) -> None:
        """Make all operations here, present and future, raise `RevokedError` on every rank.

        One rank's call is enough, and it is not awaited. `agree`, `shrink` and `free` still work.
        """
        with self._state.lock:
            self._check_usable()
            self._services.process.revocations.revoke(self._context.context_id)

    def agree(self, flag: Any) -> Call[int]:
        """Return the AND of all living ranks' flags: the same on each, whoever dies meanwhile.

        Flags are bools, or 64-bit integers that combine bit by bit. Afterwards `failed` holds
        every rank whose flag is missing.
        """
        vote = recovery.as_flag(flag)
        with self._state.lock:
            self._check_usable()
            agreeing = recovery.agree(self._services.agreements, self._context, vote)
            return as_call(self._state, Routine().start(self._state, agreeing), "agree")

    def shrink(self) -> Call[Comm]:
        """Return a communicator of the living ranks, in their order. Each of them calls this.

        All get the same members. A rank that dies during the call may still be among them.
        """
        with self._state.lock:
            self._check_usable()
            shrinking = recovery.shrink(self._services.agreements, self._context, self._plain)
            return as_call(self._state, Routine().start(self._state, shrinking), "shrink")

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: rank {self.rank} of {self.size}>"

    def _collective(
        self, kind: cython.int, algorithm: Callable[..., Any], arguments: Any
    ) -> Operation:
        self._state.lock.acquire()
        try:
            self._check_usable()
            return begin(self._coll, kind, algorithm, self, arguments)
        finally:
            self._state.lock.release()

    def _call(self, name: str, algorithm: Callable[..., Any], arguments: Any) -> Call[Any]:
        return as_call(self._state, self._collective(kind_of(name), algorithm, arguments), name)

    def _plain(self, context_id: Any, members: Sequence[int], rank: Any) -> Any:
        return new_comm(Comm, self.session, context_id, members, rank)

    def _twin(self, context_id: Any, members: Sequence[int], rank: Any) -> Any:
        """Like `_plain`, but keep the topology."""
        return new_comm(type(self), self.session, context_id, members, rank)

    def _with(self, kind: Any, neighbours: Neighbours, *place: Any) -> Any:
        comm: _WithNeighbours = new_comm(kind, self.session, place[0], place[1], place[2])
        comm._neighbours = neighbours
        return comm

    def _replace_settings(self, old: Settings, new: Settings) -> None:
        if self._coll.settings is old:
            self._configure(new)


class _WithNeighbours(Comm):
    """What `CartComm` and `GraphComm` share.

    Neighbour collectives send to the ranks in `destinations` and receive from those in
    `sources`. Their `items` and results are in these orders.
    """

    _neighbours: Neighbours

    @property
    def sources(self) -> tuple[int, ...]:
        """The ranks that neighbour collectives receive from."""
        return self._neighbours.sources

    @property
    def destinations(self) -> tuple[int, ...]:
        """The ranks that neighbour collectives send to."""
        return self._neighbours.destinations

    def neighbor_allgather(self, data: Any, *, out: Any = None) -> Call[list[Any]]:
        """Send `data` to each of `destinations`, and return a list of what `sources` sent.

        `out` is as for `allgather`. From `PROC_NULL` comes `None`, or its part of `out` untouched.
        """
        exchanging = self._collective(_ALLGATHER, _allgather, (data, out))
        return as_call(self._state, exchanging, "neighbor_allgather")

    def ineighbor_allgather(self, data: Any, *, out: Any = None) -> Request[list[Any]]:
        """Start `neighbor_allgather`, and return its request."""
        exchanging = self._collective(_ALLGATHER, _allgather, (data, out))
        return as_request(self._state, exchanging, "ineighbor_allgather")

    def neighbor_alltoall(self, items: Any, *, out: Any = None) -> Call[list[Any]]:
        """Like `neighbor_allgather`, but send `items[i]` to `destinations[i]`."""
        exchanging = self._collective(_ALLTOALL, _alltoall, (items, out))
        return as_call(self._state, exchanging, "neighbor_alltoall")

    def ineighbor_alltoall(self, items: Any, *, out: Any = None) -> Request[list[Any]]:
        """Start `neighbor_alltoall`, and return its request."""
        exchanging = self._collective(_ALLTOALL, _alltoall, (items, out))
        return as_request(self._state, exchanging, "ineighbor_alltoall")

    def _twin(self, context_id: Any, members: Sequence[int], rank: Any) -> Any:
        return self._with(type(self), self._neighbours, context_id, members, rank)


class GraphComm(_WithNeighbours):
    """A communicator from `Comm.graph`."""


class CartComm(_WithNeighbours):
    """A communicator from `Comm.cart`. Neighbours come by axis, the lower before the upper."""

    @property
    def dims(self) -> tuple[int, ...]:
        """The grid's extent along each axis."""
        return self._grid().dims

    @property
    def periods(self) -> tuple[bool, ...]:
        """Which axes wrap around."""
        return self._grid().periods

    @property
    def coords(self) -> tuple[int, ...]:
        """This rank's place in the grid. The last axis varies fastest with the rank."""
        return self._grid().coords

    def coords_of(self, rank: SupportsIndex) -> tuple[int, ...]:
        """Return a rank's place in the grid."""
        return self._grid().coords_of(ranks_below(self.size, [rank], "rank")[0])

    def rank_of(self, coords: Iterable[int]) -> int:
        """Return the rank at a place. On a periodic axis, any coordinate will do."""
        place = integers(coords, "coords", "ERR_ARG")
        if len(place) != len(self.dims) or False in [
            self._grid().holds(axis, coord) for axis, coord in enumerate(place)
        ]:
            raise ArgumentError(
                f"there is no place {place} in a grid of {self.dims} with periods {self.periods}."
            )
        return int(self._grid().rank_of(place))

    def shift(self, axis: SupportsIndex, by: SupportsIndex = 1) -> tuple[int, int]:
        """Return the `(source, dest)` of a move along an axis: `PROC_NULL` beyond an edge."""
        number, steps = integer(axis, "axis", "ERR_DIMS"), integer(by, "by", "ERR_ARG")
        if not 0 <= number < len(self.dims):
            raise ArgumentError(f"a grid of {self.dims} has no axis {axis}.", "ERR_DIMS")
        return self._grid().along(number, -steps), self._grid().along(number, steps)

    def sub(self, remain: Iterable[bool]) -> Call[CartComm]:
        """Return this rank's slice of the grid, which has the axes where `remain` is true."""
        return self._call("sub", _sub, remain)

    def _grid(self) -> Grid:
        return cython.cast(Grid, self._neighbours)


def new_comm(kind: Any, session: Any, context_id: Any, members: Sequence[int], rank: Any) -> Any:
    """Return a communicator. A rank that got its own earlier may have revoked it already."""
    comm: Comm = kind(session, context_id, members, rank)
    revocations = comm._services.process.revocations
    if context_id in revocations.known:
        revocations.shut(comm._context)
        revocations.shut(comm._collective_context)
    return comm


def _dup(collective: Collective, comm: Comm, info: Any) -> Any:
    if info is None:
        return construct.duplicate(collective, comm._twin)
    settings = comm._actor.settings.with_info(info)
    return construct.duplicate(collective, partial(_tuned_twin, comm, settings))


def _tuned_twin(comm: Comm, settings: Settings, *place: Any) -> Any:
    twin = comm._twin(*place)
    twin._configure(settings)
    return twin


def _split_shared(collective: Collective, comm: Comm, arguments: None) -> Any:
    return construct.split_shared(collective, comm._plain)


def _split(collective: Collective, comm: Comm, arguments: tuple[Any, Any]) -> Any:
    color = None if arguments[0] is None else integer(arguments[0], "color", "ERR_ARG")
    if color is not None and color < 0:
        raise ArgumentError(f"color is {color}. Pass 0 or more, or None to stay out.")
    return construct.split(collective, color, integer(arguments[1], "key", "ERR_ARG"), comm._plain)


def _create(collective: Collective, comm: Comm, group: Any) -> Any:
    return construct.create(collective, members_of(group), comm._plain)


def _set_info(collective: Collective, comm: Comm, info: Info) -> Any:
    settings = comm._coll.settings.with_info(info)
    return construct.change_settings(collective, settings, comm._replace_settings)


def _cart(collective: Collective, comm: Comm, arguments: tuple[Any, Any]) -> Any:
    dims = as_dims(arguments[0], comm.size)
    periods = [False] * len(dims) if arguments[1] is None else arguments[1]
    build = partial(comm._with, CartComm)
    return form_grid(collective, dims, as_flags(periods, dims, "periods"), build)


def _sub(collective: Collective, cart: CartComm, remain: Any) -> Any:
    build = partial(cart._with, CartComm)
    return slice_grid(collective, cart._grid(), as_flags(remain, cart.dims, "remain"), build)


def _graph(collective: Collective, comm: Comm, arguments: tuple[Any, Any]) -> Any:
    sources = ranks_below(comm.size, arguments[0], "sources")
    destinations = ranks_below(comm.size, arguments[1], "destinations")
    build = partial(comm._with, GraphComm, Neighbours(sources, destinations))
    return construct.graph(collective, sources, destinations, build)


def _allgather(collective: Collective, comm: _WithNeighbours, arguments: tuple[Any, Any]) -> Any:
    return comm._neighbours.allgather(collective, arguments[0], arguments[1])


def _alltoall(collective: Collective, comm: _WithNeighbours, arguments: tuple[Any, Any]) -> Any:
    return comm._neighbours.alltoall(collective, arguments[0], arguments[1])
