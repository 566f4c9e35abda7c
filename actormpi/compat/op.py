"""`MPI.Op`. On objects an operation is Python's operator, and on buffers a native one."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from actormpi import api
from actormpi.compat import pickling, specs
from actormpi.compat.attributes import handled
from actormpi.compat.datatype import Datatype
from actormpi.compat.error_classes import ERR_OP
from actormpi.compat.errors import failure
from actormpi.compat.memory import buffer
from actormpi.compat.objects import Object, predefine, wrap
from actormpi.compat.typemap import TypeMap

Binary = Callable[[Any, Any], Any]
UserFunction = Callable[[Any, Any, Any], Any]


class Reduction:
    """The state of an operation. A predefined one has a `native` twin; a user's, a `user`."""

    def __init__(
        self, binary: Binary, commute: bool, native: Any = None, user: UserFunction | None = None
    ) -> None:
        self.binary, self.commute, self.native, self.user = binary, commute, native, user
        # Python's operators need not commute, as `+` of lists shows.
        self.on_objects = api.Op(binary)
        self.on_pickles = api.Op(self._combine_pickles)
        self._latest: tuple[TypeMap, api.Op, Any] | None = None

    def on(self, typemap: TypeMap) -> tuple[api.Op, Any]:
        """Return the native operation for a datatype, and the dtype of its packed operands."""
        if self.native is not None:
            if typemap.dtype is None and typemap.size:
                raise failure(ERR_OP, "a predefined operation needs elements of one basic type.")
            # On 0 and 1, these are the logical operations that C programs take them for.
            as_bytes = typemap.dtype is None or (typemap.dtype == bool and self.native != api.SUM)
            return self.native, np.dtype(np.uint8) if as_bytes else typemap.dtype
        latest = self._latest
        if latest is None or latest[0] is not typemap:
            op = api.Op(lambda a, b: self._apply(typemap, a, b), self.commute, True, True)
            basic = typemap.code is not None
            dtype = typemap.dtype if basic else np.dtype(f"V{max(typemap.size, 1)}")
            latest = self._latest = typemap, op, dtype
        return latest[1:]

    def _apply(self, typemap: TypeMap, a: NDArray[Any], b: NDArray[Any]) -> None:
        """Call the user's function on packed operands, which it must see laid out in full."""
        assert self.user is not None
        datatype = wrap(Datatype, typemap)
        if typemap.dense and not typemap.true_lb:
            self.user(buffer(a), buffer(b), datatype)
            return
        below, nbytes = max(-typemap.true_lb, 0), len(a) * typemap.extent
        rooms = [np.zeros(below + nbytes + max(typemap.true_ub, 0), np.uint8)[below:] for _ in "ab"]
        spans = [specs.parse([room, len(a), datatype], True) for room in rooms]
        for span, operand in zip(spans, (a, b), strict=True):
            span.unpack(operand)
        self.user(buffer(rooms[0][:nbytes]), buffer(rooms[1][:nbytes]), datatype)
        b[...] = spans[1].packed().view(b.dtype)

    def _combine_pickles(self, a: Any, b: Any) -> Any:
        operands = [
            pickling.unpack(body if type(body) is bytes else body.copy()) for body in (a, b)
        ]
        return pickling.pack(self.binary(*operands), False)


class Op(Object):
    """A reduction. Calling it combines two objects."""

    _kind, _error_class = "OP", ERR_OP

    @classmethod
    def Create(cls, function: UserFunction, commute: bool = False) -> Self:
        """`function(a, b, datatype)` updates buffer `b`. For objects it returns the result."""
        return wrap(
            cls, Reduction(lambda a, b: function(a, b, None), bool(commute), None, function)
        )

    @classmethod
    def _of_function(cls, binary: Binary) -> Self:
        return cls.Create(lambda a, b, datatype: binary(a, b))

    def __call__(self, x: Any, y: Any, /) -> Any:
        if not self:
            raise ValueError("a null operation cannot be called.")
        return self._state.binary(x, y)

    def Free(self) -> None:
        self._live_own()
        self._state = None

    def Is_commutative(self) -> bool:
        return bool(self._live().commute)

    is_commutative = property(Is_commutative)

    @property
    def is_predefined(self) -> bool:
        return self._constant_name() is not None

    @handled
    def Reduce_local(self, inbuf: Any, inoutbuf: Any) -> None:
        source, target = specs.parse(inbuf, False), specs.parse(inoutbuf, True)
        source.check_same(target)
        op, dtype = self._live().on(target.typemap)
        result = target.elements(dtype)
        api.reduce_local(source.elements(dtype), result, op, out=result)
        if not target.typemap.dense:
            target.unpack(result)

    def _reduce_own(self) -> Any:
        return type(self).Create, (self._state.user, self._state.commute)


def _locating(better: Binary) -> Binary:
    def locate(x: Any, y: Any) -> Any:
        (first, first_index), (second, second_index) = x, y
        if better(second, first) or (not better(first, second) and second_index < first_index):
            return second, second_index
        return first, first_index

    return locate


def _predefined(name: str, binary: Binary) -> Op:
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
