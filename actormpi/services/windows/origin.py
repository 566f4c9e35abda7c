"""Start an origin's operations: turn values into operands and results, and give them to a queue.

A `rank` of -1 stands for PROC_NULL. Whatever is wrong with a call is raised by the call.
"""

from __future__ import annotations

import operator
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import (
    array_address,
    array_nbytes,
    array_ndim,
    dtype_code,
    empty_vector,
    is_contiguous,
    is_writable_array,
)
from cython.cimports.actormpi.base.native import as_integer, copy
from cython.cimports.actormpi.base.operation import DONE
from cython.cimports.actormpi.base.out_buffers import fit, overlaps
from cython.cimports.actormpi.base.payload import of_array
from cython.cimports.actormpi.services.windows.scalars import is_scalar

from actormpi.base.errors import ArgumentError, ArgumentTypeError
from actormpi.base.operation import Operation
from actormpi.base.out_buffers import as_out, as_plain, retyper
from actormpi.base.strided import slabs
from actormpi.services.windows.actions import Action
from actormpi.services.windows.scalars import Scalars
from actormpi.services.windows.state import WindowState
from actormpi.services.windows.targets import RmaOp, TargetQueue

_ndarray = cython.declare(object, np.ndarray)


class Origin:
    window: WindowState
    dtype: Any
    code: cython.int  # The dtype's `dtype_code`, or -2 if it has none.
    itemsize: cython.Py_ssize_t
    scalars: Scalars
    fetched: Any  # Where a scalar that is fetched at once lands.

    def __init__(self, window: WindowState) -> None:
        self.window = window
        self.dtype = window.actions.dtype
        self.itemsize = self.dtype.itemsize
        self.scalars = Scalars(self.dtype)
        self.fetched = np.empty(1, self.dtype)
        self.code = dtype_code(self.fetched) if dtype_code(self.fetched) >= 0 else -2

    def update(
        self,
        call: str,
        action: Action,
        data: Any,
        rank: cython.long,
        start: cython.Py_ssize_t,
        out: Any,
    ) -> Operation:
        """Start a put, an accumulate, or a fetch of the old values in the form of `data`."""
        if type(data) is not _ndarray:
            if data is None and not action.writes and out is None:
                return self._update_one(call, action, None, 0, None, rank, start)
            if data is None and not action.writes:
                data = out
            if is_scalar(data) and out is None:
                source: cython.size_t = self.scalars.address_of(data)
                return self._update_one(call, action, data, source, None, rank, start)
            if is_scalar(data):
                data = self.scalars.convert(data)
        like = data if out is None else out
        data = self._array(data, "data")
        count: cython.Py_ssize_t = array_nbytes(data) // self.itemsize
        result = self._room(out, data, count) if action.fetches else None
        if rank < 0:
            return _fetched(out)
        operands = data if action.writes else None
        lent: cython.bint = out is not None
        operation = self.transfer(call, action, rank, start, count, operands, result, lent)
        return _with_result(operation, result, like, lent)

    def get(
        self, action: Action, rank: cython.long, start: cython.Py_ssize_t, count: object, out: Any
    ) -> Operation:
        if rank < 0:
            return _fetched(out)
        number: cython.Py_ssize_t
        if count is not None:
            number = as_integer(count, "count", "ERR_COUNT")
        elif out is None:
            number = max(self.window.queue_for(rank).count - start, 0)
        elif dtype_code(out) == self.code:
            number = array_nbytes(out) // self.itemsize
        else:
            number = np.size(as_out(out))
        if out is None or count is not None:  # A bad count must not reach the allocation.
            self.window.access(rank, start, number, "get")
        result = self._room(out, None, number)
        operation = self.transfer("get", action, rank, start, number, None, result, out is not None)
        return _with_result(operation, result, out, True)

    def swap(
        self, action: Action, value: Any, compare: Any, rank: cython.long, start: cython.Py_ssize_t
    ) -> Operation:
        call = "compare_and_swap"
        pair = self._vector(2)
        copy(array_address(pair), self._element(value, "value"), self.itemsize)
        copy(array_address(pair) + self.itemsize, self._element(compare, "compare"), self.itemsize)
        if is_scalar(value):
            return self._update_one(call, action, value, array_address(pair), pair, rank, start)
        if rank < 0:
            return DONE
        result = np.empty(np.shape(value), self.dtype)
        operation = self.transfer(call, action, rank, start, 1, pair, result, False)
        return _with_result(operation, result, value, False)

    def transfer(
        self,
        call: str,
        action: Action,
        rank: cython.long,
        start: cython.Py_ssize_t,
        count: cython.Py_ssize_t,
        operands: Any,
        result: Any,
        lent: cython.bint,
    ) -> Operation:
        """Act on `count` elements, with arrays that hold just the bytes needed, or None.

        `lent` says that `result` is the caller's. If all is done in the call, return `DONE`.
        """
        queue: TargetQueue = self.window.access(rank, start, count, call)
        if lent and result is not None and _touches(queue, start, count, result):
            raise ArgumentError(
                f"out overlaps the elements that {call} reads. Pass separate memory.", "ERR_BUFFER"
            )
        if operands is not None and (
            _touches(queue, start, count, operands)
            or (lent and result is not None and overlaps(operands, result))
            or (action.width > 1 and not is_contiguous(operands))
        ):
            operands = operands.copy()
        flat: cython.bint = (operands is None or is_contiguous(operands)) and (
            result is None or is_contiguous(result)
        )
        source: cython.size_t = 0 if operands is None else array_address(operands)
        into: cython.size_t = 0 if result is None else array_address(result)
        if not count or (flat and queue.attempt(action, start, count, source, into)):
            return DONE
        rma: RmaOp = _new_rma(call, queue, action, start, count, operands, result, lent)
        queue.submit(rma)
        return rma

    def _update_one(
        self,
        call: str,
        action: Action,
        value: Any,
        source: cython.size_t,
        operands: Any,
        rank: cython.long,
        offset: cython.Py_ssize_t,
    ) -> Operation:
        """Act on one element, and fetch a scalar of the same family as `value`."""
        if rank < 0:
            return DONE
        queue: TargetQueue = self.window.access(rank, offset, 1, call)
        if not action.fetches and queue.attempt(action, offset, 1, source, 0):
            return DONE
        plain: cython.bint = type(value) is int or not isinstance(value, np.generic)
        if action.fetches and queue.attempt(action, offset, 1, source, array_address(self.fetched)):
            return _fetched(self.fetched.item() if plain else self.fetched.copy()[0])
        if operands is None and action.writes:
            operands = self._vector(1)
            copy(array_address(operands), source, self.itemsize)
        result = self._vector(1) if action.fetches else None
        rma: RmaOp = _new_rma(call, queue, action, offset, 1, operands, result, False)
        rma.unwrap = np.ndarray.item if plain else operator.itemgetter(0)
        queue.submit(rma)
        return rma

    def _array(self, data: Any, name: str) -> Any:
        if dtype_code(data) == self.code:
            return data
        array = _elements(data)
        if array.dtype != self.dtype:
            raise ArgumentTypeError(
                f"{name} is a {type(data).__name__} of dtype {array.dtype}, but the window holds "
                f"{self.dtype}. Nothing is converted: pass an array of that dtype."
            )
        return array

    def _element(self, value: Any, name: str) -> cython.size_t:
        if is_scalar(value):
            return self.scalars.address_of(value)
        array = self._array(value, name)
        if array.size != 1:
            raise ArgumentError(
                f"{name} has {array.size} elements, but must have one.", "ERR_COUNT"
            )
        return array_address(self.scalars.convert(array.flat[0]))

    def _vector(self, count: cython.Py_ssize_t) -> Any:
        return empty_vector(self.code, count) if self.code >= 0 else np.empty(count, self.dtype)

    def _room(self, out: Any, like: Any, count: cython.Py_ssize_t) -> Any:
        """Return the array that a fetch fills. With no `like`, any `out` of that size serves."""
        if out is None:
            flat: cython.bint = like is None or array_ndim(like) == 1
            return self._vector(count) if flat else np.empty(like.shape, self.dtype)
        if not is_writable_array(out):
            out = as_out(out)
        exact: cython.bint = array_nbytes(out) == count * self.itemsize
        if exact and (like is None or array_ndim(out) == 1):
            return self._array(out, "out")
        return fit(out, self.dtype, (count,) if like is None else like.shape)


