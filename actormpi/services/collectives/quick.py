"""Run the collectives of small values without a coroutine, which would cost more than they do.

Each function here follows the same plan and sends the same messages as its general namesake,
to which it leaves all other arguments. So ranks need not agree on which of the two runs.
"""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.actormpi.base.arrays import (
    array_address,
    array_nbytes,
    copy_elements,
    dtype_code,
    empty_like,
    is_contiguous,
    is_writable_array,
    item_at,
)
from cython.cimports.actormpi.base.codec import encode, encode_row, has_rows
from cython.cimports.actormpi.base.kernel import alike, dtype_of, fingerprint
from cython.cimports.actormpi.base.native import blank_bytes, copy
from cython.cimports.actormpi.base.payload import of_bytes
from cython.cimports.actormpi.services.collectives.broadcast import send_opening
from cython.cimports.actormpi.services.collectives.context import (
    ALL_BY_TREE,
    ALL_IN_ORDER,
    BROADCAST,
    DOUBLING,
    EXSCAN,
    FAN_IN,
    RECV_REDUCE,
    REDUCTION,
    SCAN,
)

from actormpi.base.frame import Frame
from actormpi.base.kernel import Kernel
from actormpi.base.ops import Op
from actormpi.base.payload import Payload
from actormpi.services.collectives import allreduce as everywhere
from actormpi.services.collectives import broadcast, prefix
from actormpi.services.collectives import reduce as rooted
from actormpi.services.collectives.broadcast import Opening
from actormpi.services.collectives.collective import Collective, Driver
from actormpi.services.collectives.context import CollectiveContext, Plan


class Walk(Driver):
    """Follows a plan's steps. It is the receive of each step in turn."""

    steps: list[int]
    position: cython.Py_ssize_t
    folds: cython.bint
    left: cython.bint

    def proceed(self, collective: Collective) -> cython.int:
        while self.finished:
            if self.error is not None:
                raise self.error
            if self.position == len(self.steps):
                return collective.conclude(self.result())
            step: cython.long = self.steps[self.position]
            self.position += 1
            if step & 3 >= RECV_REDUCE:
                self.folds = step & 3 == RECV_REDUCE
                self.left = step >> 2 < collective.context.rank
                self.last = self.position == len(self.steps)
                self.finished = False
                collective.drive(self, step >> 2)
            else:
                self.offer(collective, step >> 2)
        return 0

    def offer(self, collective: Collective, dest: cython.long) -> cython.int:
        """Send what has been folded so far."""
        return 0


class Tally(Walk):
    """Reduces a Python number."""

    op: Op
    total: Any
    yields: cython.bint

    def offer(self, collective: Collective, dest: cython.long) -> cython.int:
        collective.send(dest, encode(self.total))
        return 0

    def finish(self) -> cython.int:
        if self.error is None:
            try:
                self._fold(self.outcome())
            except Exception as error:
                self.error = error
            self.payload, self.decoded = None, False
        return Walk.finish(self)

    def _fold(self, other: Any) -> cython.int:
        if not self.folds:
            self.total = other
        elif self.left:
            self.total = self.op.combine(other, self.total)
        else:
            self.total = self.op.combine(self.total, other)
        return 0

    def result(self) -> Any:
        return self.total if self.yields else None


