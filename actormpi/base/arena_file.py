"""The one memfd that holds all of a process's `alloc` memory, as its owner or a peer sees it.

    header page | arena | header page | arena | ...

A header gives its arena's size and its address in the owner. The file only grows, and the
owner never unmaps an arena, so what a peer has read stays true. Peers are given the
descriptor once, when the job starts. Sharing an array then needs no system call, and cannot
run into the kernel's limit on descriptors in flight.
"""

from __future__ import annotations

import os
import struct
from mmap import PAGESIZE, mmap

import cython
import numpy as np

from actormpi.base.descriptors import limits_named
from actormpi.base.native import Mapping

_HEADER = struct.Struct("QQ")


class Extent:
    """Where one arena lies."""

    offset: cython.Py_ssize_t  # In the file.
    address: cython.size_t  # In the owner.
    nbytes: cython.Py_ssize_t
    mapping: Mapping | None  # In a peer, once that has needed it.


class ArenaFile:
    fd: cython.int
    extents: list[Extent]
    end: cython.Py_ssize_t  # The offset of the next header.

    def __init__(self, fd: int) -> None:
        """Take over `fd`."""
        self.fd = fd
        self.extents = []

    def close(self) -> None:
        """Close the descriptor. What is mapped stays so."""
        if self.fd >= 0:
            os.close(self.fd)
            self.fd = -1

    def grow(self, nbytes: int) -> tuple[mmap, int]:
        """In the owner: add an arena, and return its memory and its address."""
        size = self.end + PAGESIZE + nbytes
        if size > os.fstat(self.fd).st_size:  # An attempt that could not map has left it larger.
            os.ftruncate(self.fd, size)
        memory = mmap(self.fd, nbytes, offset=self.end + PAGESIZE)
        address = np.frombuffer(memory, np.uint8).ctypes.data
        os.pwrite(self.fd, _HEADER.pack(address, nbytes), self.end)
        self._append(address, nbytes)
        return memory, address

    def read_headers(self, count: cython.Py_ssize_t) -> None:
        """In a peer: learn of the owner's first `count` arenas."""
        while len(self.extents) < count and self.fd >= 0:
            address, nbytes = _HEADER.unpack(os.pread(self.fd, _HEADER.size, self.end))
            self._append(address, nbytes)

    def find(self, address: cython.size_t, nbytes: cython.Py_ssize_t) -> Extent | None:
        """Return the arena that holds this range of the owner's memory, if one does."""
        for extent in self.extents:
            within: cython.Py_ssize_t = address - extent.address
            if 0 <= within <= extent.nbytes - nbytes:
                return extent
        return None

    def translate(self, address: cython.size_t, nbytes: cython.Py_ssize_t) -> cython.size_t:
        """In a peer: return where a range of the owner's memory lies here. 0: it is in no arena."""
        extent: Extent | None = self.find(address, nbytes)
        if extent is None or (extent.mapping is None and self.fd < 0):
            return 0
        if extent.mapping is None:
            with limits_named(f"map {extent.nbytes} bytes of another rank's shared memory"):
                extent.mapping = Mapping(self.fd, extent.nbytes, extent.offset)
        return extent.mapping.address + (address - extent.address)

    def _append(self, address: cython.size_t, nbytes: cython.Py_ssize_t) -> None:
        extent: Extent = Extent.__new__(Extent)
        extent.offset, extent.address, extent.nbytes = self.end + PAGESIZE, address, nbytes
        self.extents.append(extent)
        self.end = extent.offset + nbytes
