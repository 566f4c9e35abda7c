"""Turn a scalar into one element of a window's dtype: exactly, or not at all."""

from __future__ import annotations

import sys
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import array_address
from cython.cimports.actormpi.base.native import as_integer

from actormpi.base.errors import ArgumentTypeError

EXACT = cython.declare(cython.long, 1 << 53)  # Every integer up to this is a float64.
_SCALARS = cython.declare(tuple, (int, float, complex, str, tuple, np.generic))


def is_scalar(value: object) -> cython.bint:
    """A tuple counts, as the element of a structured dtype."""
    return type(value) is int or type(value) is float or isinstance(value, _SCALARS)


class Scalars:
    dtype: Any
    integral: cython.bint  # An element is the first bytes of `integer`,
    lowest: cython.long
    highest: cython.long
    real_size: cython.int  # or it is `real` or `single`.
    integer: cython.long
    real: cython.double
    single: cython.float
    latest: object
    converted: Any

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.integral = dtype.kind in "iu" and dtype.isnative and sys.byteorder == "little"
        if self.integral:
            self.lowest = np.iinfo(dtype).min
            self.highest = min(np.iinfo(dtype).max, sys.maxsize - 1)  # That means overflow.
        self.real_size = dtype.itemsize if dtype in (np.float32, np.float64) else 0

    def address_of(self, value: Any) -> cython.size_t:
        """Return the address of the element, which is valid until the next call."""
        address: cython.size_t = 0
        if type(value) is int:
            self.integer = as_integer(value, "data", "ERR_TYPE")
            if self.integral and self.lowest <= self.integer <= self.highest:
                return cython.cast(cython.size_t, cython.address(self.integer))
            if -EXACT <= self.integer <= EXACT:
                address = self._address_of_real(self.integer)
        elif type(value) is float:
            address = self._address_of_real(value)
        return address or array_address(self.convert(value))

    def _address_of_real(self, real: cython.double) -> cython.size_t:
        self.real = real
        self.single = cython.cast(cython.float, real)
        if self.real_size == 8:
            return cython.cast(cython.size_t, cython.address(self.real))
        if self.real_size == 4 and self.single == real:
            return cython.cast(cython.size_t, cython.address(self.single))
        return 0

    def convert(self, value: Any) -> Any:
        """Return an array of one element, which nobody may change."""
        if value is not self.latest or isinstance(value, np.void):
            self.converted = _exactly(value, self.dtype)
            self.latest = value
        return self.converted


def _exactly(value: Any, dtype: Any) -> Any:
    if isinstance(value, np.generic) and value.dtype == dtype:
        return np.array([value], dtype)
    plain = value.item() if isinstance(value, np.generic) and value.dtype.kind in "biufc" else value
    try:
        with np.errstate(all="ignore"):
            array = np.array([plain], dtype)
        if array.shape == (1,) and _same(array[0] if dtype.kind in "mM" else array.item(), plain):
            return array
    except (TypeError, ValueError, OverflowError):
        pass
    raise ArgumentTypeError(
        f"{value!r} cannot become the window's dtype, {dtype}, without loss. Convert it "
        "yourself, or pass an array of that dtype."
    )


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b or (a != a and b != b))
