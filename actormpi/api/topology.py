"""Communicators whose ranks have neighbours: on a grid, or in any directed graph."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Coroutine, Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any, SupportsIndex

import cython
import numpy as np
from cython.cimports.actormpi.api.comm import new_comm
from cython.cimports.actormpi.api.group import integer, integers, ranks_below
from cython.cimports.actormpi.api.handle import as_call, as_request
from cython.cimports.actormpi.services.collectives.exchange import exchange, one_each

from actormpi.api.comm import Comm
from actormpi.api.group import MOST_RANKS
from actormpi.api.request import Request
from actormpi.base.errors import ArgumentError, ArgumentTypeError, CollectiveMismatchError
from actormpi.base.status import PROC_NULL
from actormpi.services.collectives.collective import Collective
from actormpi.services.collectives.kinds import kind_of
from actormpi.services.communicators.construct import divide, duplicate, gather_and_decide

MOST_AXES = 1024
_BOOLS = (int, np.integer, np.bool)
_ALLGATHER, _ALLTOALL = kind_of("neighbor_allgather"), kind_of("neighbor_alltoall")


class Neighbourhood(Comm):
    """What `CartComm` and `GraphComm` share.

    Neighbour collectives send to the ranks in `destinations` and receive from those in
    `sources`. Their `items` and results are in these orders.
    """

    sources: tuple[int, ...]
    destinations: tuple[int, ...]
    _swap: cython.long  # The entry of `items` that leaves i-th is `i ^ _swap`,
    _targets: list[Any]  # and goes to `_targets[i]`.
    _origins: list[Any]

    def neighbor_allgather(self, data: Any, *, out: Any = None) -> Coroutine[Any, Any, list[Any]]:
        """Send `data` to each of `destinations`, and return a list of what `sources` sent.

        `out` is as for `allgather`. From `PROC_NULL` comes `None`, or its part of `out` untouched.
        """
        exchanging = self._collective(_ALLGATHER, _allgather, (data, out))
        return as_call(self._state, exchanging, "neighbor_allgather")

    def ineighbor_allgather(self, data: Any, *, out: Any = None) -> Request[list[Any]]:
        """Start `neighbor_allgather`, and return its request."""
        exchanging = self._collective(_ALLGATHER, _allgather, (data, out))
        return as_request(self._state, exchanging, "ineighbor_allgather")

    def neighbor_alltoall(self, items: Any, *, out: Any = None) -> Coroutine[Any, Any, list[Any]]:
        """Like `neighbor_allgather`, but send `items[i]` to `destinations[i]`."""
        exchanging = self._collective(_ALLTOALL, _alltoall, (items, out))
        return as_call(self._state, exchanging, "neighbor_alltoall")

    def ineighbor_alltoall(self, items: Any, *, out: Any = None) -> Request[list[Any]]:
        """Start `neighbor_alltoall`, and return its request."""
        exchanging = self._collective(_ALLTOALL, _alltoall, (items, out))
        return as_request(self._state, exchanging, "ineighbor_alltoall")

    def _connect(self, sources: Any, destinations: Any, swap: cython.long) -> Any:
        self.sources = sources
        self.destinations = destinations
        self._swap = swap
        self._origins = list(sources)
        self._targets = [destinations[index ^ swap] for index in range(len(destinations))]
        return self


class GraphComm(Neighbourhood):
    """A communicator from `Comm.graph`."""

    def _twin(self, context_id: Any, members: Sequence[int], rank: Any) -> Any:
        twin: GraphComm = new_comm(GraphComm, self.session, context_id, members, rank)
        return twin._connect(self.sources, self.destinations, 0)


class CartComm(Neighbourhood):
    """A communicator from `Comm.cart`, with the grid's `dims` and `periods`.

    `coords` is this rank's place; the last axis varies fastest with the rank. Neighbours
    come by axis, the lower before the upper.
    """

    dims: tuple[int, ...]
    periods: tuple[bool, ...]
    coords: tuple[int, ...]

    def coords_of(self, rank: SupportsIndex) -> tuple[int, ...]:
        """Return a rank's place in the grid."""
        return _coords_of(ranks_below(self.size, [rank], "rank")[0], self.dims)

    def rank_of(self, coords: Iterable[int]) -> int:
        """Return the rank at a place. On a periodic axis, any coordinate will do."""
        place = integers(coords, "coords", "ERR_ARG")
        if len(place) != len(self.dims) or False in [
            self._holds(axis, coord) for axis, coord in enumerate(place)
        ]:
            raise ArgumentError(
                f"there is no place {place} in a grid of {self.dims} with periods {self.periods}."
            )
        return _rank_of(place, self.dims)

    def shift(self, axis: SupportsIndex, by: SupportsIndex = 1) -> tuple[int, int]:
        """Return the `(source, dest)` of a move along an axis: `PROC_NULL` beyond an edge."""
        number, steps = integer(axis, "axis", "ERR_DIMS"), integer(by, "by", "ERR_ARG")
        if not 0 <= number < len(self.dims):
            raise ArgumentError(f"a grid of {self.dims} has no axis {axis}.", "ERR_DIMS")
        return self._along(number, -steps), self._along(number, steps)

    def sub(self, remain: Iterable[bool]) -> Coroutine[Any, Any, CartComm]:
        """Return this rank's slice of the grid, which has the axes where `remain` is true."""
        return self._call("sub", _form_slice, remain)

    def _holds(self, axis: cython.long, coord: Any) -> cython.bint:
        return self.periods[axis] or 0 <= coord < self.dims[axis]

    def _along(self, axis: cython.long, by: Any) -> Any:
        if not self._holds(axis, self.coords[axis] + by):
            return PROC_NULL
        place = list(self.coords)
        place[axis] += by
        return _rank_of(place, self.dims)

    def _arrange(self, dims: Any, periods: Any) -> Any:
        self.dims, self.periods = dims, periods
        self.coords = _coords_of(self.rank, dims)
        sides = tuple([self._along(axis, by) for axis in range(len(dims)) for by in (-1, 1)])
        # Messages between two ranks match in order. Where one rank is both neighbours, what
        # goes up must leave first, to meet the receive from below.
        return self._connect(sides, sides, 1)

    def _twin(self, context_id: Any, members: Sequence[int], rank: Any) -> Any:
        return _new_cart(self, self.dims, self.periods, context_id, members, rank)


