"""Reduction operations. Each computes a ∘ b, with `a` from the lower ranks, and harms neither.

An elementwise operation maps over dicts, lists and tuples leaf by leaf and treats arrays
through a `Kernel`. Any other sees whole values.
"""

import copy
import decimal
import numbers
import operator
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import copy_elements, is_writable_array
from cython.cimports.actormpi.base.kernel import alike, dtype_of, overlaps_partly
from cython.cimports.actormpi.base.pytree import DEEPEST, check_depth, children, outs_of, rebuild

from actormpi.base.errors import ArgumentError, ArgumentTypeError, CollectiveMismatchError
from actormpi.base.kernel import Kernel, keep_left, keep_right
from actormpi.base.out_buffers import as_out, fit
from actormpi.base.pytree import describe

if not cython.compiled:
    from numpy import ndarray

T = TypeVar("T")
_generic, _floating, _void = np.generic, np.floating, np.void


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
        self.admit(a, None)
        return self.combine(a, b, None)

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
        if self._is_leaf(a) and self._is_leaf(b):
            return self._combine_leaves(a, b, out)
        if type(a) is list and type(b) is list and len(a) == len(b) and out is None:
            return [self.combine(a[index], b[index], None) for index in range(len(a))]
        left, right = children(a), children(b)
        if left is None or right is None or left.keys() != right.keys():
            raise _mismatch(self, a, b)
        if isinstance(a, dict) != isinstance(b, dict):
            raise _mismatch(self, a, b)
        outs: Any = None if out is None else outs_of(out, a)
        return rebuild(a, [self.combine(left[key], right[key], outs and outs[key]) for key in left])

    def admit(self, value: Any, out: Any) -> cython.int:
        """Refuse what would send `check`, `combine` or `put_into` into endless recursion."""
        return check_depth(value if self.code or self.elementwise else out, DEEPEST)

    def check(self, value: Any) -> cython.int:
        """Raise `ERR_OP` if this is a predefined operation that is not defined for `value`."""
        if not self.code:
            return 0
        if self._is_leaf(value):
            return self._check_leaf(value)
        for entry in value.values() if isinstance(value, dict) else value:
            self.check(entry)
        return 0

    def _check_leaf(self, leaf: Any) -> cython.int:
        return 0

    def _make_kernel(self, dtype: Any) -> Kernel:
        if not isinstance(self.fn, np.ufunc):
            return Kernel(dtype, self._call_on_copies, False)
        standard = self.fn in _STANDARD_UFUNCS and dtype.kind in _STANDARD_UFUNCS[self.fn]
        return Kernel(dtype, self.fn, standard)

    def _is_leaf(self, value: Any) -> cython.bint:
        return not self.elementwise or not isinstance(value, (dict, list, tuple))

    def _combine_leaves(self, a: Any, b: Any, out: Any) -> Any:
        if self.elementwise and (isinstance(a, ndarray) or isinstance(b, ndarray)):
            return self._combine_arrays(a, b, out)
        result = self._call(a, b)
        if out is None:
            return result
        if isinstance(out, ndarray):
            _refuse_overlap(a, b, out)
        return put_into(result, out)

    def _combine_arrays(self, a: Any, b: Any, out: Any) -> Any:
        if not alike(a, b):
            raise _mismatch(self, a, b)
        kernel = self.kernel(dtype_of(a))
        if out is not None:
            view = view_for(out, a)
            out = view if alike(view, a) else view.reshape(a.shape)
            _refuse_overlap(a, b, out)
            kernel.combine(a, b, out)
            return view
        return kernel.combine(a, b, np.empty_like(b if type(a) is ndarray else a))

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
        self._kinds = kinds
        self._numbers = accepted
        self._arithmetic = arithmetic
        if self.commute:
            _STANDARD_UFUNCS[function] = kinds

    def _make_kernel(self, dtype: Any) -> Kernel:
        if dtype.kind not in self._kinds or dtype.hasobject:
            raise _undefined(self, f"the dtype {dtype}")
        return Kernel(dtype, self.fn, True)

    def _check_leaf(self, leaf: Any) -> cython.int:
        if isinstance(leaf, (ndarray, _generic)):
            self.kernel(leaf.dtype)
        elif not isinstance(leaf, self._numbers) and not self._takes_as_bytes(leaf):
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
            return self._combine_arrays(np.asarray(a), np.asarray(b), None)[()]
        if not self.commute:
            return copy.deepcopy(a if self.fn is keep_left else b)
        if self._takes_as_bytes(a) and self._takes_as_bytes(b):
            left, right = np.frombuffer(a, np.uint8), np.frombuffer(b, np.uint8)
            return type(a)(self._combine_arrays(left, right, None))
        self._check_leaf(a)
        self._check_leaf(b)
        return self._arithmetic(a, b)


