"""Arrays in memory that the other processes of this host can map.

Blocks are carved from a few sparse arenas, so a peer maps each arena once and not each
array. A freed block's pages go back to the kernel, and read as zero again. Only a few
blocks of one page are kept and wiped instead, which costs a tenth as much.

Invariant: a block is not reused or wiped while a child that was forked during its life runs.
"""

import math
import mmap
import os
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from actormpi.base.arena_file import ArenaFile
from actormpi.base.descriptors import is_mapped, limits_named, sealed_memory
from actormpi.base.errors import ArgumentError, ArgumentTypeError
from actormpi.base.free_list import FreeList
from actormpi.base.native import Mapping

MAX_SPARE_PAGES = 64
ARENA_MIN_BYTES = 1 << 20  # Small, because each peer that maps it spends as much address space.
_NOTHING = np.dtype([])  # An array of these has a shape and no bytes.
_MEMORY = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE


class _Arena(NamedTuple):
    memory: mmap.mmap
    address: int
    free: FreeList


class _Block(NamedTuple):
    arena: _Arena
    offset: int
    nbytes: int


class _Fork:
    """Tells whether a forked child, or a child of that, may still use the blocks it inherited.

    The child inherits the mapping of an empty file, and holds it until it exits or execs.
    A pipe would not do: a daemon closes its descriptors.
    """

    def __init__(self, number: int) -> None:
        self.number = number
        self.held: list[tuple[_Block, range]] = []  # Freed here, as `_Heap.freed` has them.
        self.fd, self.mapping = -1, None
        with suppress(OSError):  # With no way to tell, the child counts as running for ever.
            fd = sealed_memory(0)
            self.mapping, self.fd = Mapping(fd, mmap.PAGESIZE), fd

    def has_ended(self) -> bool:
        return self.fd >= 0 and not is_mapped(self.fd)


class _Heap:
    """One process's arenas. Only `free` may be called without holding `lock`."""

    _is_finalizing = staticmethod(sys.is_finalizing)  # By then this module's globals may be gone.

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.lock = threading.Lock()
        self.file: ArenaFile | None = None
        self.arenas: list[_Arena] = []
        self.spare: list[_Block] = []  # Free blocks of one page, which have not been given back.
        self.freed: deque[tuple[_Block, range]] = deque()  # Each with the forks during its life.
        self.forks: list[_Fork] = []  # Those that may still run.
        self.fork_count = 0

    def opened_file(self) -> ArenaFile:
        self.file = self.file or ArenaFile(sealed_memory(0))
        return self.file

    def take(self, nbytes: int) -> _Block:
        self.reclaim()
        if nbytes == mmap.PAGESIZE and self.spare:
            block = self.spare.pop()
            block.arena.memory[block.offset : block.offset + nbytes] = bytes(nbytes)
            return block
        for arena in self.arenas:
            if arena.free.largest() >= nbytes:
                break
        else:
            arena = self._grow(nbytes)
        return _Block(arena, arena.free.take(nbytes), nbytes)

    def _grow(self, nbytes: int) -> _Arena:
        """Grow by half, so that arenas stay few. Near a resource limit, grow by what fits."""
        file = self.opened_file()
        size = max(nbytes, _whole_pages(file.end // 2), ARENA_MIN_BYTES)
        while True:
            try:
                self.arenas.append(_Arena(*file.grow(size), FreeList(size)))
                return self.arenas[-1]
            except OSError:
                if size == nbytes:
                    raise
                size = max(nbytes, _whole_pages(size // 2))

    def free(self, block: _Block, first_fork: int) -> None:
        # A forked child does not own the pages. At exit, peers may still be reading them.
        if not self._is_finalizing() and self.pid == os.getpid():
            self.freed.append((block, range(first_fork, self.fork_count)))
            # A finalizer can run in the middle of `take`. The next call then reclaims the block.
            if self.lock.acquire(blocking=False):
                try:
                    self.reclaim()
                finally:
                    self.lock.release()

    def reclaim(self) -> None:
        """Give back the freed blocks that no child can see."""
        if self.forks:
            self.forget_ended([fork for fork in self.forks if fork.held])
        while self.freed:
            block, during = self.freed.pop()
            if during:
                self.forget_ended([f for f in self.forks if f.number in during and not f.held])
                if heirs := [fork for fork in self.forks if fork.number in during]:
                    heirs[0].held.append((block, during))
                    continue
            if block.nbytes == mmap.PAGESIZE and len(self.spare) < MAX_SPARE_PAGES:
                self.spare.append(block)
            else:
                block.arena.memory.madvise(mmap.MADV_REMOVE, block.offset, block.nbytes)
                block.arena.free.give_back(block.offset, block.nbytes)

    def forget_ended(self, forks: list[_Fork]) -> None:
        for fork in filter(_Fork.has_ended, forks):
            os.close(fork.fd)
            self.forks.remove(fork)
            self.freed.extend(fork.held)


class _Owner:
    """The base of an allocated array and of all its views."""

    def __init__(self, heap: _Heap, block: _Block) -> None:
        self._heap, self._block, self._first_fork = heap, block, heap.fork_count
        self.__array_interface__ = {
            "data": (block.arena.address + block.offset, False),
            "shape": (block.nbytes,),
            "typestr": "|u1",
            "version": 3,
        }

    def __del__(self) -> None:
        self._heap.free(self._block, self._first_fork)


_heap = _Heap()
_ancestors: list[_Heap] = []  # In a forked child, they keep each `_Fork.mapping` in place.


def _before_fork() -> None:
    _heap.lock.acquire()
    if _heap.arenas:
        _heap.forget_ended(list(_heap.forks))
        _heap.reclaim()
        _heap.forks.append(_Fork(_heap.fork_count))
        _heap.fork_count += 1


def _after_fork_in_parent() -> None:
    if _heap.forks:
        _heap.forks[-1].mapping = None
    _heap.lock.release()


def _after_fork_in_child() -> None:
    global _heap
    _ancestors.append(_heap)
    _heap = _Heap()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)


def own_file() -> ArenaFile:
    """Return the file that holds this process's arenas, present and future."""
    with _heap.lock:
        return _heap.opened_file()


def _whole_pages(nbytes: int) -> int:
    return nbytes + -nbytes % mmap.PAGESIZE


def alloc(shape: int | Sequence[int], dtype: DTypeLike = float) -> NDArray[Any]:
    """Return a zeroed array that ranks on this host can map, for the fastest transfers.

    Large messages from or into it are copied once, not twice. It is freed with its last
    view. A forked child shares it, and does not get a copy; it then lasts as long as the child.
    """
    try:
        element, grid = np.empty((), dtype), np.empty(shape, _NOTHING)
    except TypeError as error:
        raise ArgumentTypeError(f"cannot allocate {shape!r} of {dtype!r}: {error}") from error
    except ValueError as error:
        raise ArgumentError(f"cannot allocate shape {shape!r}: {error}", "ERR_SIZE") from error
    if element.dtype.hasobject:
        raise ArgumentTypeError(
            f"dtype {element.dtype} holds Python objects, which cannot be shared."
        )
    nbytes = math.prod(grid.shape) * element.nbytes
    if nbytes > _MEMORY:
        raise MemoryError(f"{nbytes} bytes are more than this machine's memory.")
    try:
        with _heap.lock:
            owner = _Owner(_heap, _heap.take(_whole_pages(nbytes or 1)))
    except OSError:
        with limits_named(f"allocate {nbytes} bytes of shared memory"):
            raise
    return np.ndarray(grid.shape + element.shape, element.dtype, np.asarray(owner))
