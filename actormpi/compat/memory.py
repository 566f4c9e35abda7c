# mypy: ignore-errors
# This holds C pointers, which only Cython's own type checker understands.
"""`MPI.buffer`, and how any object is seen as contiguous host memory."""

from __future__ import annotations

import operator
from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as api
from cython.cimports.actormpi.base.arrays import array_address, array_nbytes, dtype_of
from cython.cimports.actormpi.base.numpy_api import PyArray_NewFromDescr
from cython.cimports.actormpi.compat.memory_api import Tensor, VersionedTensor
from cython.cimports.cpython.buffer import PyBuffer_FillInfo, PyObject_CheckBuffer
from cython.cimports.cpython.memoryview import PyMemoryView_GET_BUFFER
from cython.cimports.cpython.pycapsule import PyCapsule_GetPointer, PyCapsule_IsValid
from cython.cimports.cpython.ref import Py_INCREF
from cython.cimports.libc.string import memcpy

from actormpi.compat.errors import refuse
from actormpi.compat.objects import Object

api.import_array()

_HOST_DEVICES = (1, 3, 11)  # DLPack's CPU, and host memory that CUDA or ROCm has pinned.
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}


class buffer:
    """Contiguous bytes that belong to another object."""

    address: int
    nbytes: int
    readonly: bool
    obj: Any
    _lease: Any  # Keeps the memory in place.
    _code: Any  # The elements' dtype, or their type code and size. None stands for bytes.

    def __cinit__(self, buf: Any = ...) -> None:
        if buf is not ...:
            other: buffer = memory_of(buf)
            self.address, self.nbytes, self.readonly = other.address, other.nbytes, other.readonly
            self.obj, self._lease = other.obj, other._lease

    def __init__(self, buf: Any = ...) -> None:
        """See the bytes of `buf`, or none."""

    @staticmethod
    def allocate(nbytes: Any, clear: Any = False) -> buffer:
        return buffer((np.zeros if clear else np.empty)(operator.index(nbytes), np.uint8))

    @staticmethod
    def frombuffer(obj: Any, readonly: Any = False) -> buffer:
        made: buffer = buffer(obj)
        if made.readonly and not readonly:
            raise BufferError(f"this {type(obj).__name__} is not writable.")
        made.readonly = readonly
        return made

    @staticmethod
    def fromaddress(address: Any, nbytes: Any, readonly: Any = False) -> buffer:
        if nbytes < 0 or (nbytes and not address):
            raise ValueError(f"there are no {nbytes} bytes at the address {address}.")
        made: buffer = memory_at(operator.index(address), nbytes, None)
        made.readonly = readonly
        return made

    @property
    def format(self) -> str:
        return "B"

    @property
    def itemsize(self) -> Any:
        return 1

    def cast(self, format: Any, shape: Any = ...) -> Any:
        view = memoryview(self)
        return view.cast(format) if shape is ... else view.cast(format, shape)

    def tobytes(self, order: Any = None) -> bytes:
        return memoryview(self).tobytes()

    def toreadonly(self) -> buffer:
        return buffer.frombuffer(self, True)

    def release(self) -> None:
        self.address = self.nbytes = self.readonly = 0
        self.obj = self._lease = None

    def __getbuffer__(self, view: cython.pointer[Py_buffer], flags: cython.int):  # noqa: F821
        start = cython.cast(cython.p_void, self.address)
        PyBuffer_FillInfo(view, self, start, self.nbytes, self.readonly, flags)

    def __len__(self) -> int:
        return self.nbytes

    def __getitem__(self, item: Any) -> Any:
        if not isinstance(item, slice):
            return memoryview(self)[item]
        start, stop, step = item.indices(self.nbytes)
        if step != 1:
            raise IndexError("a slice of a buffer cannot have a step.")
        part: buffer = buffer(self)
        part.address += cython.cast(cython.size_t, start)
        part.nbytes = max(stop - start, 0)
        return part

    def __setitem__(self, item: Any, value: Any) -> None:
        if not isinstance(item, slice):
            memoryview(self)[item] = value
        elif isinstance(value, int) and not self.readonly:
            np.frombuffer(self[item], np.uint8).fill(value)
        else:
            memoryview(self[item])[:] = buffer(value)


class Exporting(Object):
    """An object that offers the memory of its `tomemory()` as a buffer."""

    def __getbuffer__(self, view: cython.pointer[Py_buffer], flags: cython.int):  # noqa: F821
        memory: buffer = self.tomemory()
        start = cython.cast(cython.p_void, memory.address)
        PyBuffer_FillInfo(view, memory, start, memory.nbytes, False, flags)


def memory_at(address: cython.size_t, nbytes: cython.Py_ssize_t, obj: Any) -> buffer:
    memory: buffer = buffer.__new__(buffer)
    memory.address, memory.nbytes = address, nbytes
    memory.obj = memory._lease = obj
    return memory


