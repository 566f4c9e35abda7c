"""Carry out the orders of an origin that cannot reach this rank's memory.

Invariant: an origin's orders take effect one after another, in the order sent. Each origin
has a server of its own, so a slow one holds up no other. An order is checked in full
before any of it is carried out.
"""

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import array_at
from cython.cimports.actormpi.base.native import blank_bytes, bytes_address, copy, load
from cython.cimports.actormpi.base.payload import of_array, of_bytes, of_memory
from cython.cimports.actormpi.services.windows.actions import GET, PUT
from cython.cimports.actormpi.services.windows.control import ADDRESS
from cython.cimports.actormpi.services.windows.records import (
    BATCH_BYTES,
    HEADER,
    ORDER,
    PIECE_BYTES,
    REPLY,
    code_in,
    count_in,
    padded,
)
from cython.cimports.actormpi.services.windows.targets import latch_failure

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context
from actormpi.actor.receive import Receive
from actormpi.actor.routine import Routine
from actormpi.base.errors import ProtocolError
from actormpi.base.frame import Frame
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload
from actormpi.services.windows.actions import Action, Actions
from actormpi.services.windows.records import refusal_of
from actormpi.services.windows.region import Region
from actormpi.services.windows.staging import Staging

_BYTE = cython.declare(object, np.dtype(np.uint8))


class Order(Receive):
    region: Region
    actions: Actions
    staging: Staging | None
    records: bytes
    reply: Payload | None
    position: cython.Py_ssize_t  # Of the next record,
    answered: cython.Py_ssize_t  # and of its result in the reply.
    started: cython.Py_ssize_t  # How many of its elements are done.

    def prepare(self, frame: Frame, held: Payload | None) -> cython.int:
        region: Region = self.region
        self.stores = True
        if self.staging is not None:
            self.staging.drain()
        if frame.nbytes > 2 * BATCH_BYTES + PIECE_BYTES + region.itemsize:
            raise ProtocolError(f"an order of {frame.nbytes} bytes is too long")
        if not frame.meta:
            self.records = blank_bytes(frame.nbytes)
            self.payload = of_bytes(self.records)
            return 0
        if len(frame.meta) != HEADER:
            raise ProtocolError(f"an order has a header of {len(frame.meta)} bytes")
        piece: cython.size_t = bytes_address(frame.meta)
        action: Action = self._action_at(piece)
        nbytes: cython.Py_ssize_t = count_in(piece) * region.itemsize
        if frame.nbytes != nbytes * action.operands:
            raise ProtocolError(f"a piece of {nbytes} bytes has {frame.nbytes} of operands")
        if action.verb in (PUT, GET) and region.address and load(region.control + ADDRESS):
            address: cython.size_t = region.address + load(piece) * region.itemsize
            memory: Payload = of_array(array_at(address, nbytes, _BYTE, region.array), True)
            self.records = b""
            self.payload = memory if action.verb == PUT else of_bytes(b"")
            self.reply = memory if action.verb == GET else of_bytes(b"")
            return 0
        self.records = blank_bytes(HEADER + padded(frame.nbytes))
        copy(bytes_address(self.records), piece, HEADER)
        self.payload = of_memory(self.records, bytes_address(self.records) + HEADER, frame.nbytes)
        self.reply = of_bytes(blank_bytes(nbytes if action.fetches else 0))
        return 0

    def describe(self) -> str:
        return f"service of rank {self.context.local_rank(self.source)}'s window operations"

    def _action_at(self, record: cython.size_t) -> Action:
        """Return a record's action, having checked its range."""
        count: cython.size_t = count_in(record)
        size: cython.size_t = self.region.count
        if count > size or load(record) > size - count:
            raise ProtocolError(f"{count} elements at {load(record)} are outside the window")
        action: Action = self.actions.decode(code_in(record))
        width: cython.size_t = action.width
        if count % width or (action.operands > 1 and count != width):
            raise ProtocolError(f"the action {action.code} cannot take {count} elements")
        return action

    def _plan(self) -> cython.int:
        """Check the records of a batch, and make room for its reply."""
        size: cython.Py_ssize_t = len(self.records)
        position: cython.Py_ssize_t = 0
        fetched: cython.Py_ssize_t = 0
        while position + HEADER <= size and fetched <= 2 * BATCH_BYTES:
            record: cython.size_t = bytes_address(self.records) + position
            action: Action = self._action_at(record)
            nbytes: cython.Py_ssize_t = count_in(record) * self.region.itemsize
            position += HEADER + padded(nbytes * action.operands)
            fetched += padded(nbytes) if action.fetches else 0
        if position != size or fetched > 2 * BATCH_BYTES:
            raise ProtocolError(f"a batch of {size} bytes holds malformed records")
        self.reply = of_bytes(bytes(fetched))
        return 0

    def _carry_out(self) -> cython.bint:
        """Go on with the records. False asks to be called again, because a latch is busy."""
        assert self.reply is not None
        region: Region = self.region
        while self.position < len(self.records):
            record: cython.size_t = bytes_address(self.records) + self.position
            action: Action = self.actions.decode(code_in(record))
            total: cython.Py_ssize_t = count_in(record)
            while self.started < total:
                offset: cython.Py_ssize_t = load(record) + self.started
                count: cython.Py_ssize_t = region.reach(action, offset, total - self.started)
                at: cython.Py_ssize_t = self.started * region.itemsize
                result: cython.size_t = self.reply.address + self.answered + at
                if not region.apply(action, offset, count, record + HEADER + at, result):
                    error = latch_failure(self.context, region, offset, self)
                    if error is not None:
                        raise error
                    return False
                self.started += count
            self.started = 0
            self.position += HEADER + padded(total * region.itemsize * action.operands)
            self.answered += padded(total * region.itemsize) if action.fetches else 0
        return True


class Server(Routine):
    actor: Actor
    context: Context
    origin: cython.long
    order: Order  # The latest.
    region: Region
    actions: Actions
    staging: Staging | None

    def __init__(
        self,
        actor: Actor,
        context: Context,
        origin: int,
        region: Region,
        actions: Actions,
        staging: Staging | None,
    ) -> None:
        """Serve `origin` until this routine is failed, or the origin dies."""
        self.actor = actor
        self.context = context
        self.origin = origin
        self.region = region
        self.actions = actions
        self.staging = staging
        self.start(context.session, self._serve(), True)

    def abandon(self, plain: cython.bint) -> cython.bint:
        """Stop using the window's memory. A message that is under way goes on with a copy."""
        order: Order = self.order
        order.cancel()
        free: cython.bint = order.payload is None or order.payload.release()
        return (order.reply is None or order.reply.release()) and free

    async def _serve(self) -> None:
        while True:
            order: Order = Order.__new__(Order)
            self.order = order
            order.region = self.region
            order.actions = self.actions
            order.staging = self.staging
            order.expect(self.context, self.origin, ORDER)
            reply: Payload | None
            try:
                await self.actor.post(order)
                if order.reply is None:
                    order._plan()
                while not order._carry_out():
                    await self.pause()
                reply = order.reply
            except Exception as error:
                if order.frame is None:
                    raise
                reply = of_bytes(b"")
                reply.meta = refusal_of(error)
            assert reply is not None
            # The reply may read the window itself, which the next order may change.
            send: Operation = self.actor.send(self.context, self.origin, REPLY, reply)
            if not send.finished:
                await send
