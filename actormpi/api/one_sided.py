"""The half of `Window` that moves data. Whatever is wrong with a call is raised by the call."""

from __future__ import annotations

from typing import Any, SupportsIndex

import cython
from cython.cimports.actormpi.api.handle import as_request
from cython.cimports.actormpi.base.native import as_integer
from cython.cimports.actormpi.base.ops import as_op
from cython.cimports.actormpi.services.windows.actions import ACCUMULATE, FETCH, GET, PUT, SWAP
from numpy.typing import NDArray

from actormpi.api.request import Request
from actormpi.base.errors import ArgumentError
from actormpi.base.lock import Lock
from actormpi.base.operation import Operation
from actormpi.base.ops import SUM, Op, OpLike
from actormpi.base.status import PROC_NULL
from actormpi.services.windows.actions import Action
from actormpi.services.windows.origin import Origin
from actormpi.services.windows.state import WindowState


class OneSided:
    local: NDArray[Any]
    rank: int
    size: int
    _window: WindowState
    _origin: Origin
    _lock: Lock

    def __init__(self, window: WindowState) -> None:
        self.local = window.region.array
        self.rank = window.context.rank
        self.size = window.context.size
        self._window = window
        self._origin = Origin(window)
        self._lock = window.session.lock

    def put(self, data: Any, target: SupportsIndex, offset: SupportsIndex = 0) -> Request[None]:
        """Write an array or a scalar into the target's elements from `offset`, in C order."""
        return self._update("put", PUT, None, data, target, offset, None)

    def get(
        self,
        target: SupportsIndex,
        offset: SupportsIndex = 0,
        count: SupportsIndex | None = None,
        *,
        out: Any = None,
    ) -> Request[Any]:
        """Read `count` elements: by default as many as `out` has, or else all from `offset`."""
        self._lock.acquire()
        try:
            self._window.check_usable()
            action: Action = self._window.actions.of(GET, 0, 0)
            rank: cython.long = self._target_of(target)
            start: cython.Py_ssize_t = as_integer(offset, "offset", "ERR_DISP")
            operation: Operation = self._origin.get(action, rank, start, count, out)
            return as_request(self._window.session, operation, "get")
        finally:
            self._lock.release()

    def accumulate(
        self, data: Any, target: SupportsIndex, offset: SupportsIndex = 0, op: OpLike = SUM
    ) -> Request[None]:
        """Replace each element x at the target with x ∘ data, atomically for each element."""
        return self._update("accumulate", ACCUMULATE, op, data, target, offset, None)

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
        return self._update("get_accumulate", FETCH, op, data, target, offset, out)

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
        return self._update("fetch_and_op", FETCH, op, data, target, offset, out)

    def compare_and_swap(
        self, value: Any, compare: Any, target: SupportsIndex, offset: SupportsIndex = 0
    ) -> Request[Any]:
        """Write `value` if the element equals `compare`, atomically, and fetch the old element."""
        self._lock.acquire()
        try:
            self._window.check_usable()
            action: Action = self._window.actions.of(SWAP, 0, 0)
            rank: cython.long = self._target_of(target)
            start: cython.Py_ssize_t = as_integer(offset, "offset", "ERR_DISP")
            operation: Operation = self._origin.swap(action, value, compare, rank, start)
            return as_request(self._window.session, operation, "compare_and_swap")
        finally:
            self._lock.release()

    def _update(
        self,
        call: str,
        verb: cython.int,
        op: object,
        data: Any,
        target: object,
        offset: object,
        out: Any,
    ) -> Request[Any]:
        self._lock.acquire()
        try:
            self._window.check_usable()
            op_code: cython.int = 0
            if verb != PUT:
                predefined: Op = op if isinstance(op, Op) else as_op(op)
                op_code = predefined.code
            action: Action = self._window.actions.of(verb, op_code, 0)
            rank: cython.long = self._target_of(target)
            start: cython.Py_ssize_t = as_integer(offset, "offset", "ERR_DISP")
            operation: Operation = self._origin.update(call, action, data, rank, start, out)
            return as_request(self._window.session, operation, call)
        finally:
            self._lock.release()

    def _transfer(
        self,
        call: str,
        verb: cython.int,
        op_code: cython.int,
        element: cython.int,
        rank: cython.long,
        offset: cython.Py_ssize_t,
        nbytes: cython.Py_ssize_t,
        operands: Any,
        result: Any,
    ) -> Operation:
        """Act on a window of bytes as if it held `actions.ELEMENTS[element]`, as MPI's calls do.

        The caller holds the lock.
        """
        self._window.check_usable()
        action: Action = self._window.actions.of(verb, op_code, element)
        operands = operands if action.writes else None
        return self._origin.transfer(call, action, rank, offset, nbytes, operands, result, True)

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
