"""The half of `Window` that moves data. Whatever is wrong with a call is raised by the call."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any, SupportsIndex

import cython
import numpy as np
from cython.cimports.actormpi.api.handle import as_request
from cython.cimports.actormpi.api.receives import null_receive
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
from cython.cimports.actormpi.base.ops import as_op
from cython.cimports.actormpi.base.payload import of_array
from cython.cimports.actormpi.services.windows.actions import ACCUMULATE, FETCH, GET, PUT, SWAP
from cython.cimports.actormpi.services.windows.scalars import is_scalar
from numpy.typing import NDArray

from actormpi.api.handle import Handle
from actormpi.api.request import Request
from actormpi.base.errors import ArgumentError, ArgumentTypeError
from actormpi.base.operation import Operation
from actormpi.base.ops import SUM, Op, OpLike
from actormpi.base.out_buffers import as_out, fit
from actormpi.base.status import PROC_NULL
from actormpi.base.strided import slabs
from actormpi.services.windows.actions import Action
from actormpi.services.windows.scalars import Scalars
from actormpi.services.windows.state import WindowState
from actormpi.services.windows.targets import RmaOp, TargetQueue

if not cython.compiled:
    from sys import getrefcount as Py_REFCNT

_ndarray = cython.declare(object, np.ndarray)


class OneSided:
    local: NDArray[Any]
    rank: int
    size: int
    _member: WindowState
    _dtype: Any
    _code: cython.int
    _itemsize: cython.Py_ssize_t
    _scalars: Scalars
    _fetched: Any  # Where a scalar that is fetched at once lands.
    _spare: Handle | None

    def __init__(self, member: WindowState) -> None:
        self.local = member.region.array
        self.rank = member.context.rank
        self.size = member.context.size
        self._member = member
        self._dtype = self.local.dtype
        self._itemsize = self.local.itemsize
        self._scalars = Scalars(self._dtype)
        self._fetched = np.empty(1, self._dtype)
        self._code = dtype_code(self._fetched) if dtype_code(self._fetched) >= 0 else -2

    def put(self, data: Any, target: SupportsIndex, offset: SupportsIndex = 0) -> Request[None]:
        """Write an array or a scalar into the target's elements from `offset`, in C order."""
        operation = self._update("put", self._action(PUT, None), data, target, offset, None)
        return self._request(operation, "put")

    def get(
        self,
        target: SupportsIndex,
        offset: SupportsIndex = 0,
        count: SupportsIndex | None = None,
        *,
        out: Any = None,
    ) -> Request[Any]:
        """Read `count` elements: by default as many as `out` has, or else all from `offset`."""
        return as_request(self._member.session, self._get(target, offset, count, out), "get")

    def accumulate(
        self, data: Any, target: SupportsIndex, offset: SupportsIndex = 0, op: OpLike = SUM
    ) -> Request[None]:
        """Replace each element x at the target with x ∘ data, atomically for each element."""
        action: Action = self._action(ACCUMULATE, op)
        operation = self._update("accumulate", action, data, target, offset, None)
        return self._request(operation, "accumulate")

    def get_accumulate(
        self,
        data: Any,
        target: SupportsIndex,
        offset: SupportsIndex = 0,
        op: OpLike = SUM,
        *,
        out: Any = None,
    ) -> Request[Any]:
        """Accumulate, and fetch the old values in the form of `data`. `NO_OP` only reads."""
        action: Action = self._action(FETCH, op)
        operation = self._update("get_accumulate", action, data, target, offset, out)
        return as_request(self._member.session, operation, "get_accumulate")

    def fetch_and_op(
        self,
        data: Any,
        target: SupportsIndex,
        offset: SupportsIndex = 0,
        op: OpLike = SUM,
        *,
        out: Any = None,
    ) -> Request[Any]:
        """MPI's name for `get_accumulate` of one element: `await win.fetch_and_op(1, 0)`."""
        action: Action = self._action(FETCH, op)
        operation = self._update("fetch_and_op", action, data, target, offset, out)
        return as_request(self._member.session, operation, "fetch_and_op")

    def compare_and_swap(
        self, value: Any, compare: Any, target: SupportsIndex, offset: SupportsIndex = 0
    ) -> Request[Any]:
        """Write `value` if the element equals `compare`, atomically, and fetch the old element."""
        call = "compare_and_swap"
        action: Action = self._action(SWAP, None)
        rank: cython.long = self._target_of(target)
        start: cython.Py_ssize_t = as_integer(offset, "offset", "ERR_DISP")
        pair = self._vector(2)
        copy(array_address(pair), self._element(value, "value"), self._itemsize)
        copy(
            array_address(pair) + self._itemsize, self._element(compare, "compare"), self._itemsize
        )
        operation: Operation = DONE
        if is_scalar(value):
            operation = self._update_one(
                call, action, value, array_address(pair), pair, rank, start
            )
        elif rank >= 0:
            lane: TargetQueue = self._member.access(rank, start, 1, call)
            result = np.empty(np.shape(value), self._dtype)
            operation = self._run(call, lane, action, start, 1, pair, result, False)
        return as_request(self._member.session, operation, call)

    def _request(self, operation: Operation, call: str) -> Request[None]:
        """Most requests are done, and dropped at once. Such a one serves again."""
        if operation is not DONE:
            return as_request(self._member.session, operation, call)
        # Two references are the attribute's and the argument's.
        if self._spare is None or Py_REFCNT(self._spare) > 2 or self._spare.task is not None:
            self._spare = cython.cast(Handle, as_request(self._member.session, DONE, call))
        self._spare.call = call
        return self._spare  # type: ignore[return-value]

    # Arguments.

    def _target_of(self, value: object) -> cython.long:
        """Return a rank of the window, or -1 for PROC_NULL."""
        rank: cython.long = as_integer(value, "target", "ERR_RANK")
        if 0 <= rank < self.size:
            return rank
        if rank == PROC_NULL:
            return -1
        raise ArgumentError(
            f"target is {value}, but the ranks of this window are 0 to {self.size - 1}.", "ERR_RANK"
        )

    def _action(self, verb: cython.int, op: object) -> Action:
        self._member.check_usable()
        if verb not in (ACCUMULATE, FETCH):
            return self._member.actions.of(verb, 0)
        predefined: Op = op if isinstance(op, Op) else as_op(op)
        return self._member.actions.of(verb, predefined.code)

    def _array(self, data: Any, name: str) -> Any:
        if dtype_code(data) == self._code:
            return data
        if hasattr(data, "mask"):
            raise ArgumentTypeError(
                f"{name} has a mask, which a window cannot hold. Fill it first."
            )
        array = np.asarray(memoryview(data) if isinstance(data, bytes) else data)
        if array.dtype != self._dtype:
            raise ArgumentTypeError(
                f"{name} is a {type(data).__name__} of dtype {array.dtype}, but the window holds "
                f"{self._dtype}. Nothing is converted: pass an array of that dtype."
            )
        return array

    def _element(self, value: Any, name: str) -> cython.size_t:
        if is_scalar(value):
            return self._scalars.address_of(value)
        array = self._array(value, name)
        if array.size != 1:
            raise ArgumentError(
                f"{name} has {array.size} elements, but must have one.", "ERR_COUNT"
            )
        return array_address(self._scalars.convert(array.flat[0]))

    def _vector(self, count: cython.Py_ssize_t) -> Any:
        return empty_vector(self._code, count) if self._code >= 0 else np.empty(count, self._dtype)

    def _room(self, out: Any, like: Any, count: cython.Py_ssize_t) -> Any:
        """Return the array that a fetch fills. With no `like`, any `out` of that size serves."""
        if out is None:
            flat: cython.bint = like is None or array_ndim(like) == 1
            return self._vector(count) if flat else np.empty(like.shape, self._dtype)
        if not is_writable_array(out):
            out = as_out(out)
            if not isinstance(out, np.ndarray):
                raise ArgumentTypeError("out must be one array.", "ERR_BUFFER")
        exact: cython.bint = array_nbytes(out) == count * self._itemsize
        if exact and (like is None or array_ndim(out) == 1):
            return self._array(out, "out")
        return fit(out, self._dtype, (count,) if like is None else like.shape)

    # Operations.

    def _update(
        self, call: str, action: Action, data: Any, target: object, offset: object, out: Any
    ) -> Operation:
        rank: cython.long = self._target_of(target)
        start: cython.Py_ssize_t = as_integer(offset, "offset", "ERR_DISP")
        if type(data) is not _ndarray:
            if data is None and not action.writes and out is None:
                return self._update_one(call, action, None, 0, None, rank, start)
            if data is None and not action.writes:
                data = out
            if is_scalar(data) and out is None:
                source: cython.size_t = self._scalars.address_of(data)
                return self._update_one(call, action, data, source, None, rank, start)
            if is_scalar(data):
                data = self._scalars.convert(data)
        data = self._array(data, "data")
        count: cython.Py_ssize_t = array_nbytes(data) // self._itemsize
        result = self._room(out, data, count) if action.fetches else None
        if rank < 0:
            return null_receive(out, None)
        lane: TargetQueue = self._member.access(rank, start, count, call)
        if not action.writes:
            data = None
        elif _touches(lane, start, count, data) or (out is not None and _share(data, result)):
            data = data.copy()
        return self._run(call, lane, action, start, count, data, result, out is not None)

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
        lane: TargetQueue = self._member.access(rank, offset, 1, call)
        if not action.fetches and lane.attempt(action, offset, 1, source, 0):
            return DONE
        plain: cython.bint = type(value) is int or not isinstance(value, np.generic)
        if action.fetches and lane.attempt(action, offset, 1, source, array_address(self._fetched)):
            return null_receive(self._fetched.item() if plain else self._fetched.copy()[0], None)
        if operands is None and action.writes:
            operands = self._vector(1)
            copy(array_address(operands), source, self._itemsize)
        result = self._vector(1) if action.fetches else None
        rma: RmaOp = _new_rma(call, lane, action, offset, 1, operands, result, False)
        rma.unwrap = np.ndarray.item if plain else operator.itemgetter(0)
        lane.submit(rma)
        return rma

    def _get(self, target: object, offset: object, count: object, out: Any) -> Operation:
        action: Action = self._action(GET, None)
        rank: cython.long = self._target_of(target)
        start: cython.Py_ssize_t = as_integer(offset, "offset", "ERR_DISP")
        if rank < 0:
            return null_receive(out, None)
        number: cython.Py_ssize_t
        if count is not None:
            number = as_integer(count, "count", "ERR_COUNT")
        elif out is not None:
            number = (
                array_nbytes(out) // self._itemsize
                if dtype_code(out) == self._code
                else np.size(as_out(out))
            )
        else:
            number = max(self._member.lane(rank).count - start, 0)
        lane: TargetQueue = self._member.access(rank, start, number, "get")
        result = self._room(out, None, number)
        return self._run("get", lane, action, start, number, None, result, out is not None)

    def _run(
        self,
        call: str,
        lane: TargetQueue,
        action: Action,
        offset: cython.Py_ssize_t,
        count: cython.Py_ssize_t,
        operands: Any,
        result: Any,
        lent: cython.bint,
    ) -> Operation:
        if lent and _touches(lane, offset, count, result):
            raise ArgumentError(
                f"out overlaps the elements that {call} reads. Pass separate memory.", "ERR_BUFFER"
            )
        flat: cython.bint = (operands is None or is_contiguous(operands)) and (
            result is None or is_contiguous(result)
        )
        source: cython.size_t = 0 if operands is None else array_address(operands)
        into: cython.size_t = 0 if result is None else array_address(result)
        if not count or (flat and lane.attempt(action, offset, count, source, into)):
            return DONE if result is None else null_receive(result, None)
        rma: RmaOp = _new_rma(call, lane, action, offset, count, operands, result, lent)
        lane.submit(rma)
        return rma


