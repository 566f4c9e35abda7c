"""The free ranges of a block of memory, handed out by best fit.

Invariant: no two free ranges touch.
"""

from __future__ import annotations

from bisect import bisect_left, insort

import cython


class FreeList:
    by_size: list[tuple[int, int]]  # Each range's size and start, sorted.
    starts: dict[int, int]  # Each range's start, by its end,
    ends: dict[int, int]  # and its end, by its start.

    def __init__(self, size: int) -> None:
        self.by_size = []
        self.starts = {}
        self.ends = {}
        self._add(0, size)

    def largest(self) -> cython.Py_ssize_t:
        return self.by_size[-1][0] if self.by_size else 0

    def take(self, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Return the start of `size` bytes, which must not exceed `largest()`."""
        start: cython.Py_ssize_t = self.by_size[bisect_left(self.by_size, (size,))][1]
        end: cython.Py_ssize_t = self.ends[start]
        self._remove(start, end)
        self._add(start + size, end)
        return start

    def give_back(self, start: cython.Py_ssize_t, size: cython.Py_ssize_t) -> None:
        end: cython.Py_ssize_t = start + size
        first: cython.Py_ssize_t = self.starts.get(start, start)
        last: cython.Py_ssize_t = self.ends.get(end, end)
        self._remove(first, start)
        self._remove(end, last)
        self._add(first, last)

    def _add(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> None:
        if start < end:
            insort(self.by_size, (end - start, start))
            self.starts[end] = start
            self.ends[start] = end

    def _remove(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> None:
        if start < end:
            del self.by_size[bisect_left(self.by_size, (end - start, start))]
            del self.starts[end], self.ends[start]
