"""Start the reductions and the barrier, and run those of small values on one host in one round.

Each rank hands its operand to all that need it, and each of those folds the operands in rank
order. They travel through the shared segment, or as messages where that has no room or does not
exist, as between two hosts. The result has the same bits either way.

Invariant: whether a call is flat depends only on what all ranks have signed.
"""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.actormpi.base.arrays import (
    alike,
    array_address,
    array_nbytes,
    dtype_code,
    dtype_of,
    empty_like,
    fingerprint,
    is_contiguous,
    is_writable_array,
    item_at,
)
from cython.cimports.actormpi.base.codec import PICKLED, encode, has_rows, read_simple
from cython.cimports.actormpi.base.native import blank_bytes, bytes_at, copy
from cython.cimports.actormpi.base.payload import RAW, of_bytes
from cython.cimports.actormpi.services.collectives.context import ALL_AT_ONE, EXSCAN, SCAN
from cython.cimports.actormpi.services.collectives.gather_output import take
from cython.cimports.actormpi.services.collectives.operands import operand, parts_of
from cython.cimports.actormpi.services.collectives.records import bytes_of
from cython.cimports.actormpi.services.collectives.reduce import plan_reduction

from actormpi.actor.filling import fill_in_steps
from actormpi.base.kernel import Kernel
from actormpi.base.ops import Op
from actormpi.base.payload import Payload
from actormpi.services.collectives import allreduce as by_tree
from actormpi.services.collectives.collective import Collective, CollectiveRecv
from actormpi.services.collectives.context import Plan
from actormpi.services.collectives.mismatch import UnexplainedMismatch
from actormpi.services.collectives.operands import deliver
from actormpi.services.collectives.partial import ArrayPartial, Partial, ValuePartial
from actormpi.services.collectives.prefix import deal_operands, fold_dealt, scan_by_doubling
from actormpi.services.collectives.reduce import reduce_up

# The most that a rank folds by itself: the operands of all ranks together.
FLAT_MAX_BYTES = cython.declare(cython.Py_ssize_t, 128 << 10)
# A form that no value has. It stands for one that is too large to send to every rank.
TOO_LARGE = cython.declare(cython.int, 125)
ONE = cython.declare(cython.size_t, 1)


def barrier(collective: Collective, data: None, out: None) -> Any:
    if not _goes_to_all(collective):
        return by_tree.barrier(collective, None, None)
    collective.sources = collective.others()
    _hand_out(collective, collective.sources, 0, 0, 1)
    if collective.expect(collective.sources):
        _fold(collective, None, None, None, 0, 0)
        return collective.conclude(None)
    return _fold_arrays(collective, None, None, None, None)


def allreduce(collective: Collective, data: Any, out: Any) -> Any:
    direct: cython.bint = _goes_to_all(collective)
    everyone: cython.size_t = _below(collective.context.size) if direct else 0
    if direct and _is_plain(collective, data, out):
        return _of_plain(collective, data, out, everyone, everyone, 1)
    whole: Partial = operand(collective, data, out, True)
    if not _is_flat(whole):
        return by_tree.combine(collective, whole)
    if direct:
        return _of_partial(whole, everyone, everyone)
    return _combine_at_one(whole)


def reduce(collective: Collective, data: Any, out: Any) -> Any:
    is_root: cython.bint = collective.context.rank == collective.root
    sources: cython.size_t = 0
    root: cython.size_t = 0
    if collective.coll.is_flat():
        sources, root = _below(collective.context.size) * is_root, ONE << collective.root
        if _is_plain(collective, data, out if is_root else None):
            collective.dependents = (collective.root,)
            collective.use_segment()
            return _of_plain(collective, data, out, sources, root, 1)
    plan: Plan = plan_reduction(collective)
    whole: Partial = operand(collective, data, out, is_root)
    if not _is_flat(whole):
        return reduce_up(collective, whole, plan)
    collective.use_segment()
    return _of_partial(whole, sources, root)


def scan(collective: Collective, data: Any, out: Any) -> Any:
    return _scan(collective, data, out, collective.context.rank + 1)


