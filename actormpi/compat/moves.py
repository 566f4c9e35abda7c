"""Start the native collective that does the work of each upper-case one.

Data that is only moved travels as bytes, so ranks may describe it with different datatypes.
Dense buffers are used in place. Others are packed first, and unpacked at completion.
All these functions take the same arguments, and ignore those that their collective lacks.
"""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.compat.memory import rows_at
from cython.cimports.actormpi.compat.op import reduction_of
from cython.cimports.actormpi.compat.request import pending
from cython.cimports.actormpi.compat.specs import (
    BYTES,
    in_place,
    parse,
    parse_general,
    parse_vector,
)

from actormpi.api.messaging import Messaging as NativeComm
from actormpi.compat.constants import PROC_NULL
from actormpi.compat.request import Pending
from actormpi.compat.specs import Span

Comm = Any  # In signatures, the declarations give its type.


def barrier(comm: Comm, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    return pending(comm.ibarrier(), None)


def bcast(comm: Comm, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    if root == comm.rank:
        return pending(comm.ibcast(parse(send, False).packed(), root), None)
    span: Span = parse(send, True)
    return pending(comm.ibcast(None, root, out=_landing(span)), _unpacker(span))


def gather(comm: Comm, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    if root != comm.rank:
        return pending(comm.igather(parse(send, False).packed(), root), None)
    span: Span = parse(receive, True, comm.size)
    data = _contribution(comm, send, span)
    if span.typemap.dense:
        return pending(comm.igather(data, root, out=_rows(span, comm.size)), None)
    spans = _shares(span, comm.size)
    return _collect(comm.igather(data, root, out=_landings(spans)), spans, None)


def gatherv(comm: Comm, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    if root != comm.rank:
        return gather(comm, send, receive, op, root)
    spans: list[Any] = parse_vector(receive, True, comm.size)
    own: Span = spans[comm.rank] if in_place(send) else parse(send, False)
    return _collect(comm.igather(own.packed(), root, out=_landings(spans)), spans, None)


def allgather(comm: Comm, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    span: Span = parse(receive, True, comm.size)
    data = _contribution(comm, send, span)
    if span.typemap.dense:
        return pending(comm.iallgather(data, out=_rows(span, comm.size)), None)
    spans = _shares(span, comm.size)
    return _collect(comm.iallgather(data, out=_landings(spans)), spans, None)


def allgatherv(comm: Comm, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    spans: list[Any] = parse_vector(receive, True, comm.size)
    own: Span = spans[comm.rank] if in_place(send) else parse(send, False)
    return _collect(comm.iallgather(own.packed(), out=_landings(spans)), spans, None)


def scatter(comm: Comm, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    items = _rows(parse(send, False, comm.size), comm.size) if root == comm.rank else None
    return _deal(comm, items, receive, root)


def scatterv(comm: Comm, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    items = _packed(parse_vector(send, False, comm.size)) if root == comm.rank else None
    return _deal(comm, items, receive, root)


def alltoall(comm: Comm, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    span: Span = parse(receive, True, comm.size)
    items = _rows(span if in_place(send) else parse(send, False, comm.size), comm.size)
    if span.typemap.dense:
        return pending(comm.ialltoall(items, out=_rows(span, comm.size)), None)
    spans = _shares(span, comm.size)
    return _collect(comm.ialltoall(items, out=_landings(spans)), spans, None)


def alltoallv(comm: Comm, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    spans: list[Any] = parse_vector(receive, True, comm.size)
    items = _packed(spans if in_place(send) else parse_vector(send, False, comm.size))
    return _collect(comm.ialltoall(items, out=_landings(spans)), spans, None)


def alltoallw(comm: Comm, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    spans: list[Any] = parse_general(receive, True, comm.size)
    items = _packed(spans if in_place(send) else parse_general(send, False, comm.size))
    return _collect(comm.ialltoall(items, out=_landings(spans)), spans, None)


def reduce(comm: Comm, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    if root == comm.rank:
        return _reduce(comm.ireduce, send, receive, op, root)
    span: Span = parse(send, False)
    native, dtype = reduction_of(op).on(span.typemap)
    return pending(comm.ireduce(span.elements(dtype), native, root), None)


def allreduce(comm: Comm, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    return _reduce(comm.iallreduce, send, receive, op, None)


def scan(comm: Comm, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    return _reduce(comm.iscan, send, receive, op, None)


def exscan(comm: Comm, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    return _reduce(comm.iexscan, send, receive, op, None)


def reduce_scatter(comm: Comm, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    """`root` holds the counts: `...` if they are equal, and None if the ranks must tell them."""
    target: Span = parse(receive, True, comm.size if root is ... and in_place(send) else 1)
    source: Span = target if in_place(send) else parse(send, False, comm.size if root is ... else 1)
    native, dtype = reduction_of(op).on(source.typemap)
    if root is ... and source is not target and source.typemap.dense and target.typemap.dense:
        _share(source, 0, comm.size).check_same(target)
        out = target.elements(dtype)
        rows = rows_at(source.address + source.typemap.true_lb, comm.size, len(out), dtype, source)
        return pending(comm.ireduce_scatter(rows, native, out=out), None)
    if root is ...:
        counts = [source.count // comm.size] * comm.size
    else:
        told = comm.allgather(target.count).wait() if root is None else root
        counts = [operator.index(count) for count in told]
    if len(counts) != comm.size or sum(counts) != source.count:
        raise ValueError(
            f"the counts {counts} do not share {source.count} among {comm.size} ranks."
        )
    own: Span = source.part(counts[comm.rank], 0, source.typemap)
    if source is not target:
        own.check_same(target)
    scale = source.typemap.size // dtype.itemsize
    items = np.split(source.elements(dtype), np.cumsum(counts[:-1], dtype=int) * scale)
    if root is ...:  # All ranks must pass equal parts in the same form.
        items = source.elements(dtype).reshape(comm.size, len(items[0]))
    if source is target or not target.typemap.dense:
        return pending(comm.ireduce_scatter(items, native), partial(_unpack, target))
    return pending(comm.ireduce_scatter(items, native, out=target.elements(dtype)), None)


def neighbor_allgather(comm: Comm, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    """`root` is the function that reads a buffer's parts, or None if they are equal."""
    data = parse(send, False).packed()
    return _from_neighbors(comm, comm.ineighbor_allgather, data, receive, root)


def neighbor_alltoall(comm: Comm, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    """`root` is as for `neighbor_allgather`."""
    count: cython.Py_ssize_t = len(comm.destinations)
    if root is None:
        items = _rows(parse(send, False, count), count) if count else []
    else:
        items = _packed(root(send, False, count))
    return _from_neighbors(comm, comm.ineighbor_alltoall, items, receive, root)


@cython.cfunc
def _from_neighbors(comm: Any, start: Any, data: Any, receive: Any, parts: Any) -> Pending:
    sources = comm.sources
    count: cython.Py_ssize_t = len(sources)
    spans: list[Any]
    if parts is None:
        span: Span = parse(receive, True, count)
        if count and span.typemap.dense:
            return pending(start(data, out=_rows(span, count)), None)
        spans = _shares(span, count)
    else:
        spans = parts(receive, True, count)
    return _collect(start(data, out=_landings(spans)), spans, sources)


@cython.cfunc
def _collect(handle: Any, spans: list[Any], sources: Any) -> Pending:
    """Have the values that came to `_landings(spans)` unpacked, unless from `PROC_NULL`."""
    staged = []
    index: cython.Py_ssize_t
    for index in range(len(spans)):
        span: Span = spans[index]
        if not span.typemap.dense and (sources is None or sources[index] != PROC_NULL):
            staged.append((index, span))
    return pending(handle, partial(_unpack_each, staged) if staged else None)


def _unpack(span: Span, result: Any) -> None:
    span.unpack(result)


def _unpack_each(staged: Any, results: Any) -> None:
    for index, span in staged:
        span.unpack(results[index])


@cython.cfunc
def _landing(span: Span) -> Any:
    return span.view(BYTES) if span.typemap.dense else np.empty(span.nbytes, BYTES)


@cython.cfunc
def _landings(spans: list[Any]) -> list[Any]:
    return [_landing(span) for span in spans]


@cython.cfunc
def _unpacker(span: Span) -> Any:
    return None if span.typemap.dense else partial(_unpack, span)


@cython.cfunc
def _packed(spans: list[Any]) -> list[Any]:
    return [cython.cast(Span, span).packed() for span in spans]


@cython.cfunc
def _rows(span: Span, count: cython.Py_ssize_t) -> Any:
    """Return the packed bytes, with a row for each rank."""
    if not span.typemap.dense or not span.nbytes:
        return span.packed().reshape(count, span.nbytes // count)
    return rows_at(span.address + span.typemap.true_lb, count, span.nbytes // count, BYTES, span)


@cython.cfunc
def _share(span: Span, index: cython.Py_ssize_t, count: cython.Py_ssize_t) -> Span:
    each: cython.Py_ssize_t = span.count // count
    return span.part(each, index * each * span.typemap.extent, span.typemap)


@cython.cfunc
def _shares(span: Span, count: cython.Py_ssize_t) -> list[Any]:
    return [_share(span, index, count) for index in range(count)]


@cython.cfunc
def _contribution(comm: NativeComm, send: Any, whole: Span) -> Any:
    return (_share(whole, comm.rank, comm.size) if in_place(send) else parse(send, False)).packed()


@cython.cfunc
def _deal(comm: Comm, items: Any, receive: Any, root: Any) -> Pending:
    if items is not None and in_place(receive):
        items = list(items)
        items[comm.rank] = items[comm.rank][:0]
        return pending(comm.iscatter(items, root), None)
    span: Span = parse(receive, True)
    return pending(comm.iscatter(items, root, out=_landing(span)), _unpacker(span))


@cython.cfunc
def _reduce(start: Any, send: Any, receive: Any, op: Any, root: Any) -> Pending:
    target: Span = parse(receive, True)
    native, dtype = reduction_of(op).on(target.typemap)
    data = out = target.elements(dtype)
    if not in_place(send):
        source: Span = parse(send, False)
        source.check_same(target)
        data = source.elements(dtype)
    handle = start(data, native, out=out) if root is None else start(data, native, root, out=out)
    return pending(handle, _unpacker(target))
