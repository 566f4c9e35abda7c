"""Copy part of an array of any strides, taken in C order, to or from a flat array."""

from collections.abc import Iterator
from typing import Any

import cython
from cython.cimports.actormpi.base.arrays import array_ndim, copy_elements


def slabs(array: Any, start: cython.Py_ssize_t, stop: cython.Py_ssize_t) -> Iterator[Any]:
    """Yield views that hold the elements `start:stop`, in order: at most two for each axis."""
    if start >= stop:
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


def copy_range(array: Any, start: cython.Py_ssize_t, flat: Any, *, store: cython.bint) -> None:
    """Fill `flat` from the elements that begin at `start`; with `store`, the other way."""
    stop: cython.Py_ssize_t = min(start + len(flat), array.size)
    done: cython.Py_ssize_t = 0
    for slab in (array[start:stop],) if array_ndim(array) == 1 else slabs(array, start, stop):
        piece = flat[done : done + slab.size]
        piece = piece if array_ndim(slab) == 1 else piece.reshape(slab.shape)
        target, source = (slab, piece) if store else (piece, slab)
        copy_elements(target, source)
        done += slab.size
