"""The messages between an origin and a target that it cannot reach directly.

An ORDER is a run of records, each a header and its operands, padded to 8 bytes:

    offset (64 bits) | count (56 bits), action code (8 bits) | operands

A piece of a bulk operation is one record whose header travels as the message's `meta`, so
that its body can leave from the caller's array and land in the window. Every ORDER gets
one REPLY, in order, once it has been carried out. That holds the fetched values, padded
likewise in a batch; or else its `meta` describes an error.
"""

from __future__ import annotations

import cython
import msgpack
from cython.cimports.actormpi.base.native import blank_bytes, bytes_address, copy, store

from actormpi.base.errors import MPIError, RankFailedError, RevokedError
from actormpi.base.operation import Operation
from actormpi.services.windows.actions import Action
from actormpi.services.windows.targets import RmaOp

ORDER, REPLY = 0, 1  # Tags.
HEADER = 16
SMALL = 64 << 10  # The bytes of the largest operation that joins a batch.
CAPACITY = 128 << 10  # The bytes of records and results past which a batch takes no more.
PIECE = 256 << 10  # The bytes of a bulk operation that go in one message.


def padded(nbytes: cython.Py_ssize_t) -> cython.Py_ssize_t:
    return nbytes + 7 & ~7


def label(action: Action, count: cython.Py_ssize_t) -> cython.size_t:
    """Return the second word of a header."""
    return count << 8 | action.code


def header(action: Action, offset: cython.Py_ssize_t, count: cython.Py_ssize_t) -> bytes:
    words: bytes = blank_bytes(HEADER)
    store(bytes_address(words), offset)
    store(bytes_address(words) + 8, label(action, count))
    return words


def refusal_of(error: BaseException) -> bytes:
    """Return what tells an origin of an error at its target."""
    details = getattr(error, "error_class", "ERR_OTHER"), getattr(error, "ranks", ())
    packed: bytes = msgpack.packb((str(error)[:1000] or repr(error), *details))
    return packed


def error_of(refusal: bytes) -> MPIError:
    text, error_class, dead = msgpack.unpackb(refusal)
    if dead:
        return RankFailedError(text, dead)
    return (RevokedError if error_class == RevokedError.error_class else MPIError)(
        text, error_class
    )


class Batch(Operation):
    """Small operations that travel together. It finishes when the target has done them."""

    buffer: bytes
    address: cython.size_t
    used: cython.Py_ssize_t
    fetched: cython.Py_ssize_t  # The bytes of its reply.
    access: cython.int  # The kinds that its records have.
    serial: cython.size_t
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
        rider: RmaOp
        for rider in self.ops or ():
            if rider.result is not None:
                rider.result.write(0, results, rider.result.nbytes)
                results += padded(rider.result.nbytes)
            rider.finish()
        return self.finish()

    def fail(self, error: object) -> cython.int:
        rider: RmaOp
        for rider in self.ops or ():
            rider.lane.lose(rider, error)
        return Operation.fail(self, error)

    def abandon(self, plain: cython.bint) -> cython.bint:
        free: cython.bint = True
        rider: RmaOp
        for rider in self.ops or ():
            free &= rider.abandon(plain)
        return free
