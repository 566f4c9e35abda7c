"""Reduction operations. Each computes a ∘ b, with `a` from the lower ranks, and harms neither.

An elementwise operation maps over dicts, lists and tuples leaf by leaf and treats arrays
through a `Kernel`. Any other sees whole values. The user's code runs only in `Op.combine`, and
in a kernel that is not `standard`.
"""

import copy
import datetime
import numbers
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import cython
import numpy as np
from cython.cimports.actormpi.base.array_types import label_of, restore, view_of
from cython.cimports.actormpi.base.arrays import alike, copy_elements, dtype_code, dtype_of
from cython.cimports.actormpi.base.out_buffers import check_out, fill, filled_part, fit, overlaps
from cython.cimports.actormpi.base.pytree import (
    MAX_DEPTH,
    check_depth,
    check_structure,
    children,
    is_container,
    rebuild,
)
from cython.cimports.numpy import ndarray  # type: ignore[import-untyped]

from actormpi.base import locations
from actormpi.base.array_types import check_data, kind_of
from actormpi.base.errors import ArgumentError, ArgumentTypeError, CollectiveMismatchError
from actormpi.base.kernel import Kernel, keep_left, keep_right
from actormpi.base.out_buffers import refuse_partial_overlap
from actormpi.base.pytree import describe

T = TypeVar("T")
_generic, _floating = np.generic, np.floating