def exscan(collective: Collective, data: Any, out: Any) -> Any:
    return _scan(collective, data, out, collective.context.rank)


@cython.cfunc
def _scan(collective: Collective, data: Any, out: Any, count: cython.long) -> Any:
    """Reduce the operands of the first `count` ranks."""
    rank: cython.long = collective.context.rank
    size: cython.long = collective.context.size
    flat: cython.bint = collective.coll.is_flat()
    collective.dependents = (collective.coll.everyone() if flat else range(size))[rank:]
    sources: cython.size_t = 0
    readers: cython.size_t = 0
    if flat:
        sources, readers = _below(count), _below(size) ^ _below(rank)
        if _is_plain(collective, data, out if count else None):
            collective.use_segment()
            return _of_plain(collective, data, out, sources, readers, 1)
    whole: Partial = operand(collective, data, out, count > 0, True)
    if not _is_flat(whole):
        return scan_by_doubling(whole, collective.coll.plan(SCAN if count > rank else EXSCAN, 0))
    collective.use_segment()
    return _of_partial(whole, sources, readers)


def reduce_scatter(collective: Collective, items: Any, out: Any) -> Any:
    size: cython.long = collective.context.size
    if collective.coll.is_flat() and has_rows(items) and len(items) == size:
        row = item_at(items, collective.context.rank)
        if _is_plain(collective, row, out):
            collective.common = collective.signature
            collective.use_segment()
            return _of_plain(collective, row, out, _below(size), _below(size), size)
    whole: Partial
    whole, later = deal_operands(collective, items, out)
    array: ArrayPartial | None = _small_array(whole) if collective.coll.is_flat() else None
    if collective.segment is not None or array is not None:
        collective.expect(collective.others())
    if array is None:
        return fold_dealt(collective, whole, later)
    return _fold_into(whole, array, _bytes_of(array.accumulator), _below(size), later)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _below(rank: cython.long) -> cython.size_t:
    return (ONE << rank) - 1


@cython.cfunc
def _goes_to_all(collective: Collective) -> cython.bint:
    """Say whether each rank hands its operand to every other. With messages, only two do."""
    return collective.use_segment() or (collective.context.size <= 2 and collective.coll.is_flat())


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_small(collective: Collective, nbytes: cython.Py_ssize_t) -> cython.bint:
    return nbytes * collective.context.size <= FLAT_MAX_BYTES


@cython.cfunc
def _is_plain(collective: Collective, data: Any, out: Any) -> cython.bint:
    """Say whether these are small, contiguous `ndarray`s, which need no partial."""
    op: Op = collective.op  # type: ignore[assignment]
    return (
        dtype_code(data) >= 0
        and _is_small(collective, array_nbytes(data))
        and is_contiguous(data)
        and (out is None or (is_writable_array(out) and is_contiguous(out) and alike(data, out)))
        and op.code != 0
        and op.elementwise
        and not op.logical
        and op.kernel(dtype_of(data)).portable
    )


@cython.cfunc
def _small_array(whole: Partial) -> ArrayPartial | None:
    parts: list[Partial] = parts_of(whole)
    part: Partial = parts[0]
    small: cython.bint = (
        len(parts) == 1 and part.portable and _is_small(whole.collective, part.nbytes)
    )
    return cython.cast(ArrayPartial, part) if small and isinstance(part, ArrayPartial) else None


@cython.cfunc
def _is_flat(whole: Partial) -> cython.bint:
    if not whole.collective.coll.is_flat():
        return False
    return whole.portable if isinstance(whole, ValuePartial) else _small_array(whole) is not None


@cython.cfunc
def _combine_at_one(whole: Partial) -> Any:
    """Have rank 0 fold in the same order, which takes 2 n messages in place of n squared."""
    collective: Collective = whole.collective
    return by_tree.combine(collective, whole, collective.coll.plan(ALL_AT_ONE, 0))


