"""Who a rank's neighbours are, on a grid or in any directed graph, and how it talks to them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import cython
from cython.cimports.actormpi.services.collectives.exchange import exchange, one_each

from actormpi.base.status import PROC_NULL
from actormpi.services.collectives.collective import Collective
from actormpi.services.communicators.construct import duplicate, split

# Makes a communicator of a grid, a context id, members and a rank.
BuildOnGrid = Callable[["Grid", int, Sequence[int], int], Any]


class Neighbours:
    sources: tuple[int, ...]
    destinations: tuple[int, ...]
    swaps: cython.bint  # Of each two destinations, the second is sent to first.
    targets: list[Any]  # The destinations in the order of sending.
    origins: list[Any]

    def __init__(
        self, sources: Sequence[int], destinations: Sequence[int], swaps: bool = False
    ) -> None:
        self.sources = tuple(sources)
        self.destinations = tuple(destinations)
        self.swaps = swaps
        self.origins = list(sources)
        self.targets = [destinations[index ^ swaps] for index in range(len(destinations))]

    def allgather(self, collective: Collective, data: Any, out: Any) -> Any:
        return exchange(collective, data, self.targets, self.origins, out, True)

    def alltoall(self, collective: Collective, items: Any, out: Any) -> Any:
        if self.swaps:
            count: cython.Py_ssize_t = len(one_each(items, len(self.targets)))
            items = [items[index ^ 1] for index in range(count)]
        return exchange(collective, items, self.targets, self.origins, out)


class Grid(Neighbours):
    """A grid, as one of its ranks sees it. The last axis varies fastest with the rank."""

    dims: tuple[int, ...]
    periods: tuple[bool, ...]
    coords: tuple[int, ...]

    def __init__(self, dims: tuple[int, ...], periods: tuple[bool, ...], rank: int) -> None:
        self.dims, self.periods = dims, periods
        self.coords = self.coords_of(rank)
        sides = [self.along(axis, by) for axis in range(len(dims)) for by in (-1, 1)]
        # Messages between two ranks match in order. Where one rank is both neighbours, what
        # goes up must leave first, to meet the receive from below.
        Neighbours.__init__(self, sides, sides, True)

    def holds(self, axis: cython.long, coord: Any) -> cython.bint:
        return self.periods[axis] or 0 <= coord < self.dims[axis]

    def coords_of(self, rank: Any) -> tuple[Any, ...]:
        coords = list(self.dims)
        for axis in range(len(coords) - 1, -1, -1):
            coords[axis] = rank % self.dims[axis]
            rank //= self.dims[axis]
        return tuple(coords)

    def rank_of(self, coords: Sequence[int]) -> Any:
        """Return the rank at `coords`, each of which wraps around."""
        rank: Any = 0
        for axis in range(len(self.dims)):
            rank = rank * self.dims[axis] + coords[axis] % self.dims[axis]
        return rank

    def along(self, axis: cython.long, by: Any) -> Any:
        """Return the rank so many steps away, or `PROC_NULL` beyond an edge."""
        if not self.holds(axis, self.coords[axis] + by):
            return PROC_NULL
        place = list(self.coords)
        place[axis] += by
        return self.rank_of(place)


def form_grid(
    collective: Collective, dims: tuple[int, ...], periods: tuple[bool, ...], build: BuildOnGrid
) -> Any:
    collective.subject = {"dims": dims, "periods": periods}
    collective.sign(hash((dims, periods)) & 0xFFFFFFFF)
    size = math.prod(dims)
    if size == collective.context.size:
        return duplicate(collective, _on_grid(dims, periods, build), True)
    color = 0 if collective.context.rank < size else None
    return split(collective, color, 0, _on_grid(dims, periods, build))


def slice_grid(
    collective: Collective, grid: Grid, remain: tuple[bool, ...], build: BuildOnGrid
) -> Any:
    collective.subject = {"remain": remain}
    collective.sign(hash(remain) & 0xFFFFFFFF)
    corner = [0 if keep else coord for coord, keep in zip(grid.coords, remain, strict=True)]
    dims, periods = tuple(compress(grid.dims, remain)), tuple(compress(grid.periods, remain))
    return split(collective, grid.rank_of(corner), 0, _on_grid(dims, periods, build))


def _on_grid(
    dims: tuple[int, ...], periods: tuple[bool, ...], build: BuildOnGrid
) -> Callable[[int, Sequence[int], int], Any]:
    return lambda context_id, members, rank: build(
        Grid(dims, periods, rank), context_id, members, rank
    )


def balanced_factors(n: int, count: int) -> list[int]:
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