class Op:
    """Op(fn, commute=False, elementwise=False, inplace=False)\n--\n\nA user's reduction.

    `fn(a, b)` returns a ∘ b, with `a` from the lower ranks.
    `fn` must be associative. Say `commute=True` if operands may also change places. With
    `elementwise=True`, it is called on pieces of arrays, and on each leaf of a dict, list or
    tuple. With `inplace=True`, it has MPI's form and writes a ∘ b into `b`.
    """

    fn: Any
    commute: bool
    elementwise: bool
    inplace: bool
    name: str
    code: int
    logical: bool  # It makes 0 or 1 of any operand, even of one that is alone.

    def __init__(
        self,
        fn: Callable[..., Any],
        commute: bool = False,
        elementwise: bool = False,
        inplace: bool = False,
    ) -> None:
        if not callable(fn) or (isinstance(fn, np.ufunc) and (fn.nin, fn.nout) != (2, 1)):
            raise ArgumentTypeError(
                f"{fn!r} is not an operation. Pass a predefined one such as actormpi.SUM, "
                "or a function of two values.",
                "ERR_OP",
            )
        if isinstance(fn, np.ufunc):
            elementwise, inplace = fn.signature is None, False
            commute = commute or fn in _STANDARD_UFUNCS
        self.fn = fn
        self.commute = commute
        self.elementwise = elementwise
        self.inplace = inplace
        self.name = str(getattr(fn, "__name__", type(fn).__name__))
        self.code = 0
        self._kernels: dict[Any, Kernel] = {}

    def __call__(self, a: Any, b: Any) -> Any:
        return _apply(self, a, b, None)

    def __repr__(self) -> str:
        return self.name if self.code else f"Op({self.name})"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.code:
            return op_of_code, (self.code,)
        return Op, (self.fn, self.commute, self.elementwise, self.inplace)

    def kernel(self, dtype: Any) -> Kernel:
        """Return this elementwise operation for arrays of `dtype`, or raise `ERR_OP`."""
        if dtype is not self._last_dtype:
            if dtype not in self._kernels:
                self._kernels[dtype] = self._make_kernel(dtype)
            self._last_kernel: Kernel = self._kernels[dtype]
            self._last_dtype: Any = dtype
        return self._last_kernel

    def combine(self, a: Any, b: Any, out: Any = None) -> Any:
        """Return a ∘ b, which shares no array with either unless `out` does."""
        if self.is_leaf(a) and self.is_leaf(b):
            return self._combine_leaves(a, b, out)
        if type(a) is list and type(b) is list and len(a) == len(b) and out is None:
            return [self.combine(a[index], b[index], None) for index in range(len(a))]
        left, right = children(a), children(b)
        if left is None or right is None or left.keys() != right.keys():
            raise _mismatch(self, a, b)
        if isinstance(a, dict) != isinstance(b, dict):
            raise _mismatch(self, a, b)
        if out is not None:
            check_structure(out, a)
        return rebuild(a, [self.combine(left[k], right[k], out and out[k]) for k in left])

    def check(self, value: Any) -> cython.int:
        """Refuse an operand that is nested too deep, or that this operation is not defined for."""
        if self.code or self.elementwise:
            check_depth(value, MAX_DEPTH)
            self._check_tree(value)
        return 0

    def is_leaf(self, value: Any) -> cython.bint:
        return not self.elementwise or not is_container(value)

    def elements(self, value: Any) -> Any:
        """Return the `ndarray` of a leaf that goes through a kernel, or else None."""
        if not self.elementwise:
            return None
        # A function that is written for tensors must not be handed numpy's arrays.
        if self.code or isinstance(value, ndarray) or isinstance(self.fn, np.ufunc):
            return view_of(value)
        return None

    def columns(self, value: Any) -> Any:
        """Return the two arrays of a leaf that a kernel can take as two fields, or else None."""
        return None

    def alone(self, value: Any) -> Any:
        """Return the reduction of one operand."""
        if not self.code or self.elementwise:
            return LAND.combine(value, value) if self.logical else value
        return self.combine(value, value)  # A scalar index becomes one for each element.

    def _check_tree(self, value: Any) -> cython.int:
        if not self.is_leaf(value):
            for entry in value.values() if isinstance(value, dict) else value:
                self._check_tree(entry)
            return 0
        if type(value) is not float and type(value) is not int:
            check_data(value, True)
        return self._check_leaf(value)

    def _check_leaf(self, leaf: Any) -> cython.int:
        return 0

    def _make_kernel(self, dtype: Any) -> Kernel:
        if not isinstance(self.fn, np.ufunc):
            return Kernel(dtype, self._call_on_copies, False)
        standard = self.fn in _STANDARD_UFUNCS and kind_of(dtype) in _STANDARD_UFUNCS[self.fn]
        return Kernel(dtype, self.fn, standard)

    def _combine_leaves(self, a: Any, b: Any, out: Any) -> Any:
        left, right = self.elements(a), self.elements(b)
        if out is not None:
            refuse_partial_overlap(a, out)
            refuse_partial_overlap(b, out)
        if left is not None and right is not None:
            return self._combine_arrays(left, right, out, label_of(a))
        if self.elementwise and (isinstance(a, ndarray) or isinstance(b, ndarray)):
            return fill(out, self._combine_subclasses(a, b))
        if left is not None or right is not None:
            raise _mismatch(self, a, b)
        return fill(out, self._call(a, b))

    def _combine_arrays(self, a: Any, b: Any, out: Any, label: str) -> Any:
        if not alike(a, b):
            raise _mismatch(self, a, b)
        kernel = self.kernel(dtype_of(a))
        memory = view_of(out)
        if memory is None:
            return fill(out, restore(label, kernel.combine(a, b, np.empty_like(a))))
        view = memory if alike(memory, a) else fit(memory, a.dtype, a.shape)
        target = view if alike(view, a) else view.reshape(a.shape)
        if target is not memory:
            refuse_partial_overlap(a, target)
            refuse_partial_overlap(b, target)
        kernel.combine(a, b, target)
        return filled_part(out, memory, view)

    def _combine_subclasses(self, a: Any, b: Any) -> Any:
        """Leave the result to the arrays' own class, which knows what to do with masks or units."""
        if not alike(a, b):
            raise _mismatch(self, a, b)
        if not isinstance(self.fn, np.ufunc):
            return self._call(a, b)
        self.kernel(a.dtype)
        with np.errstate(all="ignore"):
            # Of arrays with no axis, a ufunc would make a scalar.
            result = self.fn(a, b) if a.ndim else self.fn(a.reshape(1), b.reshape(1)).reshape(())
        keeps_dtype = result.dtype.kind == "b" or not a.dtype.isnative
        return result.astype(a.dtype, copy=False) if keeps_dtype else result

    def _call(self, a: Any, b: Any) -> Any:
        if not self.inplace:
            result = self.fn(a, b)
            return copy.deepcopy(result) if _is_borrowed(result, a, b) else result
        if isinstance(b, (numbers.Number, _generic, str, bytes)):
            raise ArgumentTypeError(
                f"{self!r} works in place, which {describe(b)} does not allow. "
                "Pass an array, or leave out inplace=True.",
                "ERR_OP",
            )
        result = copy.deepcopy(b)
        self.fn(a, result)
        return result

    def _call_on_copies(self, a: Any, b: Any, out: Any) -> None:
        # The operands may lie in a ring, and a function or its traceback may keep them.
        a, b = a.copy(), b.copy()
        result = self.fn(a, b)
        if self.inplace:
            result = b
        if alike(result, out):
            copy_elements(out, result)
            return
        if np.shape(result) != b.shape:
            raise ArgumentError(
                f"{self!r} is elementwise, but made {describe(result)} from two of {describe(b)}. "
                "Return one element for each pair, or leave out elementwise=True.",
                "ERR_OP",
            )
        np.copyto(out, result, casting="same_kind")


