"""What the fast path asks of an array, through numpy's C API.

Functions that take `array` trust it to be an `ndarray`; those that take `value` check.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as api
from cython.cimports.actormpi.base.numpy_api import (
    NPY_HALF,
    PyArray_NewFromDescr,
    PyArray_NewLikeArray,
    PyDataType_METADATA,
    PyDataType_NAMES,
)
from cython.cimports.cpython.bytes import PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cython.cimports.cpython.long import PyLong_AsLongAndOverflow
from cython.cimports.cpython.pycapsule import PyCapsule_GetPointer, PyCapsule_IsValid
from cython.cimports.cpython.ref import Py_INCREF
from cython.cimports.cpython.sequence import PySequence_GetItem
from cython.cimports.libc.string import memcmp

api.import_array()


def dtype_code(value: object) -> cython.int:
    """Return numpy's type number if that alone describes this exact `ndarray`'s dtype, or -1."""
    if not api.PyArray_CheckExact(value):
        return -1
    array = cython.cast(api.ndarray, value)
    code: cython.int = api.PyArray_TYPE(array)
    if code > api.NPY_CDOUBLE and code != NPY_HALF:
        return -1
    if code == api.NPY_LONGDOUBLE or not api.PyArray_ISNOTSWAPPED(array):
        return -1
    descr = api.PyArray_DESCR(array)
    return -1 if PyDataType_METADATA(descr) or PyDataType_NAMES(descr) else code


def vector_code(value: object) -> cython.int:
    """Return the `dtype_code` of a contiguous 1-D array, or -1 for any other value."""
    code: cython.int = dtype_code(value)
    return code if code >= 0 and array_ndim(value) == 1 and is_contiguous(value) else -1


def room_for(
    value: object, code: cython.int, shape: bytes | None, nbytes: cython.Py_ssize_t
) -> cython.size_t:
    """Return the address of a contiguous array that `is_like` this, or 0."""
    fits: cython.bint = is_like(value, code, shape, nbytes) and is_contiguous(value)
    return array_address(value) if fits else 0


def is_like(
    value: object, code: cython.int, shape: bytes | None, nbytes: cython.Py_ssize_t
) -> cython.bint:
    """Say whether `value` has this `dtype_code`, size and `packed_shape`. None means 1-D."""
    if dtype_code(value) != code or array_nbytes(value) != nbytes:
        return False
    if shape is None:
        return array_ndim(value) == 1
    if len(shape) != 8 * array_ndim(value):
        return False
    dims = api.PyArray_DIMS(cython.cast(api.ndarray, value))
    return not shape or memcmp(dims, PyBytes_AS_STRING(shape), len(shape)) == 0


def alike(a: object, b: object) -> cython.bint:
    """Say whether both values are arrays, of one shape and dtype."""
    if not isinstance(a, api.ndarray) or not isinstance(b, api.ndarray):
        return False
    return api.PyArray_SAMESHAPE(a, b) and api.PyArray_EquivArrTypes(a, b)


def dtype_of(array: object) -> Any:
    return cython.cast(object, api.PyArray_DESCR(array))


def fingerprint(array: object) -> cython.size_t:
    """Return a hash of an array's shape, and of its dtype's kind and size."""
    dtype: api.dtype = dtype_of(array)
    result: cython.size_t = _mixed(dtype.itemsize << 8 | dtype.kind)
    axis: cython.int
    for axis in range(array_ndim(array)):
        result = _mixed(result + api.PyArray_DIM(array, axis) + 1)
    return result


@cython.cfunc
@cython.exceptval(check=False)
def _mixed(word: cython.size_t) -> cython.size_t:
    """Permute 64-bit words so that each bit of the input affects all bits of the result."""
    odd: cython.size_t = 0x2545F4914F6CDD1D
    word = (word ^ word >> 32) * odd
    word = (word ^ word >> 29) * odd
    return word ^ word >> 32


def is_contiguous(array: object) -> cython.bint:
    """Say whether an array is one run of bytes in C order, all of which are its own.

    The gaps between a dtype's fields are not: in `points[["x", "y"]]` they hold other fields.
    """
    if not is_c_ordered(array):
        return False
    descr = api.PyArray_DESCR(cython.cast(api.ndarray, array))
    return not PyDataType_NAMES(descr) or not _has_gaps(dtype_of(array))


@lru_cache(256)
def _has_gaps(dtype: Any) -> bool:
    if dtype.hasobject or not dtype.itemsize:
        return False
    written = np.zeros(dtype.itemsize, np.uint8)
    written.view(dtype)[...] = np.ones_like(written).view(dtype)
    return not written.all()


def is_c_ordered(array: object) -> cython.bint:
    return api.PyArray_IS_C_CONTIGUOUS(cython.cast(api.ndarray, array))


def is_fortran(array: object) -> cython.bint:
    return api.PyArray_IS_F_CONTIGUOUS(cython.cast(api.ndarray, array))


def is_writable_array(value: object) -> cython.bint:
    return api.PyArray_CheckExact(value) and api.PyArray_ISWRITEABLE(
        cython.cast(api.ndarray, value)
    )


def array_ndim(array: object) -> cython.int:
    return api.PyArray_NDIM(cython.cast(api.ndarray, array))


def array_address(array: object) -> cython.size_t:
    return cython.cast(cython.size_t, api.PyArray_DATA(cython.cast(api.ndarray, array)))


def array_nbytes(array: object) -> cython.Py_ssize_t:
    nbytes: cython.Py_ssize_t = api.PyArray_ITEMSIZE(cython.cast(api.ndarray, array))
    axis: cython.int
    for axis in range(array_ndim(array)):
        nbytes *= api.PyArray_DIM(cython.cast(api.ndarray, array), axis)
    return nbytes


def array_start(array: object) -> cython.size_t:
    """Return the lowest address of an array's memory."""
    return _corner(array, -1)


