"""Memory for segments in passing. It is reused while it is still in the cache.

A block returns to the pool when the last reference to it goes, so never while a transport
reads it. The pool holds at most `KEPT` bytes of each size.
"""

from __future__ import annotations

import cython
from cython.cimports.actormpi.base.native import blank_bytes, bytes_address
from cython.cimports.actormpi.base.payload import of_bytes, of_memory

from actormpi.base.payload import Payload

SMALLEST = cython.declare(cython.Py_ssize_t, 32 << 10)  # Below it, malloc reuses as well.
KEPT = cython.declare(cython.Py_ssize_t, 2 << 20)

_pools: dict[int, list[bytes]] = {}


@cython.no_gc
@cython.cclass
class _Loan:
    block: bytes
    pool: list[bytes]

    def __dealloc__(self) -> None:
        if len(self.pool) * len(self.block) < KEPT:
            self.pool.append(self.block)


def scratch(nbytes: cython.Py_ssize_t) -> Payload:
    """Return raw, private memory with any contents."""
    if not SMALLEST <= nbytes <= KEPT:
        return of_bytes(blank_bytes(nbytes))
    size: cython.Py_ssize_t = SMALLEST
    while size < nbytes:
        size *= 2
    pool: list[bytes] = _pools.setdefault(size, [])
    block: bytes = pool.pop() if pool else blank_bytes(size)
    loan: _Loan = _Loan.__new__(_Loan)
    loan.pool, loan.block = pool, block
    return of_memory(loan, bytes_address(block), nbytes)
