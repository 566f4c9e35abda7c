"""The state of a datatype: its bounds, its elements, and the blocks that it is made of."""

from __future__ import annotations

import math
from typing import Any

import cython

from actormpi.compat.layout import Layout, concatenate
from actormpi.compat.objects import State


class TypeMap(State):
    size: int
    lb: int
    extent: int
    true_lb: int
    true_ub: int
    alignment: int
    resized: bool  # Its bounds were set, in it or in a part, and so are not padded.
    dense: bool  # Any number of these in a row are one run, from `true_lb`.
    dtype: Any  # That of its packed elements, if all have the same. Reductions use it.
    code: Any  # numpy's letter for a basic type.
    element: int  # The number by which windows know `dtype`, or 0.
    recipe: Any  # The combiner's name, the old type and the arguments. None if it is named.
    blocks: list[Any]  # Each is a type map, its offset, and the axes along which it repeats.
    _layout: Any
    _repeated: tuple[Any, ...] | None  # The latest count and its layout.

    def layout(self, count: cython.Py_ssize_t) -> Any:
        """Return the layout of so many of these in a row."""
        repeated = self._repeated
        if repeated is None or repeated[0] != count:
            if self._layout is None:
                self._layout = concatenate(
                    [part.layout(1).placed(offset, axes) for part, offset, axes in self.blocks]
                )
            repeated = self._repeated = count, self._layout.placed(0, ((count, self.extent),))
        return repeated[1]

    def commit(self) -> None:
        layout = self.layout(1)
        one_run = len(layout.runs) == 1 and not layout.axes
        self.dense = not self.size or (one_run and self.size == self.extent)

    def elements(self) -> Any:
        """Return the number of basic elements."""
        return sum([count * part.elements() for part, count in self._parts()]) if self.blocks else 1

    def elements_in(self, nbytes: Any) -> Any:
        """Return how many basic elements so many packed bytes hold. NaN: one of them is cut."""
        if not self.size:
            return 0
        whole, nbytes = divmod(nbytes, self.size)
        found = whole * self.elements()
        for part, count in self._parts():
            taken = min(nbytes, count * part.size)
            found += part.elements_in(taken)
            nbytes -= taken
        return math.nan if nbytes else found

    def _parts(self) -> Any:
        return [(part, math.prod([axis[0] for axis in axes])) for part, _, axes in self.blocks]


def basic(dtype: Any, code: Any) -> TypeMap:
    made: TypeMap = TypeMap.__new__(TypeMap)
    made.size = made.extent = made.true_ub = dtype.itemsize
    made.alignment, made.dtype, made.code = dtype.alignment, dtype, code
    made.blocks, made.dense, made._layout = [], True, Layout([(0, made.size)])
    return made


def compose(blocks: Any, bounds: Any = None, pad: Any = False) -> TypeMap:
    """Return the type of these blocks. `bounds` sets lb and extent; `pad` aligns as a struct."""
    made: TypeMap = TypeMap.__new__(TypeMap)
    made.blocks, made.alignment = [], 1
    data: list[Any] = []  # The intervals of the data,
    natural: list[Any] = []  # of the parts whose bounds follow from it,
    marked: list[Any] = []  # and of those that were resized.
    part: TypeMap
    for block in blocks:
        part, low, axes = block
        high, count = low, 1
        for length, stride in axes:
            count *= length
            low += min((length - 1) * stride, 0)
            high += max((length - 1) * stride, 0)
        if count and (part.size or part.resized):
            (marked if part.resized else natural).append(
                (low + part.lb, high + part.lb + part.extent)
            )
        if count and part.size:
            data.append((low + part.true_lb, high + part.true_ub))
            if not made.blocks:
                made.dtype, made.element = part.dtype, part.element
            elif made.dtype is not part.dtype:
                made.dtype, made.element = None, 0
            made.size += count * part.size
            made.alignment = max(made.alignment, part.alignment)
            made.blocks.append(block)
    made.true_lb, made.true_ub = _hull(data)
    made.resized = bounds is not None or len(marked) > 0
    if bounds is None:
        lb, ub = _hull(marked or natural)
        bounds = lb, ub - lb + ((lb - ub) % made.alignment if pad and not marked else 0)
    made.lb, made.extent = bounds
    return made


def _hull(intervals: Any) -> Any:
    if not intervals:
        return 0, 0
    return min([interval[0] for interval in intervals]), max(
        [interval[1] for interval in intervals]
    )