@cython.cfunc
def _new_rma(
    call: str,
    lane: TargetQueue,
    action: Action,
    offset: cython.Py_ssize_t,
    count: cython.Py_ssize_t,
    operands: Any,
    result: Any,
    lent: cython.bint,
) -> RmaOp:
    rma: RmaOp = RmaOp.__new__(RmaOp)
    rma.call = call
    rma.lane = lane
    rma.action = action
    rma.offset = offset
    rma.count = count
    rma.operands = None if operands is None else of_array(operands, True)
    rma.result = None if result is None else of_array(result, lent)
    return rma


@cython.cfunc
def _touches(
    lane: TargetQueue, offset: cython.Py_ssize_t, count: cython.Py_ssize_t, array: Any
) -> cython.bint:
    """Say whether an array shares memory with the very elements that an operation names."""
    if lane.region is None:
        return False
    if lane.region.address and is_contiguous(array):
        nbytes: cython.size_t = count * lane.itemsize
        first: cython.size_t = lane.region.address + offset * lane.itemsize
        return first < array_address(array) + nbytes and array_address(array) < first + nbytes
    memory = lane.region.array
    if not np.may_share_memory(memory, array):
        return False
    shares = partial(np.shares_memory, array)
    return any(map(shares, slabs(np.atleast_1d(memory), offset, offset + count)))


@cython.cfunc
def _share(a: Any, b: Any) -> cython.bint:
    if is_contiguous(a) and is_contiguous(b):
        nbytes: cython.size_t = array_nbytes(a)
        first: cython.size_t = array_address(a)
        return first < array_address(b) + nbytes and array_address(b) < first + nbytes
    return bool(np.may_share_memory(a, b))
