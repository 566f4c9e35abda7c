"""Where a datatype's bytes lie: a list of runs, repeated along strided axes.

Repeating is kept apart from the runs, so a vector or subarray stays a strided view however
large it is.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Axes = tuple[tuple[int, int], ...]  # The count and byte stride of each, outermost first.


class Layout:
    def __init__(self, runs: list[tuple[int, int]], axes: Axes = ()) -> None:
        self.runs = runs  # The start and length of each, in the order in which they are sent.
        self.axes = axes

    def placed(self, offset: int, axes: Axes) -> Layout:
        """Return this layout, moved by `offset` and repeated along more axes."""
        runs, inner = [(start + offset, length) for start, length in self.runs], self.axes
        for count, stride in reversed(axes):
            if not count or not runs:
                return Layout([])
            if len(runs) == 1 and not inner and stride == runs[0][1]:
                runs = [(runs[0][0], stride * count)]
            elif inner and stride == inner[0][0] * inner[0][1]:
                inner = ((count * inner[0][0], inner[0][1]), *inner[1:])
            elif count > 1:
                inner = ((count, stride), *inner)
        return Layout(runs, inner)

    @functools.cached_property
    def table(self) -> NDArray[np.int64]:
        return np.array(self.runs, np.int64).reshape(-1, 2)

    @functools.cached_property
    def origins(self) -> NDArray[np.int64]:
        """The offset of each repetition of the runs."""
        offsets = np.zeros(1, np.int64)
        for count, stride in self.axes:
            offsets = np.add.outer(offsets, np.arange(count) * stride).ravel()
        return offsets

    @functools.cached_property
    def strided(self) -> tuple[Any, ...] | None:
        """The shape, dtype and strides of a view from the first run, if there is only one."""
        if len(self.runs) != 1:
            return None
        length = self.runs[0][1]
        unit = min(length & -length, 8)
        axes = self.axes if length == unit and self.axes else (*self.axes, (length // unit, unit))
        shape, strides = zip(*axes, strict=True)
        return shape, np.dtype(f"u{unit}"), strides

    def flat(self) -> NDArray[np.int64]:
        """Return the start and length of every run, with all repetitions written out."""
        starts = np.add.outer(self.origins, self.table[:, 0]).ravel()
        return np.column_stack([starts, np.tile(self.table[:, 1], len(self.origins))])


def concatenate(layouts: Iterable[Layout]) -> Layout:
    """Return the layout of several in a row. Equal runs at equal distances become an axis."""
    parts = [layout for layout in layouts if layout.runs]
    if len(parts) == 1:
        return parts[0]
    runs: list[tuple[int, int]] = []
    for part in parts:
        for start, length in part.flat().tolist() if part.axes else part.runs:
            if runs and sum(runs[-1]) == start:
                runs[-1] = runs[-1][0], runs[-1][1] + length
            else:
                runs.append((start, length))
    steps = {(after[0] - run[0], after[1] - run[1]) for run, after in itertools.pairwise(runs)}
    if len(steps) == 1 and runs[0][1] == runs[1][1]:
        return Layout(runs[:1], ((len(runs), runs[1][0] - runs[0][0]),))
    return Layout(runs)
