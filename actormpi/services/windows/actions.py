"""What an operation does to each element that it names: a verb, and for some an op.

Origin and target build the same action from the same code, so an origin can refuse
whatever its target could not carry out.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import cython
import numpy as np

from actormpi.base.errors import ArgumentError, ArgumentTypeError
from actormpi.base.kernel import Kernel
from actormpi.base.ops import MAXLOC, MINLOC, NO_OP, Op, op_of_code
from actormpi.services.windows.ordering import READ, WRITE, Policy

PUT, GET, ACCUMULATE, FETCH, SWAP = range(5)  # The last three are atomic.

# What an action may take the bytes of a `uint8` window for. None: the window's own elements.
ELEMENTS: tuple[Any, ...] = (
    None,
    *map(np.dtype, "?bBhHiIlLefdgFDG"),
    *(np.dtype([("value", value), ("index", "i4")], align=True) for value in "hilfdg"),
)


class Action:
    code: cython.int  # index in ELEMENTS (8 bits) | op code (5 bits) | verb (3 bits)
    verb: cython.int
    kernel: Kernel
    width: cython.Py_ssize_t  # How many of the window's elements make one of the kernel's.
    operands: cython.Py_ssize_t  # How many elements the origin gives for each one at the target.
    fetches: cython.bint
    writes: cython.bint
    access: cython.int  # READ, WRITE or both.
    behind: cython.int  # The kinds of earlier access that it may not pass.


class Actions:
    """The actions on one window's dtype, under one policy."""

    dtype: Any
    policy: Policy
    table: list[Action | None]  # By code.

    def __init__(self, dtype: Any, policy: Policy) -> None:
        self.dtype = dtype
        self.policy = policy
        self.table = []

    def of(self, verb: cython.int, op_code: cython.int, element: cython.int) -> Action:
        return self.decode(element << 8 | op_code << 3 | verb)

    def decode(self, code: cython.Py_ssize_t) -> Action:
        action: Action | None = self.table[code] if code < len(self.table) else None
        if action is None:
            action = self._make(code)
            self.table += [None] * (code + 1 - len(self.table))
            self.table[code] = action
        return action

    def _make(self, code: cython.int) -> Action:
        verb: cython.int = code & 7
        element: cython.int = code >> 8
        if verb > SWAP or element >= (len(ELEMENTS) if self.dtype == np.uint8 else 1):
            raise ArgumentError(f"no operation on a window of {self.dtype} has the code {code}.")
        dtype = ELEMENTS[element] if element else self.dtype
        action: Action = Action()
        action.code = code
        action.width = dtype.itemsize // self.dtype.itemsize
        action.verb = verb
        action.fetches = verb not in (PUT, ACCUMULATE)
        action.writes = verb != GET
        if verb in (ACCUMULATE, FETCH):
            op = _window_op(code >> 3 & 31, action.fetches)
            action.kernel = _kernel(op, dtype)
            action.writes = op is not NO_OP
        elif verb == SWAP and dtype.kind not in "biu":
            raise ArgumentTypeError(
                f"compare_and_swap takes integers and bools, but the window holds {dtype}."
            )
        action.operands = 2 if verb == SWAP else action.writes
        action.access = READ * action.fetches | WRITE * action.writes
        action.behind = self.policy.stays_behind(action.access)
        return action


def _window_op(code: int, fetches: bool) -> Op:
    if not code:
        raise ArgumentError(
            "a window takes only predefined operations, such as actormpi.SUM. For one of your "
            "own, lock the target, get, combine and put.",
            "ERR_OP",
        )
    op = op_of_code(code)
    if op is NO_OP and not fetches:
        raise ArgumentError("accumulate with NO_OP does nothing. Use get_accumulate.", "ERR_OP")
    return op


def _locate(op: Op, a: Any, b: Any, out: Any) -> None:
    op.combine(a, b, out)


def _kernel(op: Op, dtype: Any) -> Kernel:
    fields = [dtype[name] for name in dtype.names or ()]
    if op in (MINLOC, MAXLOC) and len(fields) == 2 and all(f.kind in "iuf" for f in fields):
        return Kernel(dtype, partial(_locate, op), False)
    return op.kernel(dtype)