class Script(Walk):
    """Reduces a copy of a small array."""

    kernel: Kernel
    buffer: Payload
    capacity: cython.Py_ssize_t
    infallible: cython.bint  # Folding cannot raise.

    def offer(self, collective: Collective, dest: cython.long) -> cython.int:
        if not collective.send(dest, self.buffer).finished:
            sent: Payload = self.buffer  # It belongs to that send now.
            self.buffer, self.capacity = of_bytes(blank_bytes(sent.nbytes)), sent.nbytes
            copy(self.buffer.address, sent.address, sent.nbytes)
        return 0

    def result(self) -> Any:
        global _spare
        result = self.out
        self.out = self.frame = self.context = self.inbox = None  # type: ignore[assignment]
        if result is not None:
            flat = result if is_contiguous(result) else empty_like(result)
            copy(array_address(flat), self.buffer.address, self.buffer.nbytes)
            if flat is not result:
                copy_elements(result, flat)
        _spare = self
        return result

    def take(self, frame: Frame) -> cython.int:
        expected: cython.bint = frame.signature == self.signature
        if not (expected and frame.nbytes == self.buffer.nbytes and self.infallible):
            return Walk.take(self, frame)
        self.absorb(0, frame.body, frame.nbytes)
        return self.finish()

    def prepare(self, frame: Frame, held: Payload | None) -> cython.int:
        return self.check(frame, self.buffer.nbytes)

    def absorb(
        self, offset: cython.Py_ssize_t, address: cython.size_t, nbytes: cython.Py_ssize_t
    ) -> cython.int:
        own: cython.size_t = self.buffer.address + offset
        if not self.folds or not nbytes:
            copy(own, address, nbytes)
        elif self.left:
            self.kernel.apply(address, own, own, nbytes // self.kernel.itemsize)
        else:
            self.kernel.apply(own, address, own, nbytes // self.kernel.itemsize)
        return 0

    def abandon(self, plain: cython.bint) -> cython.bint:
        if self.out is not None:
            self.out = empty_like(self.out)
        return True


_spare = cython.declare(Script, None)  # The last one that ran to its end.


def _script(collective: Collective, plan: Plan, nbytes: cython.Py_ssize_t) -> Script:
    global _spare
    script: Script | None = _spare
    _spare = None  # type: ignore[assignment]
    if script is None or script.capacity < nbytes:
        script = Script.__new__(Script)
        script.capacity = max(nbytes, 64)
        script.buffer = of_bytes(blank_bytes(script.capacity))
        script.finished = True
    script.buffer.nbytes = nbytes
    script.steps = plan.steps
    script.position = 0
    script.infallible = True
    collective.driver = script
    return script


def _reduces(collective: Collective, purpose: cython.int, data: Any, out: Any) -> cython.bint:
    """Give the collective a walk if these arguments allow it, and say whether they did."""
    op: Op | None = collective.op
    coll: CollectiveContext = collective.coll
    if op is None or not op.elementwise:
        return False
    if dtype_code(data) < 0:
        number: cython.bint = type(data) is float or type(data) is int or type(data) is bool
        if not number or not op.code or out is not None or coll.script_limit < 0:
            return False
        op.check(data)
        tally: Tally = Tally.__new__(Tally)
        plan: Plan = _plan(collective, purpose, 0)
        tally.op, tally.total, tally.steps, tally.yields = op, data, plan.steps, plan.yields
        tally.finished = tally.stores = True
        collective.driver = tally
        return True
    nbytes: cython.Py_ssize_t = array_nbytes(data)
    if nbytes > coll.script_limit:
        return False
    if out is not None and not (is_writable_array(out) and alike(data, out)):
        return False
    kernel: Kernel = op.kernel(dtype_of(data))
    if purpose == DOUBLING and not kernel.portable:
        purpose = ALL_BY_TREE if op.commute else ALL_IN_ORDER
    collective.sign(fingerprint(data))
    plan = _plan(collective, purpose, nbytes)
    script: Script = _script(collective, plan, nbytes)
    script.kernel, script.infallible = kernel, kernel.portable
    flat = data if is_contiguous(data) else data.copy()
    copy(script.buffer.address, array_address(flat), nbytes)
    if plan.yields:
        script.out = empty_like(data) if out is None else out
    return True


@cython.cfunc
def _plan(collective: Collective, purpose: cython.int, nbytes: cython.Py_ssize_t) -> Plan:
    if purpose != REDUCTION or collective.op is None:
        return collective.coll.plan(purpose, 0)
    return collective.coll.reduction(collective.op.commute, nbytes, collective.root)


def barrier(collective: Collective, data: None, out: None) -> Any:
    _script(collective, collective.coll.plan(DOUBLING, 0), 0)


def allreduce(collective: Collective, data: Any, out: Any) -> Any:
    if not _reduces(collective, DOUBLING, data, out):
        return everywhere.allreduce(collective, data, out)


def reduce(collective: Collective, data: Any, out: Any) -> Any:
    if not _reduces(collective, REDUCTION, data, out):
        return rooted.reduce(collective, data, out)


def scan(collective: Collective, data: Any, out: Any) -> Any:
    if not _reduces(collective, SCAN, data, out):
        return prefix.scan(collective, data, out)


def exscan(collective: Collective, data: Any, out: Any) -> Any:
    if not _reduces(collective, EXSCAN, data, out):
        return prefix.exscan(collective, data, out)


def reduce_scatter(collective: Collective, items: Any, out: Any) -> Any:
    rank: cython.long = collective.context.rank
    size: cython.long = collective.context.size
    common: cython.uint = collective.signature
    if not (
        has_rows(items)
        and len(items) == size
        and _reduces(collective, FAN_IN, item_at(items, rank), out)
    ):
        return prefix.reduce_scatter(collective, items, out)
    collective.common = common
    whole: Payload = encode(items)
    step: cython.long
    for step in range(rank + 1, rank + size):
        collective.send(step % size, encode_row(whole, step % size))
    if collective.sends is not None:  # They could outlast the write to `out`.
        whole.release()


def bcast(collective: Collective, data: Any, out: Any) -> Any:
    global _idle
    plan: Plan = collective.coll.plan(BROADCAST, collective.root)
    if plan.parent < 0 and (out is None or out is data):
        payload: Payload = encode(data)
        if payload.nbytes > collective.coll.segment_size:
            return broadcast.originate(collective, plan, collective.borrow(payload), data, None)
        send_opening(collective, plan, payload)
        if collective.sends is not None:
            collective.borrow(payload)
        collective.conclude(data)
    elif plan.parent >= 0 and (is_writable_array(out) or (out is None and data is None)):
        arriving: Arriving = Arriving.__new__(Arriving) if _idle is None else _idle
        _idle = None  # type: ignore[assignment]
        arriving.out = out
        arriving.plan = plan
        arriving.last = arriving.stores = not plan.children
        collective.driver = arriving
    else:
        return broadcast.bcast(collective, data, out)


class Arriving(Opening):
    plan: Plan

    def proceed(self, collective: Collective) -> cython.int:
        global _idle
        if self.context is None:
            collective.drive(self, self.plan.parent)
        if not self.finished:
            return 0
        if self.last and self.error is None and not self.is_header():
            collective.settled = True
            value = self.result()
            if self.payload is None:
                self.value = self.frame = self.context = self.inbox = None  # type: ignore[assignment]
                self.finished = self.decoded = False
                _idle = self
            return collective.conclude(value)
        collective.coroutine = broadcast.relay(collective, self.plan, self, True)
        return 0


_idle = cython.declare(Arriving, None)  # The last one whose message was all that it held.