def memory_of(obj: Any) -> buffer:
    """Return the memory of an array, a buffer or a DLPack tensor, in C or Fortran order."""
    memory: buffer
    if isinstance(obj, buffer):
        return obj
    if api.PyArray_Check(obj):
        array = cython.cast(api.ndarray, obj)
        if not api.PyArray_IS_C_CONTIGUOUS(array) and not api.PyArray_IS_F_CONTIGUOUS(array):
            raise ValueError(
                "the array is not contiguous. Pass np.ascontiguousarray of it, or the whole "
                "array with a derived datatype."
            )
        if api.PyArray_TYPE(array) >= api.NPY_OBJECT and obj.dtype.hasobject:
            raise TypeError("the array holds Python objects. Use the lower-case method.")
        memory = memory_at(array_address(obj), array_nbytes(obj), obj)
        memory.readonly, memory._code = not api.PyArray_ISWRITEABLE(array), dtype_of(obj)
    elif PyObject_CheckBuffer(obj):
        view = memoryview(obj)
        if not view.contiguous:
            raise BufferError(f"this {type(obj).__name__} is not contiguous.")
        raw = PyMemoryView_GET_BUFFER(view)
        memory = memory_at(cython.cast(cython.size_t, raw.buf), raw.len, obj)
        memory.readonly, memory._lease, memory._code = (
            raw.readonly,
            view,
            (view.format, raw.itemsize),
        )
    elif hasattr(obj, "__dlpack__") and obj.__dlpack_device__()[0] in _HOST_DEVICES:
        memory = _tensor_memory(obj)
    elif hasattr(obj, "__dlpack__") or hasattr(obj, "__cuda_array_interface__"):
        refuse("device memory", "actormpi moves only host memory. Copy the array to the host")
    else:
        raise TypeError(
            f"a buffer is needed, such as an array, not a {type(obj).__name__}. "
            "The lower-case methods take any object."
        )
    return memory


@cython.cfunc
def _tensor_memory(obj: Any) -> buffer:
    """numpy's own reader would refuse bfloat16, and take older tensors for read-only."""
    try:
        capsule = obj.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = obj.__dlpack__()
    # The capsule stays unconsumed, so that its own destructor releases the tensor.
    memory: buffer = memory_at(0, 0, obj)
    memory._lease = capsule
    tensor = cython.declare(cython.pointer[Tensor], cython.NULL)
    if PyCapsule_IsValid(capsule, b"dltensor_versioned"):
        versioned = cython.cast(
            cython.pointer[VersionedTensor], PyCapsule_GetPointer(capsule, b"dltensor_versioned")
        )
        if versioned.major == 1:
            tensor, memory.readonly = cython.address(versioned.tensor), versioned.flags & 1
    elif PyCapsule_IsValid(capsule, b"dltensor"):
        tensor = cython.cast(cython.pointer[Tensor], PyCapsule_GetPointer(capsule, b"dltensor"))
    if not tensor or tensor.ndim < 0 or (tensor.ndim and not tensor.shape):
        raise BufferError(f"this {type(obj).__name__} gives no DLPack tensor of version 0 or 1.")
    count = _dense_count(tensor, True)
    count = _dense_count(tensor, False) if count < 0 else count
    if count < 0:
        raise BufferError(f"this {type(obj).__name__} is not contiguous.")
    memory.address = tensor.data + tensor.byte_offset
    memory.nbytes = (count * tensor.bits * tensor.lanes + 7) // 8
    itemsize = max(tensor.bits * tensor.lanes // 8, 1)
    # Two lanes of floats are how a complex number that is too wide for `bits` is described.
    kind = "c" if (tensor.code, tensor.lanes) == (2, 2) else _DLPACK_KINDS.get(tensor.code, "V")
    memory._code = f"{kind if tensor.lanes == 1 or kind == 'c' else 'V'}{itemsize}", itemsize
    return memory


@cython.cfunc
def _dense_count(tensor: cython.pointer[Tensor], c_order: cython.bint) -> cython.Py_ssize_t:
    """Return the number of elements, or a negative one unless they are dense in this order."""
    count: cython.Py_ssize_t = 1
    step: cython.int
    for step in range(tensor.ndim):
        axis: cython.int = tensor.ndim - 1 - step if c_order else step
        if tensor.shape[axis] < 0:
            return -1
        if count and tensor.strides and tensor.shape[axis] > 1 and tensor.strides[axis] != count:
            return -1
        count *= tensor.shape[axis]
    return count


def rows_at(
    address: cython.size_t,
    rows: cython.Py_ssize_t,
    columns: cython.Py_ssize_t,
    dtype: Any,
    owner: Any,
) -> Any:
    """Return a writable 2-D view of memory, which keeps `owner` alive."""
    shape = cython.declare(api.npy_intp[2], [rows, columns])
    Py_INCREF(dtype)  # numpy steals this reference.
    start = cython.cast(cython.p_void, address)
    array = PyArray_NewFromDescr(
        api.ndarray, dtype, 2, shape, cython.NULL, start, api.NPY_ARRAY_WRITEABLE, cython.NULL
    )
    api.set_array_base(array, owner)
    return array


def copy_runs(
    runs: Any,
    origins: Any,
    address: cython.size_t,
    packed: cython.size_t,
    nbytes: cython.Py_ssize_t,
    unpack: cython.bint,
) -> None:
    """Copy up to `nbytes` between packed memory and `runs` (start, length) at each origin."""
    table = cython.cast(cython.p_long, array_address(runs))
    offsets = cython.cast(cython.p_long, array_address(origins))
    origin: cython.Py_ssize_t
    run: cython.Py_ssize_t
    count: cython.Py_ssize_t = len(runs)
    for origin in range(len(origins)):
        for run in range(count):
            place: cython.size_t = address + offsets[origin] + table[2 * run]
            length: cython.Py_ssize_t = min(table[2 * run + 1], nbytes)
            target = cython.cast(cython.p_void, place if unpack else packed)
            source = cython.cast(cython.p_void, packed if unpack else place)
            if length == 8:  # The compiler makes this one a single move.
                memcpy(target, source, 8)
            else:
                memcpy(target, source, length)
            packed += length
            nbytes -= length
