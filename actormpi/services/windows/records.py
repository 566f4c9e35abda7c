"""The messages between an origin and a target that it cannot reach directly.

An ORDER is a run of records, each a header and its operands, padded to 8 bytes:

    offset (64 bits) | count (48 bits), action code (16 bits) | operands

A piece of a bulk operation is one record whose header travels as the message's `meta`, so
that its body can leave from the caller's array and land in the window. Every ORDER gets
one REPLY, in order, once it has been carried out. That holds the fetched values, padded
likewise in a batch; or else its `meta` describes an error.
"""

from __future__ import annotations

import cython
import msgpack
from cython.cimports.actormpi.base.native import blank_bytes, bytes_address, copy, load, store

from actormpi.base.errors import MPIError, from_wire, to_wire
from actormpi.base.operation import Operation
from actormpi.services.windows.actions import Action
from actormpi.services.windows.targets import RmaOp

ORDER, REPLY = 0, 1  # Tags.
HEADER = 16
BATCHED_MAX_BYTES = 64 << 10  # The largest operation that joins a batch.
BATCH_BYTES = 128 << 10  # Of records and results: past this, a batch takes no more.
PIECE_BYTES = 256 << 10  # How much of a bulk operation goes in one message.


def padded(nbytes: cython.Py_ssize_t) -> cython.Py_ssize_t:
    return nbytes + 7 & ~7


def label(action: Action, count: cython.Py_ssize_t) -> cython.size_t:
    """Return the second word of a header."""
    return count << 16 | action.code


def count_in(record: cython.size_t) -> cython.Py_ssize_t:
    return load(record + 8) >> 16


def code_in(record: cython.size_t) -> cython.Py_ssize_t:
    return load(record + 8) & 0xFFFF


def header(action: Action, offset: cython.Py_ssize_t, count: cython.Py_ssize_t) -> bytes:
    words: bytes = blank_bytes(HEADER)
    store(bytes_address(words), offset)
    store(bytes_address(words) + 8, label(action, count))
    return words


def refusal_of(error: BaseException) -> bytes:
    """Return what tells an origin of an error at its target."""
    packed: bytes = msgpack.packb(to_wire(error), unicode_errors="replace")
    return packed


def error_of(refusal: bytes) -> MPIError:
    return from_wire(msgpack.unpackb(refusal))


class Batch(Operation):
    """Small operations that travel together. It finishes when the target has done them."""

    buffer: bytes
    address: cython.size_t
    used: cython.Py_ssize_t
    fetched: cython.Py_ssize_t  # The bytes of its reply.
    access: cython.int  # The kinds that its records have.
    serial: cython.Py_ssize_t  # The mark of a flush that ends with it.
    ops: list[RmaOp] | None  # The operations whose requests finish with it.

    def append(
        self,
        action: Action,
        offset: cython.Py_ssize_t,
        count: cython.Py_ssize_t,
        itemsize: cython.Py_ssize_t,
    ) -> cython.size_t:
        """Add a record, and return the address at which to write its operands."""
        size: cython.Py_ssize_t = HEADER + padded(count * itemsize * action.operands)
        if not self.used or self.used + size > len(self.buffer):
            grown: bytes = blank_bytes(max(4 * self.used, self.used + size, 128))
            copy(bytes_address(grown), self.address, self.used)
            self.buffer = grown
            self.address = bytes_address(grown)
        record: cython.size_t = self.address + self.used
        store(record + size - 8, 0)  # The padding must not carry old memory to another host.
        store(record, offset)
        store(record + 8, label(action, count))
        self.used += size
        self.access |= action.access
        if action.fetches:
            self.fetched += padded(count * itemsize)
        return record + HEADER

    def deliver(self, results: cython.size_t) -> cython.int:
        """Hand out the reply, and finish."""
        rma: RmaOp
        for rma in self.ops or ():
            if rma.result is not None:
                rma.result.write(0, results, rma.result.nbytes)
                results += padded(rma.result.nbytes)
            rma.finish()
        return self.finish()

    def fail(self, error: object) -> cython.int:
        rma: RmaOp
        for rma in self.ops or ():
            rma.queue.lose(rma, error)
        return Operation.fail(self, error)

    def abandon(self, plain: cython.bint) -> cython.bint:
        free: cython.bint = True
        rma: RmaOp
        for rma in self.ops or ():
            free &= rma.abandon(plain)
        return free