@cython.cfunc
def _hand_out(
    collective: Collective,
    readers: cython.size_t,
    address: cython.size_t,
    nbytes: cython.Py_ssize_t,
    count: cython.long,
) -> Payload | None:
    """Give other ranks an operand, or one each. Return this rank's, unless it is in the segment."""
    readers &= collective.others()
    if collective.segment is not None and collective.segment.put_bytes(
        collective, readers, address, nbytes, count, RAW
    ):
        return None
    copied: Payload = of_bytes(bytes_at(address, nbytes * count))
    rank: cython.long
    for rank in range(collective.context.size):
        if readers >> rank & 1:
            collective.send(rank, copied.segment(rank * nbytes, nbytes) if count > 1 else copied)
    return copied.segment(collective.context.rank * nbytes, nbytes) if count > 1 else copied


@cython.cfunc
def _of_plain(
    collective: Collective,
    data: Any,
    out: Any,
    sources: cython.size_t,
    readers: cython.size_t,
    count: cython.long,
) -> Any:
    """`data` is the operand, or with a `count` above 1 this rank's row among so many."""
    collective.sign(fingerprint(data))
    nbytes: cython.Py_ssize_t = array_nbytes(data)
    start: cython.size_t = array_address(data) - (count > 1) * collective.context.rank * nbytes
    own: Payload | None = _hand_out(collective, readers, start, nbytes, count)
    if not sources:
        return collective.conclude(None)
    op: Op = collective.op  # type: ignore[assignment]
    collective.sources = sources
    kernel: Kernel = op.kernel(dtype_of(data))
    out = empty_like(data) if out is None else out
    if collective.expect(sources & collective.others()) and own is None:
        _fold(collective, kernel, None, None, array_address(out), nbytes)
        return collective.conclude(out)
    return _fold_arrays(collective, kernel, own, out, None)


@cython.cfunc
def _of_partial(whole: Partial, sources: cython.size_t, readers: cython.size_t) -> Any:
    collective: Collective = whole.collective
    readers &= collective.others()
    array: ArrayPartial | None = _small_array(whole)
    if array is not None:
        own: Payload = _bytes_of(array.accumulator)
        _hand_out(collective, readers, own.address, own.nbytes, 1)
        if not sources:
            return collective.conclude(None)
        collective.expect(sources & collective.others())
        return _fold_into(whole, array, own, sources, None)
    payload: Payload = encode(cython.cast(ValuePartial, whole).value if readers else None)
    to_all: cython.bint = collective.dependents is None and collective.context.size > 2
    declined: cython.bint = to_all and not _is_small(collective, payload.nbytes)
    if declined:
        payload = of_bytes(b"")
        payload.form = TOO_LARGE
    if collective.segment is None or not collective.segment.put(collective, readers, payload):
        rank: cython.long
        for rank in range(collective.context.size):
            if readers >> rank & 1:
                collective.send(rank, payload)
    if not sources:
        return collective.conclude(None)
    collective.sources = sources
    value: ValuePartial = cython.cast(ValuePartial, whole)
    if collective.expect(sources & collective.others()) and not declined and value.out is None:
        total = ... if collective.sends is not None else _fold_numbers(value)
        if total is not ...:
            return collective.conclude(total)
    return _fold_values(value, declined)


@cython.cfunc
def _fold_numbers(whole: ValuePartial) -> Any:
    """Return what `_fold_values` would if the segment holds only plain numbers, and else `...`."""
    collective: Collective = whole.collective
    total: Any = ...
    rank: cython.long
    for rank in range(collective.context.size):
        if collective.sources >> rank & 1:
            value = whole.value
            if rank != collective.context.rank:
                record: Payload = collective.segment.record(collective, rank, 0)
                value = read_simple(record.form, record.address, record.nbytes)
            if type(value) is not float and type(value) is not int:
                return ...
            total = value if total is ... else whole.op.combine(total, value)
    return total


@cython.cfunc
def _bytes_of(payload: Payload) -> Payload:
    copied: Payload = of_bytes(blank_bytes(payload.nbytes))
    payload.read(copied.address)
    return copied


