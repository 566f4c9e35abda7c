"""The three-buffer reduction, out = a ∘ b, for one elementwise operation and one dtype.

`out` may be exactly `a` or `b`; otherwise both stay unchanged. A ufunc call costs more than
a small message does, so a kernel calls the ufunc's inner loop itself wherever that is safe.
"""

from collections.abc import Callable
from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.actormpi.base.arrays import array_address, array_at
from cython.cimports.actormpi.base.native import copy
from cython.cimports.actormpi.base.pytree import DEEPEST
from cython.cimports.actormpi.base.ufunc_api import Loops

cnp.import_array()


def keep_left(a: Any, b: Any, out: Any) -> None:
    """The function of NO_OP."""
    out[...] = a


def keep_right(a: Any, b: Any, out: Any) -> None:
    """The function of REPLACE."""
    out[...] = b


class Kernel:
    """Applies `function(a, b, out=out)`, which takes arrays of `dtype`, to raw memory.

    `standard` says that `function` is a predefined operation's, which cannot fail.
    `exact` kernels give the same bits in any order of operands, and `portable` ones on any
    processor.
    """

    dtype: np.dtype[Any]
    itemsize: int
    exact: bool
    portable: bool

    def __init__(self, dtype: np.dtype[Any], function: Callable[..., Any], standard: bool) -> None:
        self.dtype = dtype
        self.itemsize = dtype.itemsize
        self.exact = standard and dtype.kind in "biu"
        # Complex products use fused multiply-add only where the processor has it.
        self.portable = standard and not (dtype.kind == "c" and function is np.multiply)
        # As in the inner loop, overflow and NaN give no warning.
        self._function = (
            np.errstate(all="ignore")(function) if isinstance(function, np.ufunc) else function
        )
        self._keeps = 1 if function is keep_left else 2 if function is keep_right else 0
        self._misalignment = dtype.alignment - 1
        if standard and isinstance(function, np.ufunc) and dtype.isnative and dtype.kind in "biufc":
            self._find_loop(function)

    def _find_loop(self, function: object) -> None:
        ufunc = cython.cast(cython.pointer[Loops], cython.cast(cython.p_void, function))
        number: cython.int = self.dtype.num
        index: cython.int
        for index in range(ufunc.ntypes):
            if (
                number
                == ufunc.types[3 * index]
                == ufunc.types[3 * index + 1]
                == ufunc.types[3 * index + 2]
            ):
                self._loop = ufunc.functions[index]
                self._loop_data = ufunc.data[index] if ufunc.data else cython.NULL
                return

    def apply(
        self, a: cython.size_t, b: cython.size_t, out: cython.size_t, count: cython.Py_ssize_t
    ) -> cython.int:
        """Combine `count` elements at the addresses `a` and `b` into those at `out`."""
        if count == 0:
            return 0
        if self._loop and not (a | b | out) & self._misalignment:
            operands = cython.declare(cython.p_char[3])
            steps = cython.declare(cnp.npy_intp[3])
            operands[0] = cython.cast(cython.p_char, a)
            operands[1] = cython.cast(cython.p_char, b)
            operands[2] = cython.cast(cython.p_char, out)
            steps[0] = steps[1] = steps[2] = self.itemsize
            length = count
            self._loop(operands, cython.address(length), steps, self._loop_data)
        elif self._keeps:
            copy(out, a if self._keeps == 1 else b, count * self.itemsize)
        else:
            self._function(self._view(a, count), self._view(b, count), out=self._view(out, count))
        return 0

    def combine(self, a: object, b: object, out: object) -> object:
        """Combine arrays of this dtype and of one shape, with any strides, and return `out`."""
        if self._loop and self._is_flat(a) and self._is_flat(b) and self._is_flat(out):
            self.apply(
                array_address(a), array_address(b), array_address(out), cnp.PyArray_SIZE(out)
            )
        elif cnp.PyArray_SIZE(out):
            self._function(a, b, out=out)
        return out

    def _view(self, address: cython.size_t, count: cython.Py_ssize_t) -> object:
        return array_at(address, count, self.dtype, self)

    def _is_flat(self, array: object) -> cython.bint:
        return type(array) is cnp.ndarray and cnp.PyArray_IS_C_CONTIGUOUS(array)


def alike(a: object, b: object) -> cython.bint:
    """Whether both are arrays, of one shape and dtype."""
    if not isinstance(a, cnp.ndarray) or not isinstance(b, cnp.ndarray):
        return False
    return cnp.PyArray_SAMESHAPE(a, b) and cnp.PyArray_EquivArrTypes(a, b)


def dtype_of(array: object) -> object:
    return cython.cast(object, cnp.PyArray_DESCR(array))


def fingerprint(array: object) -> cython.size_t:
    """Return a hash of an array's shape, and of its dtype's kind and size."""
    dtype: cnp.dtype = dtype_of(array)
    result: cython.size_t = dtype.itemsize << 8 | dtype.kind
    for axis in range(cnp.PyArray_NDIM(array)):
        result = result * 8191 + cnp.PyArray_DIM(array, axis) + 1
    return result


def touches(a: object, b: object) -> cython.bint:
    """Whether two values may hold arrays that share memory. Only bounds are compared."""
    return _touches(a, b, DEEPEST)


def _touches(a: object, b: object, room: cython.int) -> cython.bint:
    if not isinstance(a, cnp.ndarray):
        return _any_touches(b, a, room)
    if not isinstance(b, cnp.ndarray):
        return _any_touches(a, b, room)
    return _bound(a, -1) < _bound(b, 1) and _bound(b, -1) < _bound(a, 1)


def _any_touches(value: object, nest: object, room: cython.int) -> cython.bint:
    if not isinstance(nest, (dict, list, tuple)):
        return not (nest is None or isinstance(nest, (int, float, str, bytes, cnp.generic)))
    for entry in nest.values() if isinstance(nest, dict) else nest:
        if not room or _touches(value, entry, room - 1):
            return True
    return False


def bounds_of(array: object) -> tuple[Any, ...]:
    """Return the addresses at which an array's memory begins and ends."""
    return _bound(array, -1), _bound(array, 1)


def _bound(array: object, direction: cython.int) -> cython.size_t:
    """Return the address at which an array's memory begins (-1) or ends (1)."""
    bound: cython.size_t = array_address(array) + (
        cnp.PyArray_ITEMSIZE(array) if direction > 0 else 0
    )
    for axis in range(cnp.PyArray_NDIM(array)):
        if cnp.PyArray_STRIDE(array, axis) * direction > 0:
            bound += cnp.PyArray_STRIDE(array, axis) * (cnp.PyArray_DIM(array, axis) - 1)
    return bound


def overlaps_partly(a: object, b: object) -> cython.bint:
    """Whether two arrays of one shape and dtype share memory, other than element for element."""
    if a is b or not touches(a, b):
        return False
    return not (
        array_address(a) == array_address(b) and a.strides == b.strides
    ) and np.shares_memory(a, b)
