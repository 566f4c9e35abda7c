"""Memory for segments in passing. It is reused while it is still in the cache.

A block returns to its free list when the last reference to it goes, so never while a transport
reads it. There is one list for each power of two.
"""

from __future__ import annotations

import cython
from cython.cimports.actormpi.base.native import blank_bytes, bytes_address
from cython.cimports.actormpi.base.payload import of_bytes, of_memory

from actormpi.base.payload import Payload

REUSED_MIN_BYTES = cython.declare(cython.Py_ssize_t, 32 << 10)  # Below it, malloc reuses as well.
FREE_LIST_MAX_BYTES = cython.declare(cython.Py_ssize_t, 2 << 20)

_free_lists: dict[int, list[bytes]] = {}


@cython.no_gc
@cython.cclass
class _Loan:
    block: bytes
    free_list: list[bytes]

    def __dealloc__(self) -> None:
        if len(self.free_list) * len(self.block) < FREE_LIST_MAX_BYTES:
            self.free_list.append(self.block)


def scratch(nbytes: cython.Py_ssize_t) -> Payload:
    """Return raw, private memory with any contents."""
    if not REUSED_MIN_BYTES <= nbytes <= FREE_LIST_MAX_BYTES:
        return of_bytes(blank_bytes(nbytes))
    size: cython.Py_ssize_t = REUSED_MIN_BYTES
    while size < nbytes:
        size *= 2
    free_list: list[bytes] = _free_lists.setdefault(size, [])
    block: bytes = free_list.pop() if free_list else blank_bytes(size)
    loan: _Loan = _Loan.__new__(_Loan)
    loan.free_list, loan.block = free_list, block
    return of_memory(loan, bytes_address(block), nbytes)