async def _fold_arrays(
    collective: Collective,
    kernel: Kernel | None,
    own: Payload | None,
    out: Any,
    into: Payload | None,
) -> Any:
    """Fold the sources' operands into the array `out`, or else `into`. A barrier has neither."""
    while collective.missing:
        await collective.arrival()
    nbytes: cython.Py_ssize_t = array_nbytes(out) if out is not None else 0
    nbytes = nbytes if into is None else into.nbytes
    rank: cython.long
    received: dict[int, Any] | None = None
    if collective.by_message:
        received = {}
        for rank in range(collective.context.size):
            if collective.by_message >> rank & 1:
                received[rank] = of_bytes(blank_bytes(nbytes))
                await collective.receive_into(rank, received[rank])
    if collective.sends is not None:
        await collective.sent()
    if out is not None and collective.released:
        out = empty_like(out)
    total: cython.size_t = array_address(out) if out is not None else 0
    total = total if into is None else into.address
    _fold(collective, kernel, own, received, total, nbytes)
    return out


@cython.cfunc
def _fold(
    collective: Collective,
    kernel: Kernel | None,
    own: Payload | None,
    received: dict[int, Any] | None,
    total: cython.size_t,
    nbytes: cython.Py_ssize_t,
) -> cython.int:
    rank: cython.long
    left: cython.size_t = 0
    for rank in range(collective.context.size):
        if collective.sources >> rank & 1:
            right: cython.size_t = _operand_of(collective, rank, own, received, nbytes)
            if left and kernel is not None:
                kernel.apply(left, right, total, nbytes // kernel.itemsize)
            left = total if left else right
    if left != total and nbytes:
        copy(total, left, nbytes)
    return 0


@cython.cfunc
def _operand_of(
    collective: Collective,
    rank: cython.long,
    own: Payload | None,
    received: dict[int, Any] | None,
    nbytes: cython.Py_ssize_t,
) -> cython.size_t:
    if rank == collective.context.rank and own is not None:
        return own.locate(0)
    if received is not None and rank in received:
        return cython.cast(Payload, received[rank]).address
    entry: cython.size_t = collective.segment.entry(collective, rank, collective.context.rank)
    address: cython.size_t = bytes_of(entry, RAW, nbytes)
    if not address:
        raise UnexplainedMismatch(rank, collective.signature)
    return address


async def _fold_into(
    whole: Partial, array: ArrayPartial, own: Payload, sources: cython.size_t, later: Any
) -> Any:
    """Fold a partial's operands in private memory, and give the result its type and place."""
    collective: Collective = whole.collective
    collective.sources = sources
    total: Payload = of_bytes(blank_bytes(own.nbytes))
    await _fold_arrays(collective, array.kernel, own, None, total)
    assert array.result_buffer is not None
    array.result_buffer.write(0, total.address, total.nbytes)
    await collective.drain()
    result = await deliver(whole)
    return result if later is None else await fill_in_steps(collective, later, result)


async def _fold_values(whole: ValuePartial, declined: cython.bint) -> Any:
    """Fold numbers and the like. If any rank has `declined` to send its own, all use a tree."""
    collective: Collective = whole.collective
    while collective.missing:
        await collective.arrival()
    total: Any = ...
    rank: cython.long
    for rank in range(collective.context.size):
        if not collective.sources >> rank & 1:
            continue
        if rank == collective.context.rank:
            value = whole.value
        elif collective.by_message >> rank & 1:
            value = collective.receive(rank)
        else:
            value = take(collective, collective.segment.record(collective, rank, 0), None, rank)
        if isinstance(value, CollectiveRecv):
            recv: CollectiveRecv = value
            await recv
            form: cython.int = 0 if recv.payload is None else recv.payload.form
            declined |= form == TOO_LARGE
            if form == PICKLED:
                await collective.user_thread()
            value = None if declined else recv.outcome()
        if not declined:
            total = value if total is ... else whole.op.combine(total, value)
    if declined:
        return await _combine_at_one(whole)
    whole.value = total
    await collective.drain()
    return total if whole.out is None else await deliver(whole)
