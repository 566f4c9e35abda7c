"""`MPI.Op`. On objects an operation is Python's operator, and on buffers a native one."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.compat.memory import memory_of
from cython.cimports.actormpi.compat.pickling import pack, unpack
from cython.cimports.actormpi.compat.specs import parse

from actormpi import api
from actormpi.base.errors import MPIError
from actormpi.compat.datatype import Datatype
from actormpi.compat.error_classes import ERR_OP
from actormpi.compat.errors import failure
from actormpi.compat.objects import Object, predefine, wrap
from actormpi.compat.specs import Span
from actormpi.compat.typemap import TypeMap

_reduce_local = api.reduce_local


class Reduction:
    """The state of an operation. A predefined one has a `native` twin; a user's, a `user`."""

    binary: Any
    commute: bool
    native: Any
    code: int  # That of `native`, or 0.
    user: Any
    on_objects: Any
    on_pickles: Any
    _typemap: TypeMap | None  # The latest argument of `on`,
    _chosen: tuple[Any, ...]  # and its result.

    def __init__(self, binary: Any, commute: Any, native: Any = None, user: Any = None) -> None:
        self.binary, self.commute, self.native, self.user = binary, commute, native, user
        self.code = 0 if native is None else native.code
        # Python's operators need not commute, as `+` of lists shows.
        self.on_objects = api.Op(binary)
        self.on_pickles = api.Op(partial(_combine_pickles, binary))

    def on(self, typemap: TypeMap) -> tuple[Any, ...]:
        """Return the native operation for a datatype, and the dtype of its packed operands."""
        if typemap is self._typemap:
            return self._chosen
        op, dtype = self.native, typemap.dtype
        if op is None:
            apply = partial(_apply, self.user, typemap, wrap(Datatype, typemap))
            op = api.Op(apply, self.commute, True, True)
            dtype = np.dtype(f"V{max(typemap.size, 1)}") if typemap.code is None else dtype
        elif dtype is None and typemap.size:
            raise failure(ERR_OP, "a predefined operation needs elements of one basic type.")
        elif dtype is None or (dtype.kind == "b" and op is not api.SUM):
            dtype = np.dtype(np.uint8)  # On 0 and 1, the others are logical operations too.
        chosen = op, dtype
        self._typemap, self._chosen = typemap, chosen
        return chosen


def _apply(user: Any, typemap: TypeMap, datatype: Any, a: Any, b: Any) -> None:
    """Call the user's function on packed operands, which it must see laid out in full."""
    if typemap.dense and not typemap.true_lb:
        user(memory_of(a), memory_of(b), datatype)
        return
    below, nbytes = max(-typemap.true_lb, 0), len(a) * typemap.extent
    rooms = [np.zeros(below + nbytes + max(typemap.true_ub, 0), np.uint8)[below:] for _ in (a, b)]
    spans = [parse([room, len(a), datatype], True) for room in rooms]
    spans[0].unpack(a)
    spans[1].unpack(b)
    user(memory_of(rooms[0][:nbytes]), memory_of(rooms[1][:nbytes]), datatype)
    b[...] = spans[1].packed().view(b.dtype)


def _combine_pickles(binary: Any, a: Any, b: Any) -> Any:
    operands = [unpack(body if type(body) is bytes else body.copy()) for body in (a, b)]
    return pack(binary(*operands), False)


def reduction_of(op: Any) -> Reduction:
    if not isinstance(op, Op):
        raise TypeError(f"op must be an MPI.Op, not {op!r}.")
    state = cython.cast(Op, op)._state
    return cython.cast(Reduction, op._live() if state is None else state)


class Op(Object):
    """A reduction. Calling it combines two objects."""

    _kind = "OP"
    _error_class = ERR_OP

    @classmethod
    def Create(cls, function: Any, commute: Any = False) -> Any:
        """`function(a, b, datatype)` updates buffer `b`. For objects it returns the result."""
        return wrap(cls, Reduction(lambda a, b: function(a, b, None), commute, None, function))

    @classmethod
    def _of_function(cls, binary: Any) -> Any:
        return cls.Create(lambda a, b, datatype: binary(a, b))

    def __call__(self, x: Any, y: Any, /) -> Any:
        if self._state is None:
            raise ValueError("a null operation cannot be called.")
        return reduction_of(self).binary(x, y)

    def Free(self) -> None:
        self._live_own()
        self._state = None

    def Is_commutative(self) -> Any:
        return reduction_of(self).commute

    @property
    def is_commutative(self) -> Any:
        return reduction_of(self).commute

    @property
    def is_predefined(self) -> Any:
        return self._constant_name() is not None

    def Reduce_local(self, inbuf: Any, inoutbuf: Any) -> None:
        source: Span = parse(inbuf, False)
        target: Span = parse(inoutbuf, True)
        source.check_same(target)
        op, dtype = reduction_of(self).on(target.typemap)
        result = target.elements(dtype)
        try:
            _reduce_local(source.elements(dtype), result, op, out=result)
        except MPIError as error:
            raise self._failed(error) from None
        if not target.typemap.dense:
            target.unpack(result)

    def _reduce_own(self) -> Any:
        return _create, (type(self), reduction_of(self).user, reduction_of(self).commute)


def _create(kind: Any, function: Any, commute: Any) -> Any:
    return kind.Create(function, commute)


def _locating(better: Any) -> Any:
    def locate(x: Any, y: Any) -> Any:
        (first, first_index), (second, second_index) = x, y
        if better(second, first) or (not better(first, second) and second_index < first_index):
            return second, second_index
        return first, first_index

    return locate


def _predefined(name: Any, binary: Any) -> Op:
    native = getattr(api, name)
    return predefine(Op, name, Reduction(binary, native.commute, native))


OP_NULL = predefine(Op, "OP_NULL", None)
MAX = _predefined("MAX", max)
MIN = _predefined("MIN", min)
SUM = _predefined("SUM", operator.add)
PROD = _predefined("PROD", operator.mul)
LAND = _predefined("LAND", lambda x, y: x and y)
LOR = _predefined("LOR", lambda x, y: x or y)
LXOR = _predefined("LXOR", lambda x, y: x if x and not y else y if y and not x else False)
BAND = _predefined("BAND", operator.and_)
BOR = _predefined("BOR", operator.or_)
BXOR = _predefined("BXOR", operator.xor)
MAXLOC = _predefined("MAXLOC", _locating(operator.gt))
MINLOC = _predefined("MINLOC", _locating(operator.lt))
REPLACE = _predefined("REPLACE", lambda x, y: y)
NO_OP = _predefined("NO_OP", lambda x, y: x)