def dims_create(n: SupportsIndex, ndims: SupportsIndex | Iterable[int]) -> tuple[int, ...]:
    """Return the extents, largest first, of the most even grid of `n` ranks in `ndims` axes.

    With a sequence for `ndims`, its zeros are filled in and its other entries stay.
    """
    size = integer(n, "n", "ERR_DIMS")
    if isinstance(ndims, Iterable):
        dims = integers(ndims, "ndims", "ERR_DIMS")
    elif 0 <= integer(ndims, "ndims", "ERR_DIMS") <= MOST_AXES:
        dims = [0] * ndims
    else:
        raise ArgumentError(f"ndims is {ndims}, but must be 0 to {MOST_AXES}.", "ERR_DIMS")
    if not 1 <= size <= MOST_RANKS:
        raise ArgumentError(f"n is {n}, but a grid has 1 to {MOST_RANKS} ranks.", "ERR_DIMS")
    fixed = math.prod(filter(None, dims))
    if min(dims, default=0) < 0 or size % fixed or (size != fixed and 0 not in dims):
        raise ArgumentError(f"no grid of {n} ranks has the extents {dims}.", "ERR_DIMS")
    factors = iter(_balanced(size // fixed, dims.count(0)))
    return tuple([extent or next(factors) for extent in dims])


def form_cart(collective: Collective, comm: Comm, arguments: tuple[Any, Any]) -> Any:
    dims = tuple(integers(arguments[0], "dims", "ERR_DIMS"))
    size = math.prod(dims) if len(dims) <= MOST_AXES else 0
    if not 0 < size <= comm.size or [extent for extent in dims if extent < 0]:
        raise ArgumentError(
            f"a grid of {dims!r:.200} cannot be made of {comm.size} ranks. "
            f"dims_create({comm.size}, {len(dims)}) gives one that can.",
            "ERR_DIMS",
        )
    periods = (
        (False,) * len(dims) if arguments[1] is None else _flags(arguments[1], dims, "periods")
    )
    collective.sign(hash((dims, periods)) & 0xFFFFFFFF)
    build = partial(_new_cart, comm, dims, periods)
    if size == comm.size:
        return duplicate(collective, build, True)
    return divide(collective, 0 if comm.rank < size else None, 0, build)


def form_graph(collective: Collective, comm: Comm, arguments: tuple[Any, Any]) -> Any:
    sources = ranks_below(comm.size, arguments[0], "sources")
    destinations = ranks_below(comm.size, arguments[1], "destinations")
    return _graph(collective, comm, tuple(sources), tuple(destinations))


async def _graph(collective: Collective, comm: Comm, sources: Any, destinations: Any) -> Any:
    context_id = await gather_and_decide(collective, (sources, destinations), _check_edges)
    graph: GraphComm = new_comm(
        GraphComm, comm.session, context_id, comm._context.members, comm.rank
    )
    return graph._connect(sources, destinations, 0)


def _form_slice(collective: Collective, cart: CartComm, remain: Any) -> Any:
    kept = _flags(remain, cart.dims, "remain")
    collective.sign(hash(kept) & 0xFFFFFFFF)
    corner = [0 if keep else coord for coord, keep in zip(cart.coords, kept, strict=True)]
    dims, periods = tuple(compress(cart.dims, kept)), tuple(compress(cart.periods, kept))
    build = partial(_new_cart, cart, dims, periods)
    return divide(collective, _rank_of(corner, cart.dims), 0, build)


def _new_cart(
    parent: Comm, dims: Any, periods: Any, context_id: Any, members: Sequence[int], rank: Any
) -> Any:
    cart: CartComm = new_comm(CartComm, parent.session, context_id, members, rank)
    return cart._arrange(dims, periods)


@cython.cfunc
def _coords_of(rank: Any, dims: Sequence[int]) -> tuple[Any, ...]:
    coords = list(dims)
    for axis in range(len(dims) - 1, -1, -1):
        coords[axis] = rank % dims[axis]
        rank //= dims[axis]
    return tuple(coords)


@cython.cfunc
def _rank_of(coords: Sequence[int], dims: Sequence[int]) -> int:
    """Return the rank at `coords`, each of which wraps around."""
    rank = 0
    for axis in range(len(dims)):
        rank = rank * dims[axis] + coords[axis] % dims[axis]
    return rank


def _balanced(n: int, count: int) -> list[int]:
    """Return `count` factors of `n`, falling, each as small as the ones before it allow."""
    small = [factor for factor in range(1, math.isqrt(n) + 1) if n % factor == 0]
    divisors = sorted({*small, *(n // factor for factor in small)})

    def search(rest: int, count: int, limit: int) -> list[int] | None:
        if rest == 1:
            return [1] * count
        for factor in divisors[1:]:
            if factor > min(limit, rest):
                break
            if rest % factor == 0 and factor ** min(count, rest.bit_length()) >= rest:
                others = search(rest // factor, count - 1, factor)
                if others is not None:
                    return [factor, *others]
        return None

    return search(n, count, n) or []


def _flags(values: Any, dims: tuple[int, ...], name: str) -> tuple[bool, ...]:
    flags = list(values) if hasattr(values, "__iter__") else [None]
    if [flag for flag in flags if not isinstance(flag, _BOOLS) or flag not in (0, 1)]:
        raise ArgumentTypeError(f"{name} must be a bool for each axis, not {values!r}.", "ERR_DIMS")
    if len(flags) != len(dims):
        raise ArgumentError(f"{name} has {len(flags)} entries, for {len(dims)} axes.", "ERR_DIMS")
    return tuple([bool(flag) for flag in flags])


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
    return [collective.coll.actor.new_context_id()] * len(entries)


def _allgather(collective: Collective, comm: Neighbourhood, arguments: tuple[Any, Any]) -> Any:
    data, out = arguments
    return exchange(collective, data, comm._targets, comm._origins, out, True)


def _alltoall(collective: Collective, comm: Neighbourhood, arguments: tuple[Any, Any]) -> Any:
    items, out = arguments
    if comm._swap:
        count: cython.Py_ssize_t = len(one_each(items, len(comm._targets)))
        items = [items[index ^ 1] for index in range(count)]
    return exchange(collective, items, comm._targets, comm._origins, out)
