"""A view of a file: which of its bytes a rank sees, and how they are read and written.

Only the bytes that a view names are written, never the gaps between them. So ranks that write
interleaved parts of one file need no locks, and lose nothing.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from actormpi.compat.error_classes import ERR_ARG, ERR_TYPE
from actormpi.compat.errors import failure
from actormpi.compat.typemap import TypeMap


class View:
    """Positions count the visible bytes, which are the tiles of `filetype` from `disp` on."""

    def __init__(self, disp: int, etype: TypeMap, filetype: TypeMap) -> None:
        if disp < 0:
            raise failure(ERR_ARG, f"a view's displacement is {disp}, but cannot be negative.")
        if not etype.size or filetype.size % etype.size or filetype.true_lb < 0:
            raise failure(ERR_TYPE, "a filetype must be made of etypes, at offsets from 0 on.")
        filetype.commit()
        self.disp, self.etype, self.filetype = disp, etype, filetype
        self._starts, self._lengths = filetype.layout(1).flat().T
        self._ends = np.cumsum(self._lengths)  # As positions within a tile.

    def offset_of(self, position: int) -> int:
        """Return where a visible byte lies in the file."""
        return next(self._runs(position, 1), (self.disp, 0))[0]

    def visible(self, file_size: int) -> int:
        """Return how many visible bytes a file of this size has."""
        nbytes, filetype = file_size - self.disp, self.filetype
        if filetype.extent <= 0:
            return 0
        whole_tiles = max((nbytes - filetype.true_ub) // filetype.extent + 1, 0)
        rest = nbytes - whole_tiles * filetype.extent
        return whole_tiles * filetype.size + int(
            np.clip(rest - self._starts, 0, self._lengths).sum()
        )

    def transfer(self, descriptor: int, position: int, data: Any, writing: bool) -> int:
        """Read or write a 1-D array of bytes, and return how many were. A read stops at the end."""
        memory, done = memoryview(data), 0
        move = os.pwritev if writing else os.preadv
        for offset, length in self._runs(position, len(memory)):
            stop = done + length
            while done < stop:
                if not (moved := move(descriptor, [memory[done:stop]], offset)):
                    return done
                done, offset = done + moved, offset + moved
        return done

    def _runs(self, position: int, nbytes: int) -> Iterator[tuple[int, int]]:
        """Yield the offset and length in the file of each run of these visible bytes."""
        filetype = self.filetype
        if not filetype.size or not nbytes:
            return
        if filetype.dense:
            yield self.disp + filetype.true_lb + position, nbytes
            return
        tile, within = divmod(position, filetype.size)
        index = int(np.searchsorted(self._ends, within, "right"))
        skipped = within - int(self._ends[index] - self._lengths[index])
        starts, lengths = memoryview(self._starts), memoryview(self._lengths)
        while nbytes:
            length = min(lengths[index] - skipped, nbytes)
            yield self.disp + tile * filetype.extent + starts[index] + skipped, length
            nbytes, skipped, index = nbytes - length, 0, index + 1
            if index == len(starts):
                tile, index = tile + 1, 0
