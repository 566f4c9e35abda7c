"""Choose the shape of a grid."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import SupportsIndex

from actormpi.api.group import MAX_AXES, MAX_RANKS, integer, integers
from actormpi.base.errors import ArgumentError
from actormpi.services.communicators.topologies import balanced_factors


def dims_create(n: SupportsIndex, ndims: SupportsIndex | Iterable[int]) -> tuple[int, ...]:
    """Return the extents, largest first, of the most even grid of `n` ranks in `ndims` axes.

    With a sequence for `ndims`, its zeros are filled in and its other entries stay.
    """
    size = integer(n, "n", "ERR_DIMS")
    if isinstance(ndims, Iterable):
        dims = integers(ndims, "ndims", "ERR_DIMS")
    elif 0 <= integer(ndims, "ndims", "ERR_DIMS") <= MAX_AXES:
        dims = [0] * ndims
    else:
        raise ArgumentError(f"ndims is {ndims}, but must be 0 to {MAX_AXES}.", "ERR_DIMS")
    if not 1 <= size <= MAX_RANKS:
        raise ArgumentError(f"n is {n}, but a grid has 1 to {MAX_RANKS} ranks.", "ERR_DIMS")
    fixed = math.prod(filter(None, dims))
    if min(dims, default=0) < 0 or size % fixed or (size != fixed and 0 not in dims):
        raise ArgumentError(f"no grid of {n} ranks has the extents {dims}.", "ERR_DIMS")
    factors = iter(balanced_factors(size // fixed, dims.count(0)))
    return tuple([extent or next(factors) for extent in dims])