def array_end(array: object) -> cython.size_t:
    """Return the address just past an array's memory."""
    return _corner(array, 1) + api.PyArray_ITEMSIZE(cython.cast(api.ndarray, array))


@cython.cfunc
@cython.exceptval(check=False)
def _corner(value: object, direction: cython.int) -> cython.size_t:
    array = cython.cast(api.ndarray, value)
    address: cython.size_t = array_address(array)
    axis: cython.int
    for axis in range(array_ndim(array)):
        if api.PyArray_STRIDE(array, axis) * direction > 0:
            address += api.PyArray_STRIDE(array, axis) * (api.PyArray_DIM(array, axis) - 1)
    return address


def make_writable(array: object) -> Any:
    """Set the flag of a new view of memory that is known to be writable, and return the view."""
    api.PyArray_ENABLEFLAGS(array, api.NPY_ARRAY_WRITEABLE)
    return array


def is_read_only_capsule(capsule: object) -> cython.bint:
    """Say whether a DLPack capsule forbids writing. One from before version 1.0 cannot."""
    if not PyCapsule_IsValid(capsule, b"dltensor_versioned"):
        return False
    # A DLManagedTensorVersioned begins with its version, a context, a deleter and the flags.
    words = cython.cast(cython.p_size_t, PyCapsule_GetPointer(capsule, b"dltensor_versioned"))
    return words[3] & 1


def packed_shape(array: object) -> bytes:
    """Return the shape as 64-bit integers."""
    dims = api.PyArray_DIMS(cython.cast(api.ndarray, array))
    return PyBytes_FromStringAndSize(cython.cast(cython.p_char, dims), 8 * array_ndim(array))


def item_at(values: Any, index: cython.Py_ssize_t) -> Any:
    """Return `values[index]`, by the shortest way for an array."""
    return PySequence_GetItem(values, index) if api.PyArray_CheckExact(values) else values[index]


def empty_vector(code: cython.int, count: cython.Py_ssize_t) -> Any:
    length: api.npy_intp = count
    return api.PyArray_SimpleNew(1, cython.address(length), code)


def empty_like(array: object) -> Any:
    return PyArray_NewLikeArray(cython.cast(api.ndarray, array), api.NPY_CORDER, cython.NULL, 0)


def numbers_in(values: list[Any]) -> Any:
    """Return an array of a list of floats, or of one of 64-bit integers. Else return None."""
    floats: cython.bint = type(values[0]) is float
    if not floats and type(values[0]) is not int:
        return None
    array = empty_vector(api.NPY_DOUBLE if floats else api.NPY_LONG, len(values))
    start = api.PyArray_DATA(cython.cast(api.ndarray, array))
    overflow: cython.int = 0
    index: cython.Py_ssize_t
    for index in range(min(len(values), api.PyArray_SIZE(array))):
        value = values[index]
        if floats and type(value) is float:
            cython.cast(cython.p_double, start)[index] = value
        elif not floats and type(value) is int and not overflow:
            number = PyLong_AsLongAndOverflow(value, cython.address(overflow))
            cython.cast(cython.p_long, start)[index] = number
        else:
            return None
    return None if overflow else array


def list_of(array: object) -> list[Any]:
    """Return the list that `numbers_in` made an array of."""
    start = api.PyArray_DATA(cython.cast(api.ndarray, array))
    count: cython.Py_ssize_t = api.PyArray_SIZE(array)
    values: list[Any] = [None] * count
    index: cython.Py_ssize_t
    if api.PyArray_TYPE(array) == api.NPY_DOUBLE:
        for index in range(count):
            values[index] = cython.cast(cython.p_double, start)[index]
    else:
        for index in range(count):
            values[index] = cython.cast(cython.p_long, start)[index]
    return values


def copy_elements(target: object, source: object) -> cython.int:
    return api.PyArray_CopyInto(cython.cast(api.ndarray, target), cython.cast(api.ndarray, source))


def array_at(address: cython.size_t, count: cython.Py_ssize_t, dtype: object, owner: object) -> Any:
    """Return a writable 1-D view of memory, which keeps `owner` alive."""
    length: api.npy_intp = count
    descr: api.dtype = dtype
    Py_INCREF(descr)  # numpy steals this reference.
    array = PyArray_NewFromDescr(
        api.ndarray,
        descr,
        1,
        cython.address(length),
        cython.NULL,
        cython.cast(cython.p_void, address),
        api.NPY_ARRAY_WRITEABLE,
        cython.NULL,
    )
    api.set_array_base(array, owner)
    return array
