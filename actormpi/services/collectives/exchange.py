"""Collectives that move values without combining them. Sizes may differ from rank to rank.

A rank's own value arrives by the same rules as all others: as a copy, in `out` if there is one.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
from contextlib import suppress
from typing import Any

import cython
import numpy as np

from actormpi.base.errors import ArgumentError, ArgumentTypeError, MPIError, TruncationError
from actormpi.base.nests import describe
from actormpi.base.ops import Op
from actormpi.base.payload import Payload
from actormpi.services.collectives.allreduce import combine
from actormpi.services.collectives.broadcast import relay, spread
from actormpi.services.collectives.collective import Collective, Driver, Piece
from actormpi.services.collectives.team import Plan

if not cython.compiled:
    from actormpi.base.arrays import array_ndim
    from actormpi.base.codec import PACKED, PICKLED
    from actormpi.base.kernel import touches
    from actormpi.base.native import blank_bytes, bytes_address
    from actormpi.base.payload import of_bytes
    from actormpi.services.collectives.broadcast import checked, expect, send_opening
    from actormpi.services.collectives.partial import value_partial
    from actormpi.services.collectives.team import BROADCAST

FEW = cython.declare(cython.long, 8)  # So many ranks on one host allgather pair by pair.
SMALL = cython.declare(cython.Py_ssize_t, 8192)  # Among more, values up to this go in one list.
_ndarray = np.ndarray


def gather(collective: Collective, data: Any, out: Any) -> Any:
    if collective.channel.rank != collective.root:
        collective.send(collective.root, collective.encode(data))
        collective.conclude(None)
        return None
    data = _own_part(collective, data, out)
    return exchange(collective, data, [collective.root], collective.team.everyone(), out, True)


def allgather(collective: Collective, data: Any, out: Any) -> Any:
    everyone = collective.team.everyone()
    data = _own_part(collective, data, out)
    if collective.channel.size <= FEW and collective.team.layout().one_host:
        return exchange(collective, data, everyone, everyone, out, True)
    slots: Slots = slots_in(collective, out, len(everyone))
    return _allgather(collective, _encode(collective, data, slots.out), slots)


def scatter(collective: Collective, items: Any, out: Any) -> Any:
    if collective.channel.rank != collective.root:
        share: Share = Share.__new__(Share)
        share.out = checked(out)
        share.last = True
        collective.driver = share
        return None
    one_each(items, collective.channel.size)
    out = checked(own_row(items, collective.root) if out is items else out)
    payloads: list[Payload] = _encode_each(collective, items, out)
    _send_each(collective, payloads, collective.team.everyone())
    return _take(collective, collective.copy(payloads[collective.root], out))


class Share(Driver):
    """What a rank receives from the root of a scatter."""

    def proceed(self, collective: Collective) -> cython.int:
        if self.channel is None:
            collective.drive(self, collective.root)
        if self.error is not None:
            raise self.error
        collective.settled = self.finished
        return collective.conclude(self.result()) if self.finished else 0


def alltoall(collective: Collective, items: Any, out: Any) -> Any:
    everyone = collective.team.everyone()
    return exchange(collective, items, everyone, everyone, out)


def exchange(
    collective: Collective,
    values: Any,
    dests: Any,
    sources: Any,
    out: Any,
    same: cython.bint = False,
) -> Any:
    """Return a coroutine that sends `values[i]` to `dests[i]`, and gives a list from `sources`.

    With `same`, `values` is one value for all. A negative rank is skipped, and gives `None`
    or its untouched part of `out`. Messages between two ranks match in the order listed.
    """
    slots: Slots = slots_in(collective, out, len(sources))
    payloads: list[Payload]
    if same:
        payloads = [_encode(collective, values, slots.out)] * len(dests)
    else:
        payloads = _encode_each(collective, one_each(values, len(dests)), slots.out)
    return _exchange(collective, _send_each(collective, payloads, dests), sources, slots)


async def _exchange(collective: Collective, own: list[Payload], sources: Any, slots: Slots) -> Any:
    source: cython.long
    piece: Piece | None
    for source in sources:
        if source < 0:
            piece = None
        elif source == collective.channel.rank and own:
            piece = collective.copy(own.pop(0), slots.next_out())
        else:
            piece = collective.receive(source, slots.next_out())
        # End to end in one array, a piece's place is known only when the one before has come.
        if slots.flat and piece is not None:
            await piece
        slots.add(piece)
    for piece in slots.pieces:
        if piece is not None and (not piece.finished or piece.error is not None):
            await piece
    await collective.drain()
    return slots.results()


async def _take(collective: Collective, piece: Piece) -> Any:
    await piece
    await collective.drain()
    return piece.result()


async def _allgather(collective: Collective, own: Payload, slots: Slots) -> Any:
    """Share the small values in one list, and then broadcast each large one from its rank."""
    entry = None
    if own.nbytes <= SMALL:
        entry = (own.form, own.meta, blank_bytes(own.nbytes))
        own.read(bytes_address(entry[2]))
    entries = await combine(
        collective, value_partial(collective, _CONCATENATE, [entry], None), False
    )
    source: cython.long
    for source, entry in enumerate(entries):
        piece: Piece
        if entry is not None:
            payload: Payload = of_bytes(entry[2])
            payload.form, payload.meta = entry[:2]
            piece = collective.copy(payload, slots.next_out())
        elif source != collective.channel.rank:
            plan: Plan = collective.team.plan(BROADCAST, source)
            piece = expect(collective, plan, slots.next_out())
            await relay(collective, plan, piece, False)
        else:
            plan = collective.team.plan(BROADCAST, source)
            size: cython.Py_ssize_t = send_opening(collective, plan, own)
            if size:
                await spread(collective, plan, own, size)
            piece = collective.copy(own, slots.next_out())
            await piece
        slots.add(piece)
    await collective.drain()
    return slots.results()


_CONCATENATE = Op(list.__add__)


class Slots:
    """Deals out the parts of an `out` that is a list, one array of rows, or one flat array."""

    collective: Collective
    out: Any
    flat: cython.bint
    filled: cython.Py_ssize_t  # Elements of a flat `out`.
    pieces: list[Any]

    def next_out(self) -> Any:
        if self.out is None or self.collective.released:
            return None
        return self.out[self.filled :] if self.flat else self.out[len(self.pieces)]

    def add(self, piece: Piece | None) -> cython.int:
        """Note the piece that was given `next_out()`. For a flat `out`, it has finished."""
        self.pieces.append(piece)
        if self.flat and piece is not None and piece.payload is not None:
            if piece.payload.form in (PACKED, PICKLED):
                with suppress(MPIError):  # `results` raises it, when no rank waits any more.
                    value = piece.outcome()
                    self.filled += value.size if isinstance(value, _ndarray) else 1
            else:
                self.filled += piece.payload.nbytes // max(self.out.itemsize, 1)
        return 0

    def results(self) -> list[Any]:
        piece: Piece | None
        values = []
        for piece in self.pieces:
            if piece is not None:
                values.append(piece.result())
            elif self.out is None:
                values.append(None)
            else:
                values.append(self.out[:0] if self.flat else self.out[len(values)])
        return values


def slots_in(collective: Collective, out: Any, count: cython.Py_ssize_t) -> Slots:
    slots: Slots = Slots.__new__(Slots)
    slots.collective = collective
    slots.pieces = []
    slots.out = out = checked(out)
    if out is None:
        return slots
    is_array: cython.bint = type(out) is _ndarray
    slots.flat = is_array and array_ndim(out) == 1
    if isinstance(out, dict) or (is_array and not array_ndim(out)):
        raise ArgumentTypeError(f"out is {describe(out)}. Pass a list of arrays, or one array.")
    if not slots.flat and len(out) != count:
        raise TruncationError(
            f"out is {describe(out)}, but {count} values will come. "
            "Give it one entry or row for each, or pass a 1-D array."
        )
    return slots


def one_each(items: Any, count: cython.Py_ssize_t) -> Any:
    """Return `items`, having checked that it is a sequence of `count` values."""
    if type(items) is not list and (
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
    if isinstance(items, _ndarray) and items.ndim == 1:
        return items[rank : rank + 1]
    return items[rank]


@cython.cfunc
def _own_part(collective: Collective, data: Any, out: Any) -> Any:
    """Return what a rank contributes. In place, that is its equal share of `out`."""
    size: cython.long = collective.channel.size
    if out is None or out is not data or size == 1:
        return data
    if isinstance(out, _ndarray) and out.ndim == 1 and len(out) % size == 0:
        return out.reshape(size, len(out) // size)[collective.channel.rank]
    return one_each(out, size)[collective.channel.rank]


@cython.cfunc
def _encode(collective: Collective, value: Any, out: Any) -> Payload:
    payload: Payload = collective.encode(value)
    if payload.borrowed and out is not None and touches(value, out):
        payload.release()
    return payload


@cython.cfunc
def _encode_each(collective: Collective, values: Any, out: Any) -> list[Payload]:
    index: cython.Py_ssize_t
    payloads: list[Payload] = []
    for index in range(len(values)):
        payloads.append(_encode(collective, values[index], out))
    return payloads


@cython.cfunc
def _send_each(collective: Collective, payloads: list[Payload], dests: Any) -> list[Payload]:
    """Send to the other ranks, and return the payloads for this one."""
    rank: cython.long = collective.channel.rank
    count: cython.Py_ssize_t = len(payloads)
    # Where all send to all, they should not all begin with the same rank.
    first: cython.Py_ssize_t = rank if dests is collective.team.ranks else 0
    own: list[Payload] = []
    index: cython.Py_ssize_t
    for index in range(first, first + count):
        index -= count if index >= count else 0
        dest: cython.long = dests[index]
        if dest == rank:
            own.append(payloads[index])
        elif dest >= 0:
            collective.send(dest, payloads[index])
    return own
