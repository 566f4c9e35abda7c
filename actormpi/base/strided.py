"""Copy part of an array of any strides, taken in C order, to or from a flat array."""

from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray


def slabs(array: NDArray[Any], start: int, stop: int) -> Iterator[NDArray[Any]]:
    """Yield views that hold the elements `start:stop`, in order: at most two for each axis."""
    if start >= stop:
        return
    if array.ndim == 1:
        yield array[start:stop]
        return
    row = array.size // len(array)
    first, last = -(-start // row), stop // row
    if first > last:
        yield from slabs(array[last], start % row, stop % row)
        return
    if start % row:
        yield from slabs(array[first - 1], start % row, row)
    yield array[first:last]
    if stop % row:
        yield from slabs(array[last], 0, stop % row)


def copy_range(array: NDArray[Any], start: int, flat: NDArray[Any], *, store: bool) -> None:
    """Fill `flat` from the elements that begin at `start`; with `store`, the other way."""
    done = 0
    for slab in slabs(array, start, min(start + len(flat), array.size)):
        piece = flat[done : done + slab.size].reshape(slab.shape)
        target, source = (slab, piece) if store else (piece, slab)
        target[...] = source
        done += slab.size