@cython.final
@cython.cclass
class _Fetched(Operation):
    """A fetch that finished inside its call."""

    value: object

    @cython.ccall
    def outcome(self) -> Any:
        return self.value


@cython.cfunc
def _fetched(value: object) -> Operation:
    fetched: _Fetched = _Fetched.__new__(_Fetched)
    fetched.value = value
    fetched.finished = True
    return fetched


@cython.cfunc
def _with_result(operation: Operation, result: Any, like: Any, lent: cython.bint) -> Operation:
    """Have a fetch give `result` in the type of `like`, which is its `out` if `lent`."""
    if result is None:
        return operation
    plain: cython.bint = like is None or type(like) is _ndarray
    retype = None if plain else retyper(like, result if lent else None)
    if operation is DONE:
        return _fetched(result if retype is None else retype(result))
    cython.cast(RmaOp, operation).unwrap = retype
    return operation


@cython.cfunc
def _new_rma(
    call: str,
    queue: TargetQueue,
    action: Action,
    offset: cython.Py_ssize_t,
    count: cython.Py_ssize_t,
    operands: Any,
    result: Any,
    lent: cython.bint,
) -> RmaOp:
    rma: RmaOp = RmaOp.__new__(RmaOp)
    rma.call = call
    rma.queue = queue
    rma.action = action
    rma.offset = offset
    rma.count = count
    rma.operands = None if operands is None else of_array(operands, True)
    rma.result = None if result is None else of_array(result, lent)
    return rma


@cython.cfunc
def _touches(
    queue: TargetQueue, offset: cython.Py_ssize_t, count: cython.Py_ssize_t, array: Any
) -> cython.bint:
    """Say whether an array shares memory with the very elements that an operation names."""
    if queue.region is None:
        return False
    if queue.region.address and is_contiguous(array):
        nbytes: cython.size_t = count * queue.itemsize
        first: cython.size_t = queue.region.address + offset * queue.itemsize
        return first < array_address(array) + nbytes and array_address(array) < first + nbytes
    memory = queue.region.array
    if overlaps(memory, array):
        for slab in slabs(np.atleast_1d(memory), offset, offset + count):
            if overlaps(slab, array):
                return True
    return False


def _elements(data: Any) -> Any:
    """Return an `ndarray` of all that `data` holds. numpy would strip the items of a list too."""
    if isinstance(data, list | tuple):
        for item in data:
            if not is_scalar(item):
                _elements(item)
    return as_plain(data)