class _Predefined(Op):
    """An operation of the standard: `function` serves arrays, and `arithmetic` Python numbers."""

    def __init__(
        self, name: str, function: Any, kinds: str, accepted: Any = (), arithmetic: Any = None
    ) -> None:
        _register(self, name, function)
        self.commute = isinstance(function, np.ufunc)
        self.elementwise = True
        self.logical = kinds == "biu"
        self._kinds = kinds
        self._numbers = accepted
        self._arithmetic = arithmetic
        if self.commute:
            _STANDARD_UFUNCS[function] = kinds

    def _make_kernel(self, dtype: Any) -> Kernel:
        if kind_of(dtype) not in self._kinds or dtype.hasobject:
            raise _undefined(self, f"the dtype {dtype}")
        return Kernel(dtype, self.fn, True)

    def _check_leaf(self, leaf: Any) -> cython.int:
        array = leaf if isinstance(leaf, (ndarray, _generic)) else view_of(leaf)
        if array is not None:
            self.kernel(array.dtype)
        elif not isinstance(leaf, self._numbers) and not self._takes_as_bytes(leaf):
            # What only concatenates, as a string does, has no negative.
            adds = hasattr(type(leaf), "__add__") and hasattr(type(leaf), "__neg__")
            if not (adds and self.fn is np.add):
                raise _undefined(self, describe(leaf))
        return 0

    def _takes_as_bytes(self, leaf: Any) -> bool:
        return isinstance(leaf, (bytes, bytearray)) and self._kinds == "iu"

    def _call(self, a: Any, b: Any) -> Any:
        if type(a) is type(b) and (isinstance(a, (float, _floating)) or type(a) is int):
            if isinstance(a, self._numbers):
                return self._arithmetic(a, b)
        elif isinstance(a, _generic) and isinstance(b, _generic):
            if a.dtype != b.dtype:
                raise _mismatch(self, a, b)
            return self._combine_arrays(np.asarray(a), np.asarray(b), None, "")[()]
        if not self.commute:
            return copy.deepcopy(a if self.fn is keep_left else b)
        if self._takes_as_bytes(a) and self._takes_as_bytes(b):
            left, right = np.frombuffer(a, np.uint8), np.frombuffer(b, np.uint8)
            return type(a)(self._combine_arrays(left, right, None, ""))
        self._check_leaf(a)
        self._check_leaf(b)
        return self._arithmetic(a, b)


class _Locating(Op):
    """MINLOC or MAXLOC. Its function says whether one value beats another."""

    def __init__(self, name: str, beats: Any) -> None:
        _register(self, name, beats)
        self.commute = True

    def is_leaf(self, value: Any) -> cython.bint:
        if isinstance(value, (list, tuple)):
            return len(value) == 2 and not is_container(value[0])
        return not is_container(value)

    def elements(self, value: Any) -> Any:
        return view_of(value)

    def columns(self, value: Any) -> Any:
        return None if _is_number_pair(value) else locations.columns_of(value)

    def _make_kernel(self, dtype: Any) -> Kernel:
        if len(dtype.names or ()) != 2 or not locations.is_real(dtype[0].base):
            raise _undefined(self, f"the dtype {dtype}; it takes (value, index), with a real value")
        return Kernel(dtype, partial(locations.pick_records, self.fn), not dtype.hasobject)

    def _check_leaf(self, leaf: Any) -> cython.int:
        if _is_number_pair(leaf):
            return 0
        if isinstance(leaf, (ndarray, np.void)):
            self.kernel(leaf.dtype)
        elif not locations.is_pair(leaf):
            raise _undefined(self, f"{describe(leaf)}; it takes (value, index), with a real value")
        else:
            check_data(leaf[0], True)
        return 0

    def _call(self, a: Any, b: Any) -> Any:
        if _is_number_pair(a) and _is_number_pair(b):
            return b if locations.second_wins(self.fn, a, b) else a
        if isinstance(a, np.void) and isinstance(b, np.void):
            return self._combine_arrays(np.asarray(a), np.asarray(b), None, "")[()]
        for leaf in (a, b):
            if isinstance(leaf, ndarray) or not locations.is_pair(leaf):
                raise _undefined(self, f"{describe(leaf)}; it takes (value, index)")
        pair = locations.pick_pair(self.fn, a, b)
        if pair is None:
            raise _mismatch(self, a[0], b[0])
        return rebuild(a, pair)


@cython.cfunc
def _is_number_pair(value: Any) -> cython.bint:
    """Say whether this is the usual pair of plain numbers, which needs no checks and no copy."""
    if type(value) is not tuple or len(value) != 2 or type(value[1]) is not int:
        return False
    return type(value[0]) is float or type(value[0]) is int


OpLike: TypeAlias = Op | Callable[[Any, Any], Any]


