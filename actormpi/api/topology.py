"""Communicators whose ranks have neighbours: on a grid, or in any directed graph."""

from __future__ import annotations

import math
import zlib
from collections import Counter
from collections.abc import Coroutine, Iterable, Sequence
from itertools import compress
from typing import Any, Self

import numpy as np

from actormpi.api.comm import Comm
from actormpi.api.group import integer, integers, ranks_below
from actormpi.api.handle import as_call, as_request
from actormpi.api.request import Request
from actormpi.base.errors import ArgumentError, ArgumentTypeError, CollectiveMismatchError
from actormpi.base.operation import Operation
from actormpi.base.status import PROC_NULL
from actormpi.services.collectives.collective import Collective
from actormpi.services.collectives.exchange import exchange, one_each
from actormpi.services.collectives.kinds import kind_of
from actormpi.services.communicators import grids
from actormpi.services.communicators.forming import convene, divide

MOST_RANKS = 2**31 - 1
MOST_AXES = 1024
_ALLGATHER, _ALLTOALL = kind_of("neighbor_allgather"), kind_of("neighbor_alltoall")


class Neighbourhood(Comm):
    """What `CartComm` and `GraphComm` share."""

    __slots__ = ("_order", "_targets", "destinations", "sources")

    sources: tuple[int, ...]
    """The ranks from which neighbour collectives receive, in the order of their results."""
    destinations: tuple[int, ...]
    """The ranks to which they send, in the order of `items`."""
    _order: Sequence[int]  # In which the entries of `items` leave,
    _targets: tuple[int, ...]  # and for where.

    def neighbor_allgather(self, data: Any, *, out: Any = None) -> Coroutine[Any, Any, list[Any]]:
        """Send `data` to each of `destinations`, and return a list of what `sources` sent.

        `out` is as for `allgather`. From `PROC_NULL` comes `None`, or its part of `out` untouched.
        """
        return as_call(self._scope, self._allgather(data, out), "neighbor_allgather")

    def ineighbor_allgather(self, data: Any, *, out: Any = None) -> Request[list[Any]]:
        """Start `neighbor_allgather`, and return its request."""
        return as_request(self._scope, self._allgather(data, out), "ineighbor_allgather")

    def neighbor_alltoall(self, items: Any, *, out: Any = None) -> Coroutine[Any, Any, list[Any]]:
        """Like `neighbor_allgather`, but send `items[i]` to `destinations[i]`."""
        return as_call(self._scope, self._alltoall(items, out), "neighbor_alltoall")

    def ineighbor_alltoall(self, items: Any, *, out: Any = None) -> Request[list[Any]]:
        """Start `neighbor_alltoall`, and return its request."""
        return as_request(self._scope, self._alltoall(items, out), "ineighbor_alltoall")

    def _allgather(self, data: Any, out: Any) -> Operation:
        return self._collective(_ALLGATHER, _allgather, (data, out))

    def _alltoall(self, items: Any, out: Any) -> Operation:
        return self._collective(_ALLTOALL, _alltoall, (items, out))

    def _connect(self, sources: list[int], destinations: list[int], order: Sequence[int]) -> Self:
        self.sources = tuple(sources)
        self.destinations = tuple(destinations)
        self._order = order
        self._targets = tuple([destinations[index] for index in order])
        return self


class GraphComm(Neighbourhood):
    """A communicator from `Comm.graph`."""

    __slots__ = ()

    def _twin(self, context: int) -> Self:
        twin = super()._twin(context)
        return twin._connect(list(self.sources), list(self.destinations), self._order)


class CartComm(Neighbourhood):
    """A communicator from `Comm.cart`. Neighbours come by axis, the lower before the upper."""

    __slots__ = ("coords", "dims", "periods")

    dims: tuple[int, ...]
    """The grid's extent along each axis."""
    periods: tuple[bool, ...]
    """Whether each axis wraps around."""
    coords: tuple[int, ...]
    """This rank's place. The last axis varies fastest with the rank."""

    def coords_of(self, rank: int) -> tuple[int, ...]:
        """Return a rank's place in the grid."""
        rank = integer(rank, "rank", "ERR_RANK")
        if not 0 <= rank < self.size:
            raise ArgumentError(f"rank is {rank}, but must be 0 to {self.size - 1}.", "ERR_RANK")
        return grids.coords_of(rank, self.dims)

    def rank_of(self, coords: Iterable[int]) -> int:
        """Return the rank at a place. On a periodic axis, any coordinate will do."""
        place = integers(coords, "coords", "ERR_ARG")
        if len(place) != len(self.dims) or not all(map(self._holds, range(len(place)), place)):
            raise ArgumentError(
                f"there is no place {place} in a grid of {self.dims} with periods {self.periods}."
            )
        return grids.rank_of(place, self.dims)

    def shift(self, axis: int, by: int = 1) -> tuple[int, int]:
        """Return the `(source, dest)` of a move along an axis: `PROC_NULL` beyond an edge."""
        axis, by = integer(axis, "axis", "ERR_DIMS"), integer(by, "by", "ERR_ARG")
        if not 0 <= axis < len(self.dims):
            raise ArgumentError(f"a grid of {self.dims} has no axis {axis}.", "ERR_DIMS")
        return self._along(axis, -by), self._along(axis, by)

    def sub(self, remain: Iterable[bool]) -> Coroutine[Any, Any, CartComm]:
        """Return this rank's slice of the grid, which has the axes where `remain` is true."""
        return self._call("sub", _form_slice, remain)

    def _holds(self, axis: int, coord: int) -> bool:
        return self.periods[axis] or 0 <= coord < self.dims[axis]

    def _along(self, axis: int, by: int) -> int:
        coord = self.coords[axis]
        if not self._holds(axis, coord + by):
            return PROC_NULL
        stride = math.prod(self.dims[axis + 1 :])
        rank: int = self.rank
        return rank + ((coord + by) % self.dims[axis] - coord) * stride

    def _arrange(self, dims: tuple[int, ...], periods: tuple[bool, ...]) -> Self:
        self.dims, self.periods = dims, periods
        self.coords = grids.coords_of(self.rank, dims)
        neighbours = [self._along(axis, by) for axis in range(len(dims)) for by in (-1, 1)]
        # Messages between two ranks match in order. Where one rank is both neighbours, what
        # goes up must leave first, to meet the receive from below.
        return self._connect(neighbours, neighbours, [i ^ 1 for i in range(len(neighbours))])

    def _twin(self, context: int) -> Self:
        return super()._twin(context)._arrange(self.dims, self.periods)