class _Locating(Op):
    """MINLOC or MAXLOC. A NaN beats every number, and a tie takes the smaller index."""

    def __init__(self, name: str, beats: Any) -> None:
        _register(self, name, beats)
        self.commute = True

    def _make_kernel(self, dtype: Any) -> Kernel:
        raise _undefined(self, "plain arrays; it takes (value, index)")

    def _check_leaf(self, leaf: Any) -> cython.int:
        self._pair(leaf)
        return 0

    def _is_leaf(self, value: Any) -> cython.bint:
        if isinstance(value, (list, tuple)):
            return len(value) == 2 and not isinstance(value[0], (dict, list, tuple))
        return not isinstance(value, dict)

    def _combine_leaves(self, a: Any, b: Any, out: Any) -> Any:
        (left, left_index), (right, right_index) = self._pair(a), self._pair(b)
        arrays = isinstance(left, ndarray) or isinstance(right, ndarray)
        if arrays and not alike(left, right):
            raise _mismatch(self, a, b)
        left_nan, right_nan = left != left, right != right
        tie = (left == right) | (left_nan & right_nan)
        wins = self.fn(right, left) | (right_nan > left_nan) | (tie & (right_index < left_index))
        if isinstance(a, (ndarray, _void)):
            return put_into(np.where(wins, b, a)[()], out)
        if arrays:
            pair = [np.where(wins, right, left), np.where(wins, right_index, left_index)]
        else:
            pair = [right, right_index] if wins else [left, left_index]
        return put_into(rebuild(a, pair), out)

    def _pair(self, leaf: Any) -> tuple[Any, Any]:
        if isinstance(leaf, (ndarray, _void)) and len(leaf.dtype.names or ()) == 2:
            leaf = [leaf[name] for name in leaf.dtype.names or ()]
        if isinstance(leaf, (list, tuple)):
            value, index = leaf
            if isinstance(value, (ndarray, _generic)):
                if value.dtype.kind in "iuf" and np.shape(index) in ((), value.shape):
                    return value, index
            elif isinstance(value, _REAL) and not isinstance(index, ndarray):
                return value, index
        raise _undefined(self, f"{describe(leaf)}; it takes (value, index), with a real value")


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
    reduction: Op = as_reduction(op)
    reduction.admit(a, out)
    result: T = reduction.combine(a, b, out)
    return result


def view_for(out: Any, like: Any) -> Any:
    """Return the view of `out` that a result such as the array `like` fills."""
    if alike(out, like) and is_writable_array(out):
        return out
    if isinstance(out, (dict, list, tuple)):
        raise ArgumentTypeError(
            f"out is {describe(out)}, but the value is {describe(like)}. Pass an array."
        )
    return fit(as_out(out), like.dtype, like.shape)


def put_into(value: Any, out: Any) -> Any:
    """Return `value`, with its arrays copied into their places in `out`."""
    if out is None or out is value:
        return value
    if alike(value, out) and is_writable_array(out):
        copy_elements(out, value)
        return out
    parts = children(value)
    if parts is not None:
        outs = outs_of(out, value)
        return rebuild(value, [put_into(parts[key], outs[key]) for key in parts])
    if not isinstance(value, ndarray) and not isinstance(out, ndarray):
        return value
    value = np.asarray(value)
    out = view_for(out, value)
    out[...] = value.reshape(out.shape)  # numpy skips this if the value is already there.
    return out


def _refuse_overlap(a: Any, b: Any, out: Any) -> cython.int:
    if (alike(a, out) and overlaps_partly(a, out)) or (alike(b, out) and overlaps_partly(b, out)):
        raise ArgumentError(
            "out overlaps an operand in part. Pass the operand itself, or separate memory.",
            "ERR_BUFFER",
        )
    return 0


def _is_borrowed(result: Any, a: Any, b: Any) -> bool:
    if isinstance(result, ndarray):
        return any(isinstance(x, ndarray) and np.may_share_memory(result, x) for x in (a, b))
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
_REAL = (float, int, numbers.Real, decimal.Decimal)

SUM: Op = _Predefined("SUM", np.add, "iufc", _NUMBER, operator.add)
PROD: Op = _Predefined("PROD", np.multiply, "iufc", _NUMBER, operator.mul)
MIN: Op = _Predefined("MIN", np.minimum, "iuf", _REAL, _smaller)
MAX: Op = _Predefined("MAX", np.maximum, "iuf", _REAL, _larger)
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
