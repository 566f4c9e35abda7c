"""The three-buffer reduction, out = a ∘ b, for one elementwise operation and one dtype.

`out` may be exactly `a` or `b`; otherwise both stay unchanged. A ufunc call costs more than
a small message does, so a kernel calls the ufunc's inner loop itself wherever that is safe.
"""

from collections.abc import Callable
from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.actormpi.base.arrays import array_address, array_at, is_c_ordered
from cython.cimports.actormpi.base.native import copy, release_gil, restore_gil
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

    A `standard` kernel is a predefined operation's: it cannot fail, and runs no code of the user's.
    An `exact` one gives the same bits in any order of operands. A `portable` one gives them on any
    processor, and may be applied to a message piece by piece, wherever a transport cuts it.
    """

    dtype: np.dtype[Any]
    itemsize: int
    standard: bool
    exact: bool
    portable: bool

    def __init__(self, dtype: np.dtype[Any], function: Callable[..., Any], standard: bool) -> None:
        self.dtype = dtype
        self.itemsize = dtype.itemsize
        self.standard = standard
        self.exact = standard and dtype.kind in "biu"
        # Complex products use fused multiply-add only where the processor has it.
        fused = dtype.kind == "c" and function is np.multiply
        # Transports cut at multiples of a page, which would split elements of other sizes.
        self.portable = standard and not fused and dtype.itemsize.bit_count() == 1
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

    @cython.linetrace(False)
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
            state: cython.size_t = release_gil(count * self.itemsize)
            self._loop(operands, cython.address(length), steps, self._loop_data)
            restore_gil(state)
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
        return type(array) is cnp.ndarray and is_c_ordered(array)