def dims_create(n: int, ndims: int | Iterable[int]) -> tuple[int, ...]:
    """Return the extents, largest first, of the most even grid of `n` ranks in `ndims` axes.

    With a sequence for `ndims`, its zeros are filled in and its other entries stay.
    """
    n = integer(n, "n", "ERR_DIMS")
    if isinstance(ndims, Iterable):
        dims = integers(ndims, "ndims", "ERR_DIMS")
    elif 0 <= integer(ndims, "ndims", "ERR_DIMS") <= MOST_AXES:
        dims = [0] * ndims
    else:
        raise ArgumentError(f"ndims is {ndims}, but must be 0 to {MOST_AXES}.", "ERR_DIMS")
    if not 1 <= n <= MOST_RANKS:
        raise ArgumentError(f"n is {n}, but a grid has 1 to {MOST_RANKS} ranks.", "ERR_DIMS")
    fixed = math.prod(filter(None, dims))
    if min(dims, default=0) < 0 or n % fixed or (n != fixed and 0 not in dims):
        raise ArgumentError(f"no grid of {n} ranks has the extents {dims}.", "ERR_DIMS")
    factors = iter(grids.balanced(n // fixed, dims.count(0)))
    return tuple([extent or next(factors) for extent in dims])


def form_cart(collective: Collective, comm: Comm, arguments: tuple[Any, Any]) -> Any:
    dims = tuple(integers(arguments[0], "dims", "ERR_DIMS"))
    if len(dims) > MOST_AXES or min(dims, default=1) < 1 or math.prod(dims) > comm.size:
        raise ArgumentError(
            f"a grid of {dims!r:.200} cannot be made of {comm.size} ranks. "
            f"dims_create({comm.size}, {len(dims)}) gives one that can.",
            "ERR_DIMS",
        )
    periods = (
        (False,) * len(dims) if arguments[1] is None else _flags(arguments[1], dims, "periods")
    )
    collective.sign(zlib.crc32(repr((dims, periods)).encode()))
    return _form_grid(collective, comm, 0 if comm.rank < math.prod(dims) else None, dims, periods)


def form_graph(collective: Collective, comm: Comm, arguments: tuple[Any, Any]) -> Any:
    sources = ranks_below(comm.size, arguments[0], "sources")
    destinations = ranks_below(comm.size, arguments[1], "destinations")

    async def form() -> GraphComm:
        context = await convene(collective, (sources, destinations), _check_edges)
        graph = comm.session._new(GraphComm, context, comm._channel.members, comm.rank)
        return graph._connect(sources, destinations, range(len(destinations)))

    return form()


def _form_slice(collective: Collective, cart: CartComm, remain: Any) -> Any:
    kept = _flags(remain, cart.dims, "remain")
    collective.sign(zlib.crc32(bytes(kept)))
    corner = [0 if keep else coord for coord, keep in zip(cart.coords, kept, strict=True)]
    dims, periods = tuple(compress(cart.dims, kept)), tuple(compress(cart.periods, kept))
    return _form_grid(collective, cart, grids.rank_of(corner, cart.dims), dims, periods)


def _form_grid(
    collective: Collective,
    comm: Comm,
    color: int | None,
    dims: tuple[int, ...],
    periods: tuple[bool, ...],
) -> Any:
    def build(context: int, members: Sequence[int], rank: int) -> CartComm:
        return comm.session._new(CartComm, context, members, rank)._arrange(dims, periods)

    return divide(collective, color, 0, build)


def _flags(values: Any, dims: tuple[int, ...], name: str) -> tuple[bool, ...]:
    flags = list(values) if isinstance(values, Iterable) else [None]
    if not all(isinstance(flag, int | np.integer | np.bool) and flag in (0, 1) for flag in flags):
        raise ArgumentTypeError(f"{name} must be a bool for each axis, not {values!r}.", "ERR_DIMS")
    if len(flags) != len(dims):
        raise ArgumentError(f"{name} has {len(flags)} entries, for {len(dims)} axes.", "ERR_DIMS")
    return tuple(map(bool, flags))


def _check_edges(collective: Collective, entries: list[Any]) -> list[int]:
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
    return [collective.team.actor.new_context()] * len(entries)


def _allgather(collective: Collective, comm: Neighbourhood, arguments: tuple[Any, Any]) -> Any:
    data, out = arguments
    return exchange(collective, data, comm._targets, comm.sources, out, True)


def _alltoall(collective: Collective, comm: Neighbourhood, arguments: tuple[Any, Any]) -> Any:
    items, out = arguments
    one_each(items, len(comm._order))
    values = [items[index] for index in comm._order]
    return exchange(collective, values, comm._targets, comm.sources, out)