def as_op(op: Any) -> Op:
    """Return `op`, a ufunc or a function as an `Op`."""
    if isinstance(op, Op):
        return op
    if not isinstance(op, np.ufunc) or op not in _STANDARD_UFUNCS:
        return Op(op)
    if op not in _UFUNC_OPS:
        _UFUNC_OPS[op] = Op(op)
    return _UFUNC_OPS[op]


def as_reduction(op: Any) -> Op:
    """As `as_op`, but refuse the operations that only windows take."""
    result: Op = as_op(op)
    if result.code and not result.commute:
        raise ArgumentError(
            f"{result!r} serves only a window's accumulate calls. Reduce with another operation.",
            "ERR_OP",
        )
    return result


def op_of_code(code: int) -> Op:
    """Return the predefined operation whose `code` this is. All user operations have code 0."""
    if not 0 < code <= len(_PREDEFINED):
        raise ArgumentError(f"no predefined operation has the code {code}.", "ERR_OP")
    return _PREDEFINED[code - 1]


def reduce_local(a: T, b: T, op: OpLike, *, out: Any = None) -> T:
    """Return a ∘ b, in `out` if given, which may be `a` or `b`. Nothing else is changed."""
    result: T = _apply(as_reduction(op), a, b, out)
    return result


@cython.cfunc
def _apply(op: Op, a: Any, b: Any, out: Any) -> Any:
    if dtype_code(a) < 0 or dtype_code(b) < 0:
        op.check(a)
        op.check(b)
    return op.combine(a, b, check_out(out, True))


def _is_borrowed(result: Any, a: Any, b: Any) -> bool:
    """Say whether a function's result is, or is a view of, one of its operands."""
    if isinstance(result, ndarray) or view_of(result) is not None:
        return any(not is_container(x) and overlaps(result, x) for x in (a, b))
    return (result is a or result is b) and isinstance(result, (dict, list, set, tuple))


def _mismatch(op: Op, a: Any, b: Any) -> Exception:
    return CollectiveMismatchError(
        f"{op!r} cannot combine {describe(a)} with {describe(b)}. "
        "Give every operand the same structure, shape and dtype."
    )


def _undefined(op: Op, what: str) -> Exception:
    return ArgumentTypeError(
        f"{op!r} is not defined for {what}. Convert the data, or pass a function as the operation.",
        "ERR_OP",
    )


def _register(op: Op, name: str, function: Any) -> None:
    _PREDEFINED.append(op)
    op.name, op.fn, op.code, op._kernels = name, function, len(_PREDEFINED), {}


def _smaller(a: Any, b: Any) -> Any:
    return b if b < a or b != b else a


def _larger(a: Any, b: Any) -> Any:
    return b if b > a or b != b else a


def _logical(function: Callable[[bool, bool], bool]) -> Callable[[Any, Any], Any]:
    def arithmetic(a: Any, b: Any) -> Any:
        truth = function(bool(a), bool(b))
        return truth if isinstance(a, (bool, np.bool_)) else int(truth)

    return arithmetic


_PREDEFINED: list[Op] = []
_STANDARD_UFUNCS: dict[Any, str] = {}
_UFUNC_OPS: dict[Any, Op] = {}
# The built-in types come first because a check against an abstract class is slow.
_NUMBER = (float, int, numbers.Number)
_ORDERED = (*locations.REAL, datetime.date, datetime.time, datetime.timedelta)

SUM: Op = _Predefined("SUM", np.add, "iufcm", _NUMBER, operator.add)
PROD: Op = _Predefined("PROD", np.multiply, "iufc", _NUMBER, operator.mul)
MIN: Op = _Predefined("MIN", np.minimum, "iufmM", _ORDERED, _smaller)
MAX: Op = _Predefined("MAX", np.maximum, "iufmM", _ORDERED, _larger)
LAND: Op = _Predefined("LAND", np.logical_and, "biu", int, _logical(operator.and_))
LOR: Op = _Predefined("LOR", np.logical_or, "biu", int, _logical(operator.or_))
LXOR: Op = _Predefined("LXOR", np.logical_xor, "biu", int, _logical(operator.xor))
BAND: Op = _Predefined("BAND", np.bitwise_and, "iu", int, operator.and_)
BOR: Op = _Predefined("BOR", np.bitwise_or, "iu", int, operator.or_)
BXOR: Op = _Predefined("BXOR", np.bitwise_xor, "iu", int, operator.xor)
MINLOC: Op = _Locating("MINLOC", operator.lt)
MAXLOC: Op = _Locating("MAXLOC", operator.gt)
REPLACE: Op = _Predefined("REPLACE", keep_right, "biufcmMSUV")
NO_OP: Op = _Predefined("NO_OP", keep_left, "biufcmMSUV")
