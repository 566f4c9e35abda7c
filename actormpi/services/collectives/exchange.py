"""Collectives that move values without combining them. Sizes may differ from rank to rank.

A rank's own value arrives by the same rules as all others: as a copy, in `out` if there is one.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import array_ndim, dtype_code, item_at
from cython.cimports.actormpi.base.codec import encode, encode_row, has_rows
from cython.cimports.actormpi.base.frame import EAGER, new_frame, read_frame
from cython.cimports.actormpi.base.native import bytes_address
from cython.cimports.actormpi.base.out_buffers import check_out, overlaps
from cython.cimports.actormpi.base.payload import of_memory
from cython.cimports.actormpi.services.collectives.between_hosts import is_bundled
from cython.cimports.actormpi.services.collectives.broadcast import expect, from_root, send_first
from cython.cimports.actormpi.services.collectives.collective import copy_at_once
from cython.cimports.actormpi.services.collectives.context import BROADCAST, DOUBLING
from cython.cimports.actormpi.services.collectives.gather_output import make_way, output_in
from cython.cimports.actormpi.services.collectives.partial import value_partial
from cython.cimports.actormpi.services.collectives.rows import read_rows, write_rows

from actormpi.actor.filling import fill_in_steps
from actormpi.base.errors import ArgumentError, ArgumentTypeError, ProtocolError
from actormpi.base.frame import Frame
from actormpi.base.ops import Op
from actormpi.base.payload import Payload
from actormpi.base.pytree import describe
from actormpi.services.collectives.between_hosts import alltoall_in_bundles
from actormpi.services.collectives.broadcast import relay, spread
from actormpi.services.collectives.collective import Collective, CollectiveRecv
from actormpi.services.collectives.context import Plan
from actormpi.services.collectives.gather_output import GatherOutput, collect
from actormpi.services.collectives.partial import Partial
from actormpi.services.collectives.reduce import follow

# Up to so many ranks on one host allgather pair by pair.
PAIRWISE_MAX_RANKS = cython.declare(cython.long, 8)
# Among more ranks, values up to this size travel together.
JOINED_MAX_BYTES = cython.declare(cython.Py_ssize_t, 8192)
_ndarray = np.ndarray
_CONCATENATE = Op(bytes.__add__)


def gather(collective: Collective, data: Any, out: Any) -> Any:
    if collective.context.rank != collective.root:
        collective.dependents = (collective.root,)
        payload: Payload = encode(data)
        root: cython.size_t = cython.cast(cython.size_t, 1) << (collective.root & 63)
        if not (collective.use_segment() and collective.segment.put(collective, root, payload)):
            collective.send(collective.root, payload)
        if collective.sends is not None:
            collective.borrow(payload)
        return collective.conclude(None)
    collective.dependents = ()
    data = _own_part(collective, data, out)
    if collective.use_segment() and write_rows(collective, data, out, 0, True):
        return read_rows(collective, out)
    output: GatherOutput = output_in(collective, out, collective.coll.everyone(), data, True)
    output.own = _encode(collective, data, output.out, output.in_the_way)
    if collective.segment is not None:
        collective.expect(collective.others())
    return collect(collective, output)


def allgather(collective: Collective, data: Any, out: Any) -> Any:
    everyone = collective.coll.everyone()
    data = _own_part(collective, data, out)
    few: cython.bint = collective.context.size <= PAIRWISE_MAX_RANKS
    if collective.use_segment() and write_rows(collective, data, out, collective.others(), True):
        return read_rows(collective, out)
    if collective.segment is not None or (few and collective.coll.on_one_host()):
        return exchange(collective, data, everyone, everyone, out, True)
    output: GatherOutput = output_in(collective, out, everyone, data, True)
    return _allgather(collective, _encode(collective, data, output.out, output.in_the_way), output)


def scatter(collective: Collective, items: Any, out: Any) -> Any:
    if collective.context.rank != collective.root:
        collective.dependents = ()
        return from_root(collective, check_out(out), None)
    collective.use_segment()
    one_each(items, collective.context.size)
    out = check_out(own_row(items, collective.root) if out is items else out)
    in_the_way: list[Payload] = []
    own: Payload = _deal(collective, items, collective.coll.everyone(), out, in_the_way)
    if collective.sends is not None or in_the_way or not copy_at_once(own, out):
        return _keep_own(collective, own, out, in_the_way)
    return collective.conclude(out)


def alltoall(collective: Collective, items: Any, out: Any) -> Any:
    everyone = collective.coll.everyone()
    if is_bundled(collective):
        items = one_each(items, len(everyone))
        output: GatherOutput = output_in(collective, out, everyone, items, False)
        payloads = [
            _encode(collective, item_at(items, dest), output.out, output.in_the_way)
            for dest in everyone
        ]
        return _alltoall_by_host(collective, payloads, output)
    if collective.use_segment() and write_rows(collective, items, out, collective.others(), False):
        return read_rows(collective, out)
    return exchange(collective, items, everyone, everyone, out)


async def _alltoall_by_host(
    collective: Collective, payloads: list[Any], output: GatherOutput
) -> Any:
    output.local = await alltoall_in_bundles(collective, payloads)
    return await collect(collective, output)


def exchange(
    collective: Collective,
    values: Any,
    dests: list[Any],
    sources: list[Any],
    out: Any,
    same: cython.bint = False,
) -> Any:
    """Be the algorithm that sends `values[i]` to `dests[i]`, and gives a list from `sources`.

    With `same`, `values` is one value for all. A negative rank is skipped, and gives `None`
    or its untouched part of `out`. Messages between two ranks match in the order listed.
    """
    values = values if same else one_each(values, len(dests))
    output: GatherOutput = output_in(collective, out, sources, values, same)
    if same:
        output.own = _encode(collective, values, output.out, output.in_the_way)
        _send_all(collective, output.own, dests)
    elif dests is collective.coll.ranks or collective.context.rank not in dests:
        output.own = _deal(collective, values, dests, output.out, output.in_the_way)
    else:
        _deal_with_loops(collective, values, dests, output)
    if collective.segment is not None:
        collective.expect(collective.others())
    return collect(collective, output)


async def _keep_own(collective: Collective, own: Payload, out: Any, in_the_way: Any) -> Any:
    while not make_way(collective, in_the_way):
        await collective.pause()
    recv: CollectiveRecv = collective.copy(own, out)
    await recv
    await collective.drain()
    return await fill_in_steps(collective, recv.out, recv.outcome())


async def _allgather(collective: Collective, own: Payload, output: GatherOutput) -> Any:
    """Share the small values in one message. Then each large one goes out from its rank."""
    while not make_way(collective, output.in_the_way):
        await collective.pause()
    joined: Partial = value_partial(collective, _CONCATENATE, _framed(collective, own), None)
    collective.runs_user_code = False  # The operation is our own.
    await follow(joined, collective.coll.plan(DOUBLING, 0).steps)
    local: list[Any] = [None] * len(output.sources)
    _unframe(joined.result(), local)
    rank: cython.long = collective.context.rank
    by_tree: cython.bint = not collective.coll.on_one_host()
    if own.nbytes > JOINED_MAX_BYTES and not by_tree:
        _send_all(collective, own, output.sources)
    recv: CollectiveRecv | None
    source: cython.long
    for source in output.sources:
        if source == rank:
            if own.nbytes > JOINED_MAX_BYTES and by_tree:
                plan: Plan = collective.coll.plan(BROADCAST, source)
                size: cython.Py_ssize_t = send_first(collective, plan, own)
                if size:
                    await spread(collective, plan, own, size)
            output.hold(collective, own)
        elif local[source] is not None:
            output.hold(collective, local[source])
        elif by_tree:
            plan = collective.coll.plan(BROADCAST, source)
            recv = expect(collective, plan, output.next_out())
            output.entries.append(recv)
            await relay(collective, plan, recv, False)
        else:
            output.entries.append(collective.receive(source, output.next_out()))
        while output.is_sequential() or len(output.entries) == len(output.sources):
            recv = output.missing()
            if recv is None:
                break
            await recv
    return await collect(collective, output)


@cython.cfunc
def _framed(collective: Collective, payload: Payload) -> bytes:
    """Return a small value as a frame from this rank, and a large one as nothing."""
    if payload.nbytes > JOINED_MAX_BYTES:
        return b""
    frame: Frame = new_frame(EAGER, collective.context.rank, 0)
    frame.form, frame.meta, frame.nbytes = payload.form, payload.meta, payload.nbytes
    framed: bytes = bytes((frame.size() + 15) & ~15)
    frame.write_head(bytes_address(framed))
    payload.read(bytes_address(framed) + frame.head_size())
    return framed


@cython.cfunc
def _unframe(frames: bytes, payloads: list[Any]) -> cython.int:
    """Put the value of each frame in the place of its rank."""
    offset: cython.Py_ssize_t = 0
    while offset < len(frames):
        frame: Frame = read_frame(bytes_address(frames) + offset, len(frames) - offset)
        if frame.kind != EAGER or not 0 <= frame.source < len(payloads):
            raise ProtocolError(f"an allgather holds no value of rank {frame.source}")
        payload: Payload = of_memory(frames, frame.body, frame.nbytes)
        payload.form, payload.meta = frame.form, frame.meta
        payloads[frame.source] = payload
        offset += (frame.size() + 15) & ~15
    return 0


def one_each(items: Any, count: cython.Py_ssize_t) -> Any:
    """Return `items`, having checked that it is a sequence of `count` values."""
    if not (type(items) is list or (type(items) is _ndarray and array_ndim(items))) and (
        isinstance(items, (str, Mapping, Set))
        or not hasattr(items, "__getitem__")
        or getattr(items, "ndim", 1) == 0
    ):
        raise ArgumentTypeError(
            f"items is {describe(items)}. Pass a list, tuple or array with one entry for each rank."
        )
    if len(items) != count:
        raise ArgumentError(
            f"items has {len(items)} entries, but {count} are needed: one for each rank. "
            f"To deal out an array, pass np.array_split(array, {count}).",
            "ERR_COUNT",
        )
    return items


def own_row(items: Any, rank: cython.long) -> Any:
    """Return where a rank's entry lies in `items`, for a call that works in place."""
    if getattr(items, "ndim", None) == 1:
        return items[rank : rank + 1]
    return items[rank]


