"""Gather vectors through the shared segment straight into the rows of a 2-D `out`.

This is the usual `gather`, `allgather` and `alltoall`, at half the cost of the general way. The
records are the same, so ranks need not agree on which way they take.
"""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.actormpi.base.arrays import (
    array_address,
    array_nbytes,
    array_ndim,
    dtype_code,
    is_contiguous,
    is_writable_array,
    item_at,
)
from cython.cimports.actormpi.base.native import copy
from cython.cimports.actormpi.services.collectives.gather_output import output_in
from cython.cimports.actormpi.services.collectives.records import bytes_of

from actormpi.services.collectives.collective import Collective
from actormpi.services.collectives.gather_output import GatherOutput, collect


def write_rows(
    collective: Collective, data: Any, out: Any, readers: cython.size_t, same: cython.bint
) -> cython.bint:
    """Write one vector if `same`, else a row for each rank, if they are like the rows of `out`."""
    size: cython.long = collective.context.size
    count: cython.long = 1 if same else size
    code: cython.int = dtype_code(data)
    return (
        code >= 0
        and code == dtype_code(out)
        and array_ndim(data) == 2 - same
        and array_ndim(out) == 2
        and len(out) == size
        and (same or len(data) == size)
        and array_nbytes(data) * size == array_nbytes(out) * count
        and is_contiguous(data)
        and is_contiguous(out)
        and is_writable_array(out)
        and collective.segment.put_bytes(
            collective, readers, array_address(data), array_nbytes(data) // count, count, code
        )
    )


def read_rows(collective: Collective, out: Any) -> Any:
    """Go on after `write_rows`, and return what an algorithm does."""
    rows = _copy_rows(collective, out) if collective.expect(collective.others()) else None
    return _await_rows(collective, out) if rows is None else collective.conclude(rows)


async def _await_rows(collective: Collective, out: Any) -> Any:
    while collective.missing and not collective.by_message:
        await collective.arrival()
    if not collective.by_message and not collective.released:
        rows = _copy_rows(collective, out)
        if rows is not None:
            return rows
    rank: cython.long = collective.context.rank
    out = None if collective.released else out
    output: GatherOutput = output_in(collective, out, collective.coll.everyone(), None, True)
    output.own = collective.segment.record(collective, rank, rank)
    return await collect(collective, output)


@cython.cfunc
def _copy_rows(collective: Collective, out: Any) -> Any:
    """Return the filled rows of `out`, or None if a rank has written another kind of value."""
    size: cython.long = collective.context.size
    code: cython.int = dtype_code(out)
    nbytes: cython.Py_ssize_t = array_nbytes(out) // size
    rows: list[Any] = [None] * size
    source: cython.long
    for source in range(size):
        entry: cython.size_t = collective.segment.entry(collective, source, collective.context.rank)
        address: cython.size_t = bytes_of(entry, code, nbytes)
        if not address:
            return None
        copy(array_address(out) + source * nbytes, address, nbytes)
        rows[source] = item_at(out, source)
    return rows
