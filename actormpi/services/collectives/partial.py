"""A reduction in progress on one rank: its own operand, with others folded in.

An operand from a lower rank goes on the left, and one from a higher rank on the right. The
algorithms see only this interface, so each serves arrays, other values and the barrier.
"""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.array_types import restore
from cython.cimports.actormpi.base.codec import PICKLED, encode
from cython.cimports.actormpi.base.operation import DONE
from cython.cimports.actormpi.base.out_buffers import fill
from cython.cimports.actormpi.base.payload import of_bytes
from cython.cimports.actormpi.services.collectives.collective import INLINE_COPY_BYTES, transcribe
from cython.cimports.actormpi.services.collectives.scratch import scratch

from actormpi.base.frame import Frame
from actormpi.base.kernel import Kernel
from actormpi.base.operation import Operation
from actormpi.base.ops import Op
from actormpi.base.payload import Payload
from actormpi.services.collectives.collective import Collective, CollectiveRecv

_BUILTIN_NUMBERS = {bool, *(np.dtype(char).type for char in "?bBhHiIlLqQefdFD")}
NOTHING = cython.declare(Payload, of_bytes(b""))


@cython.freelist(8)
@cython.cclass
class Partial:
    """The reduction of nothing, which is what a barrier computes."""

    collective: Collective
    nbytes: cython.Py_ssize_t  # Nonzero only for what can be cut into segments.
    portable: cython.bint  # Two ranks that fold the same operands get the same bits.
    commutes: cython.bint

    def send(self, dest: cython.long, synchronous: cython.bint = False) -> Operation:
        """Send what has been folded so far. One `recv_reduce` or `recv` may overlap the send."""
        return self.collective.send(dest, NOTHING, synchronous)

    def recv_reduce(self, source: cython.long) -> Operation:
        """Fold in what a rank sends. Await it before anything else is done."""
        return self.collective.receive_into(source, NOTHING)

    def recv(self, source: cython.long) -> Operation:
        """Replace all by what a rank sends."""
        return self.recv_reduce(source)

    def keep(self) -> Operation:
        """Bring what has been folded to where `result` expects it."""
        return DONE

    def result(self, copies: list[Any] | None = None) -> Any:
        """Return the result, in `out` if there is one. `copies` is as for `fill`."""
        return None


class ValuePartial(Partial):
    """Any value, whole. It is this rank's own copy, so an operation may do with it as it likes."""

    op: Op
    value: Any
    out: Any
    encoded: Payload | None

    def send(self, dest: cython.long, synchronous: cython.bint = False) -> Operation:
        if self.encoded is None:
            self.encoded = encode(self.value)
        return self.collective.send(dest, self.encoded, synchronous)

    def recv_reduce(self, source: cython.long) -> Operation:
        combine: Combine = Combine.__new__(Combine)
        combine.partial = self
        combine.left = source < self.collective.context.rank
        return self.collective.post(combine, source)

    def recv(self, source: cython.long) -> Operation:
        combine: Combine = Combine.__new__(Combine)
        combine.partial = self
        combine.replaces = True
        return self.collective.post(combine, source)

    def result(self, copies: list[Any] | None = None) -> Any:
        return fill(None if self.collective.released else self.out, self.value, copies)


class Combine(CollectiveRecv):
    partial: ValuePartial | None
    left: cython.bint
    replaces: cython.bint

    def compute(self) -> cython.int:
        partial: ValuePartial | None = self.partial
        assert partial is not None and self.frame is not None
        partial.collective.runs_user_code |= self.frame.form == PICKLED
        if partial.collective.runs_user_code and self.is_postponed():
            return 0
        self.partial = None
        if partial.encoded is not None and partial.encoded.borrowed and partial.collective.sends:
            # A send may yet read this value's arrays, which a user's function may change.
            partial.value = partial.value if partial.portable else deepcopy(partial.value)
        partial.encoded = None
        if self.replaces:
            partial.value = self.outcome()
        elif self.left:
            partial.value = partial.op.combine(self.outcome(), partial.value)
        else:
            partial.value = partial.op.combine(partial.value, self.outcome())
        self.payload = self.value = None
        return self.finish()


