"""The arithmetic of Cartesian grids, whose ranks count in C order. No I/O happens here."""

import math
from collections.abc import Sequence


def coords_of(rank: int, dims: Sequence[int]) -> tuple[int, ...]:
    coords = []
    for extent in reversed(dims):
        rank, coord = divmod(rank, extent)
        coords.append(coord)
    return tuple(reversed(coords))


def rank_of(coords: Sequence[int], dims: Sequence[int]) -> int:
    """Return the rank at `coords`, each of which wraps around."""
    rank = 0
    for coord, extent in zip(coords, dims, strict=True):
        rank = rank * extent + coord % extent
    return rank


def balanced(n: int, count: int) -> list[int]:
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