@cython.cfunc
def _own_part(collective: Collective, data: Any, out: Any) -> Any:
    """Return what a rank contributes. In place, that is its equal share of `out`."""
    size: cython.long = collective.context.size
    if out is None or out is not data:
        return data
    ndim = getattr(out, "ndim", 0)
    if ndim and len(out) % size == 0 and (ndim == 1 or len(out) != size):
        share: cython.Py_ssize_t = len(out) // size
        return out[share * collective.context.rank : share * (collective.context.rank + 1)]
    return one_each(out, size)[collective.context.rank]


@cython.cfunc
def _encode(collective: Collective, value: Any, out: Any, in_the_way: list[Payload]) -> Payload:
    """Return the payload of a value, and list it if it must move before `out` is written."""
    payload: Payload = collective.encode(value)
    if payload.borrowed and overlaps(value, out):
        payload.quiet()
        in_the_way.append(payload)
    return payload


@cython.cfunc
@cython.exceptval(check=False)
def _turn(collective: Collective, dests: list[Any], step: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """Return which of `dests` is served at a step. Where all send to all, each begins elsewhere."""
    index: cython.Py_ssize_t = step
    if dests is collective.coll.ranks:
        index += collective.context.rank + 1
    return index if index < len(dests) else index - len(dests)


@cython.cfunc
def _send_all(collective: Collective, payload: Payload, dests: list[Any]) -> cython.int:
    """Send one value to the ranks other than this one."""
    if collective.segment is not None and collective.segment.put(
        collective, collective.others(), payload
    ):
        return 0
    waits: cython.bint = collective.floods(payload, len(dests))
    step: cython.Py_ssize_t
    for step in range(len(dests)):
        dest: cython.long = dests[_turn(collective, dests, step)]
        if dest >= 0 and dest != collective.context.rank:
            collective.send(dest, payload, waits)
    return 0


@cython.cfunc
def _deal(
    collective: Collective, values: Any, dests: list[Any], out: Any, in_the_way: list[Payload]
) -> Payload:
    """Send each other rank its value, and return the payload of this rank's, if it has one."""
    payloads: list[Payload]
    step: cython.Py_ssize_t
    if has_rows(values) and not overlaps(values, out):
        whole: Payload = collective.encode(values)
        if (
            collective.segment is not None
            and array_ndim(values) == 2
            and collective.segment.put_bytes(
                collective,
                collective.others(),
                whole.address,
                whole.nbytes // len(dests),
                len(dests),
                dtype_code(values),
            )
        ):
            return encode_row(whole, collective.context.rank)
        payloads = [encode_row(whole, step) for step in range(len(dests))]
    else:  # Nothing leaves before all is known to be fit to send.
        payloads = [
            _encode(collective, item_at(values, step), out, in_the_way)
            for step in range(len(dests))
        ]
    if collective.segment is not None and collective.segment.put_each(
        collective, collective.others(), payloads
    ):
        return payloads[collective.context.rank]
    own: Any = None
    for step in range(len(dests)):
        index: cython.Py_ssize_t = _turn(collective, dests, step)
        dest: cython.long = dests[index]
        payload: Payload = payloads[index]
        if dest == collective.context.rank:
            own = payload
        elif dest >= 0:
            collective.send(dest, payload, collective.floods(payload, len(dests)))
    return own  # type: ignore[no-any-return]


def _deal_with_loops(
    collective: Collective, values: Any, dests: list[Any], output: GatherOutput
) -> None:
    """As `_deal`, for a rank that may be its own neighbour more than once."""
    rank: cython.long = collective.context.rank
    loops = [index for index, dest in enumerate(dests) if dest == rank]
    own = iter(
        [_encode(collective, values[index], output.out, output.in_the_way) for index in loops]
    )
    output.local = [next(own, None) if source == rank else None for source in output.sources]
    others = [-1 if dest == rank else dest for dest in dests]
    _deal(collective, values, others, output.out, output.in_the_way)