class ArrayPartial(Partial):
    """Elements under a kernel. Several receives may be under way, and end in any order."""

    kernel: Kernel
    accumulator: Payload  # The operand itself at first, and `work_buffer` after a fold.
    work_buffer: Payload | None  # Where the next fold goes.
    result_buffer: Payload | None  # Where the result belongs. It may be the operand.
    out: Any  # It is copied there at the very end, unless `result_buffer` is there.
    label: str  # Its type, if there is no `out`.
    in_place: cython.bint  # `out` is the operand, and `result_buffer` is its memory.
    reader: Operation | None  # The last send of `work_buffer`.
    folded: cython.Py_ssize_t
    busy: cython.bint  # A message is being folded as it arrives.
    parked: dict[int, Fold] | None  # Those that came out of turn, by turn.

    def send(self, dest: cython.long, synchronous: cython.bint = False) -> Operation:
        self.accumulator.fresh = self.folded > 0
        send: Operation = self.collective.send(dest, self.accumulator, synchronous)
        if not send.finished and self.accumulator is self.work_buffer:
            self.reader = send
        return send

    def recv_reduce(self, source: cython.long) -> Operation:
        return self.recv_reduce_in_turn(source, self.folded)

    def recv_reduce_in_turn(self, source: cython.long, turn: cython.Py_ssize_t) -> Fold:
        """Fold in what a rank sends, after `turn` others if the order can change the result."""
        self.clear_work_buffer()
        fold: Fold = Fold.__new__(Fold)
        fold.partial = self
        fold.turn = turn
        fold.left = source < self.collective.context.rank
        self.collective.post(fold, source)
        return fold

    def recv(self, source: cython.long) -> Operation:
        self.accumulator = self.clear_work_buffer()
        return self.collective.receive_into(source, self.accumulator)

    def keep(self) -> Operation:
        if self.result_buffer is None or self.accumulator is self.result_buffer:
            return DONE
        if self.nbytes <= INLINE_COPY_BYTES:
            transcribe(self.accumulator, self.result_buffer)
            return DONE
        # As a message to this rank, a long copy takes turns with the loop.
        copy: Operation = self.collective.receive_into(
            self.collective.context.rank, self.result_buffer
        )
        self.collective.send(self.collective.context.rank, self.accumulator)
        return copy

    def result(self, copies: list[Any] | None = None) -> Any:
        assert self.result_buffer is not None
        if self.out is None or self.collective.released:
            return restore(self.label, self.result_buffer.owner)
        return self.out if self.in_place else fill(self.out, self.result_buffer.owner, copies)

    def segment(self, start: cython.Py_ssize_t, nbytes: cython.Py_ssize_t) -> ArrayPartial:
        """Return the same reduction of at most `nbytes` from `start` on."""
        start = min(start, self.nbytes)
        nbytes = min(nbytes, self.nbytes - start)
        own: Payload = self.accumulator.segment(start, nbytes)
        result_buffer: Payload | None = own if self.accumulator is self.result_buffer else None
        if result_buffer is None and self.result_buffer is not None:
            result_buffer = self.result_buffer.segment(start, nbytes)
        return array_partial(self.collective, self.kernel, own, result_buffer)

    def segment_size(self) -> cython.Py_ssize_t:
        """Return the segment size in whole elements: the nearest, with halves down."""
        itemsize: cython.Py_ssize_t = self.kernel.itemsize
        wanted: cython.Py_ssize_t = self.collective.coll.segment_size
        if wanted >= self.nbytes or wanted < itemsize:
            return max(self.nbytes, 1)
        return (wanted + (itemsize - 1) // 2) // itemsize * itemsize

    def clear_work_buffer(self) -> Payload:
        """Return `work_buffer`, having moved it out of the way of any send that still reads it."""
        if self.work_buffer is None or (self.reader is not None and not self.reader.finished):
            self.work_buffer = scratch(self.nbytes)
        self.reader = None
        return self.work_buffer

    def is_due(self, turn: cython.Py_ssize_t) -> cython.bint:
        if self.busy:
            return False
        return turn == self.folded or self.is_unordered()

    def is_unordered(self) -> cython.bint:
        return self.kernel.exact or (self.collective.coll.any_order and self.commutes)

    def fold(
        self,
        offset: cython.Py_ssize_t,
        address: cython.size_t,
        nbytes: cython.Py_ssize_t,
        left: cython.bint,
    ) -> cython.int:
        """Combine the bytes at `address` with those of `accumulator`, into `work_buffer`."""
        assert self.work_buffer is not None
        while nbytes:
            step: cython.Py_ssize_t = min(
                nbytes, self.accumulator.run(offset), self.work_buffer.run(offset)
            )
            own: cython.size_t = self.accumulator.locate(offset)
            sums: Payload | None = scratch(step) if self.work_buffer.is_staged(offset) else None
            self.kernel.apply(
                address if left else own,
                own if left else address,
                self.work_buffer.locate(offset) if sums is None else sums.address,
                step // self.kernel.itemsize,
            )
            if sums is not None:
                self.work_buffer.write(offset, sums.address, step)
            offset += step
            address += step
            nbytes -= step
        return 0

    def fold_parked(self) -> cython.int:
        while self.parked and not self.busy:
            turn = next(iter(self.parked)) if self.is_unordered() else self.folded
            fold: Fold | None = self.parked.pop(turn, None)
            if fold is None:
                break
            assert fold.payload is not None and self.work_buffer is not None
            self.fold(0, fold.payload.locate(0), self.nbytes, fold.left)
            fold.payload = None
            self.accumulator = self.work_buffer
            self.folded += 1
        return 0


class Fold(CollectiveRecv):
    """Adds a message straight out of the transport's memory if it can, and else parks it."""

    partial: ArrayPartial | None
    turn: cython.Py_ssize_t
    left: cython.bint

    def prepare(self, frame: Frame, held: Payload | None) -> cython.int:
        partial: ArrayPartial | None = self.partial
        assert partial is not None
        self.check(frame, partial.nbytes)
        # Where a transport cuts a message must not matter, so a user's function gets all of it.
        if partial.portable and partial.is_due(self.turn):
            partial.busy = True
        else:
            self.payload = scratch(frame.nbytes) if held is None else held
            self.stores = True
        return 0

    def absorb(
        self, offset: cython.Py_ssize_t, address: cython.size_t, nbytes: cython.Py_ssize_t
    ) -> cython.int:
        if self.payload is not None:
            return self.payload.write(offset, address, nbytes)
        assert self.partial is not None
        return self.partial.fold(offset, address, nbytes, self.left)

    def compute(self) -> cython.int:
        partial: ArrayPartial | None = self.partial
        assert partial is not None and partial.work_buffer is not None
        if not partial.kernel.standard and self.is_postponed():
            return 0
        self.partial = None
        if self.payload is None:
            partial.busy = False
            partial.accumulator = partial.work_buffer
            partial.folded += 1
        elif partial.parked is None:
            partial.parked = {self.turn: self}
        else:
            partial.parked[self.turn] = self
        partial.fold_parked()
        return self.finish()


def array_partial(
    collective: Collective, kernel: Kernel, own: Payload, result_buffer: Payload | None
) -> ArrayPartial:
    partial: ArrayPartial = ArrayPartial.__new__(ArrayPartial)
    partial.collective = collective
    partial.nbytes = own.nbytes
    partial.portable = kernel.portable
    partial.commutes = collective.op is not None and collective.op.commute
    partial.kernel = kernel
    partial.accumulator = own
    partial.work_buffer = partial.result_buffer = result_buffer
    return partial


@cython.cfunc
def _is_builtin(value: Any) -> cython.bint:
    """Say whether a value holds only numbers whose arithmetic is Python's or numpy's own."""
    if type(value) is list:
        return not [entry for entry in value if not _is_builtin(entry)]
    return type(value) is float or type(value) is int or type(value) in _BUILTIN_NUMBERS


def value_partial(collective: Collective, op: Op, value: Any, out: Any) -> ValuePartial:
    partial: ValuePartial = ValuePartial.__new__(ValuePartial)
    partial.collective = collective
    partial.portable = op.code != 0
    collective.runs_user_code |= not (partial.portable and _is_builtin(value))
    partial.commutes = op.commute
    partial.op = op
    partial.value = value
    partial.out = out
    return partial
