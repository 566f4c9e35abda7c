"""Allreduce and alltoall between hosts, to the plans of `host_grid`.

Invariant: which rank folds which elements, and in what order, follows from the placement of the
ranks and the size of the array alone. Each element is computed once, so all get the same bits.
"""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import Any

import cython
import msgpack
from cython.cimports.actormpi.base.native import blank_bytes, bytes_address
from cython.cimports.actormpi.base.payload import of_memory

from actormpi.base.payload import Payload
from actormpi.services.collectives.collective import Collective
from actormpi.services.collectives.host_grid import HostGrid, share
from actormpi.services.collectives.layout import Layout
from actormpi.services.collectives.partial import ArrayPartial, Partial

# A larger value is worth a message of its own, and is then not copied twice more on its way.
BUNDLED_MAX_BYTES = cython.declare(cython.Py_ssize_t, 1024)
# Up to here a hop costs two ranks more than it costs each to add all elements, and not half.
SWAP_MAX_BYTES = cython.declare(cython.Py_ssize_t, 256 << 10)
_PREFIX = struct.Struct("<BH")  # Of a bundled value: its form, and the size of its descriptor.


@lru_cache(16)
def grid_of(layout: Layout) -> HostGrid:
    return HostGrid(layout.hosts, layout.processes)


def is_striped(partial: Partial) -> cython.bint:
    """Say whether an allreduce is one for `allreduce_in_stripes`."""
    collective: Collective = partial.collective
    if not partial.nbytes or not partial.commutes or collective.coll.on_one_host():
        return False
    if collective.coll.settings.allreduce_algorithm != "auto":
        return False
    return bool(partial.nbytes >= grid_of(collective.coll.layout()).allreduce_min_bytes)


async def allreduce_in_stripes(partial: ArrayPartial) -> None:
    """Reduce down the levels and gather up again, with each stage at another segment.

    All stages are under way at once, so shared memory and the network work side by side. They
    move in step, because the messages between two ranks can be told apart only by their order.
    """
    collective: Collective = partial.collective
    if collective.context.size == 2 and partial.portable and partial.nbytes <= SWAP_MAX_BYTES:
        send = partial.send(1 - collective.context.rank)
        await partial.recv_reduce(1 - collective.context.rank)
        await send  # In place, it may still be reading the memory that `keep` writes.
        await partial.keep()
        return
    grid = grid_of(collective.coll.layout())
    count = partial.nbytes // partial.kernel.itemsize
    stripes, segments = grid.cut(partial.nbytes, collective.coll.settings.segment_size)
    segments = min(segments, count)
    stages: cython.Py_ssize_t = 2 * (1 + len(grid.axes))
    step: cython.Py_ssize_t
    stage: cython.Py_ssize_t
    for step in range(segments + stages - 1):
        transfers: list[Any] = []
        for stage in range(max(step - segments + 1, 0), min(step + 1, stages)):
            start, stop = share(0, count, step - stage, segments)
            levels = grid.levels(collective.context.rank, stop - start, stripes)
            for piece in levels[min(stage, stages - 1 - stage)]:
                _start(partial, start, piece, 2 * stage >= stages, transfers)
        for transfer in transfers:
            await collective.yield_if_overdue(transfer)
    partial.accumulator = partial.result_buffer  # type: ignore[assignment]


@cython.cfunc
def _start(
    whole: ArrayPartial,
    base: cython.Py_ssize_t,
    piece: Any,
    gathers: cython.bint,
    transfers: list[Any],
) -> None:
    """Start bringing the operands of a piece to its owner, or the result from there."""
    start: cython.Py_ssize_t
    stop: cython.Py_ssize_t
    start, stop, owner, others, reduced = piece
    itemsize: cython.Py_ssize_t = whole.kernel.itemsize
    if start == stop:
        return
    partial: ArrayPartial = whole.segment((base + start) * itemsize, (stop - start) * itemsize)
    if reduced or gathers:
        partial.accumulator = partial.result_buffer  # type: ignore[assignment]
    if not others:
        transfers.append(partial.recv(owner) if gathers else partial.send(owner))
    for turn, other in enumerate(others):
        transfers.append(
            partial.send(other) if gathers else partial.recv_reduce_in_turn(other, turn)
        )


def is_bundled(collective: Collective) -> cython.bint:
    """Say whether an alltoall is one for `alltoall_in_bundles`."""
    return not collective.coll.on_one_host() and bool(grid_of(collective.coll.layout()).bundles)


async def alltoall_in_bundles(collective: Collective, payloads: list[Any]) -> list[Any]:
    """Send each rank its payload. The small ones for another host cross in one message.

    Return by source the payload that has come, or None where the caller has yet to receive it.
    """
    grid = grid_of(collective.coll.layout())
    rank = collective.context.rank
    home = grid.host_of[rank]
    gateways = grid.workers[home][: len(grid.ranks)]
    entries = [_entry_of(payload) for payload in payloads]
    for gateway in gateways:
        rows = [[entries[dest] for dest in grid.ranks[host]] for host in grid.served_by(gateway)]
        _give(collective, gateway, rows)
    if rank in gateways:
        await _be_gateway(collective, grid)
    bundles = await _take(collective, gateways)
    arrived: list[Any] = [None] * len(payloads)
    for gateway, columns in zip(gateways, bundles, strict=True):
        for host, column in zip(grid.served_by(gateway), columns, strict=True):
            for source, entry in zip(grid.ranks[host], column, strict=True):
                arrived[source] = None if entry is None else _payload_of(entry)
    arrived[rank] = arrived[rank] or payloads[rank]
    for dest in (*range(rank + 1, len(payloads)), *range(rank)):
        if entries[dest] is None:
            collective.send(dest, payloads[dest])
    return arrived


async def _be_gateway(collective: Collective, grid: HostGrid) -> None:
    rank = collective.context.rank
    home, hosts = grid.host_of[rank], grid.served_by(rank)
    partners = [grid.worker(host, home) for host in hosts]
    outgoing = await _take(collective, grid.ranks[home])  # By source, host and dest.
    for partner, rows in zip(partners, zip(*outgoing, strict=True), strict=True):
        _give(collective, partner, list(zip(*rows, strict=True)))
    incoming = await _take(collective, partners)  # By host, dest and source.
    for dest, columns in zip(grid.ranks[home], zip(*incoming, strict=True), strict=True):
        _give(collective, dest, columns)


@cython.cfunc
def _give(collective: Collective, dest: cython.long, bundle: object) -> None:
    collective.send(dest, collective.encode(msgpack.packb(bundle)))


async def _take(collective: Collective, sources: list[Any]) -> list[Any]:
    receives: list[Any] = [collective.receive(source) for source in sources]
    for receive in receives:
        await receive
    return [msgpack.unpackb(receive.result()) for receive in receives]


@cython.cfunc
def _entry_of(payload: Payload) -> bytes | None:
    if payload.nbytes + len(payload.meta) > BUNDLED_MAX_BYTES:
        return None
    body: bytes = blank_bytes(payload.nbytes)
    payload.read(bytes_address(body))
    return _PREFIX.pack(payload.form, len(payload.meta)) + payload.meta + body


@cython.cfunc
def _payload_of(entry: bytes) -> Payload:
    form, length = _PREFIX.unpack_from(entry)
    start: cython.Py_ssize_t = min(_PREFIX.size + length, len(entry))
    payload: Payload = of_memory(entry, bytes_address(entry) + start, len(entry) - start)
    payload.form, payload.meta = form, entry[_PREFIX.size : start]
    return payload
