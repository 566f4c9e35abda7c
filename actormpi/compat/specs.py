"""Read mpi4py's buffer specifications, such as `[array, count, datatype]`.

Invariant: a span that these functions return lies inside the memory of its owner, or of the
array that its owner is a view of. Only addresses from `BOTTOM` are taken on trust.
"""

from __future__ import annotations

import operator
import sys
from functools import lru_cache
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import (
    array_address,
    array_at,
    array_nbytes,
    array_ndim,
    dtype_code,
    dtype_of,
    empty_vector,
    is_contiguous,
    is_writable_array,
    vector_code,
)
from cython.cimports.actormpi.base.native import copy
from cython.cimports.actormpi.compat.memory import copy_runs, memory_of

from actormpi.compat.error_classes import ERR_BUFFER, ERR_TYPE
from actormpi.compat.errors import failure
from actormpi.compat.memory import buffer
from actormpi.compat.objects import Object, constant
from actormpi.compat.typemap import TypeMap, basic

BYTES = np.dtype(np.uint8)
_BYTES_NUMBER = cython.declare(cython.int, BYTES.num)
VIEW_MIN_BYTES = 16 << 10  # Below this, making a strided view costs more than copying by runs.
TYPES_BY_CODE: dict[str, Any] = {}  # `MPI._typedict`. Programs add to it.
TYPES_BY_NUMBER: list[Any] = [None] * 32  # Type maps, by numpy's type number.
_BY_NUMBER = cython.declare(list, TYPES_BY_NUMBER)
_ndarray = np.ndarray
_NATIVE_ORDER = "@=|" + ("<" if sys.byteorder == "little" else ">!")


class Marker:
    """A special value that stands in the place of a buffer."""

    _name, _value = "", 0

    def __new__(cls) -> Any:
        return _MARKERS.setdefault(cls._name, object.__new__(cls))

    def __int__(self) -> Any:
        return self._value

    def __bool__(self) -> Any:
        return self._value != 0

    def __eq__(self, other: Any) -> Any:
        return other is self or (type(other) is int and other == self._value)

    def __hash__(self) -> Any:
        return hash(self._value)

    def __repr__(self) -> Any:
        return self._name

    def __reduce__(self) -> Any:
        return type(self), ()


class BottomType(Marker):
    _name, _value = "BOTTOM", 0

    def __index__(self) -> Any:
        return 0


class InPlaceType(Marker):
    _name, _value = "IN_PLACE", -1


class BufferAutomaticType(Marker):
    _name, _value = "BUFFER_AUTOMATIC", -2


_MARKERS: dict[str, Any] = {}
BOTTOM, IN_PLACE, BUFFER_AUTOMATIC = BottomType(), InPlaceType(), BufferAutomaticType()


@cython.no_gc
@cython.freelist(16)
@cython.cclass
class Span:
    """So many elements of a datatype, at an address."""

    owner: Any
    address: int
    count: int
    nbytes: int  # When packed.
    typemap: TypeMap
    start: cython.size_t  # The owner's memory, or 0 for `BOTTOM`.
    room: cython.Py_ssize_t

    def part(self, count: cython.Py_ssize_t, offset: cython.Py_ssize_t, typemap: TypeMap) -> Span:
        """Return a span in the same memory, `offset` bytes further on. It is not checked."""
        if count < 0 or cython.cast(cython.double, count) * typemap.size > 1e18:
            raise ValueError(f"a message cannot have a count of {count}.")
        span: Span = Span.__new__(Span)
        span.owner, span.start, span.room = self.owner, self.start, self.room
        span.address, span.typemap = self.address + offset, typemap
        span.count, span.nbytes = count, count * typemap.size
        return span

    def checked(self, receiving: cython.bint) -> Span:
        """Check the bounds. A receive may claim more room than there is, and then has less."""
        if not self.nbytes:
            return self
        typemap: TypeMap = self.typemap
        reach: cython.Py_ssize_t = (self.count - 1) * typemap.extent
        low: cython.Py_ssize_t = self.address + typemap.true_lb + min(reach, 0)
        high: cython.Py_ssize_t = self.address + typemap.true_ub + max(reach, 0)
        first: cython.Py_ssize_t = self.start
        last: cython.Py_ssize_t = first + self.room
        if not first and low < 4096:
            raise ValueError(f"a message of {self.count} element(s) has no buffer.")
        if not first or (first <= low and high <= last):
            return self
        # A slice often only marks where a datatype starts in the whole array.
        first, last = _allocation(self.owner, first, last)
        if first <= low and high <= last:
            return self
        if receiving and typemap.dense and first <= low <= last:
            return self.part((last - low) // typemap.size, 0, typemap)
        raise failure(
            ERR_BUFFER,
            f"the message reaches from byte {low - self.start} to byte {high - self.start} of a "
            f"buffer of {self.room} bytes. Check its count, displacement and datatype.",
        )

    def view(self, dtype: Any) -> Any:
        """Return a dense span as a 1-D array."""
        count: cython.Py_ssize_t = self.nbytes
        if dtype is not BYTES:
            count //= cython.cast(cython.Py_ssize_t, dtype.itemsize)
        start: cython.size_t = self.address + self.typemap.true_lb
        return array_at(start, count, dtype, self) if count else np.empty(0, dtype)

    def elements(self, dtype: Any) -> Any:
        """As `packed`, but as elements of `dtype`."""
        if not self.typemap.dense:
            return self.packed().view(dtype)
        return (
            self.owner if self.is_vector() and dtype_of(self.owner) is dtype else self.view(dtype)
        )

    def is_vector(self) -> cython.bint:
        """Say whether the span is just its owner, a 1-D array, so that no view is needed."""
        whole: cython.bint = self.address + self.typemap.true_lb == self.start
        return (
            whole
            and self.nbytes == self.room
            and self.typemap.dense
            and vector_code(self.owner) >= 0
        )

    def check_same(self, other: Span) -> cython.int:
        """Check that the two buffers of a reduction agree."""
        if self.nbytes != other.nbytes or self.typemap.dtype is not other.typemap.dtype:
            raise ValueError(
                f"a reduction's buffers differ: {self.count} of {self.typemap.name or 'a datatype'}"
                f" are sent, and {other.count} of {other.typemap.name or 'a datatype'} received."
            )
        return 0

    def strided(self) -> Any:
        """Return an array whose elements are the span's bytes, or None if there is none."""
        if self.typemap.dense or not self.nbytes:
            return self.view(BYTES)
        layout = self.typemap.layout(self.count)
        if layout.strided is None:
            return None
        shape, dtype, strides = layout.strided
        reach: cython.Py_ssize_t = (self.count - 1) * self.typemap.extent
        low: cython.Py_ssize_t = self.typemap.true_lb + min(reach, 0)
        high: cython.Py_ssize_t = self.typemap.true_ub + max(reach, 0)
        memory = array_at(self.address + low, high - low, BYTES, self)
        return np.ndarray(shape, dtype, memory, layout.runs[0][0] - low, strides)

    def packed(self) -> Any:
        """Return the bytes as a 1-D array: a view if they are dense, and else a copy."""
        if self.typemap.dense:
            return self.view(BYTES)
        if self.nbytes >= VIEW_MIN_BYTES and (view := self.strided()) is not None:
            return view.ravel().view(BYTES)
        data = empty_vector(_BYTES_NUMBER, self.nbytes)
        self.copy(array_address(data), self.nbytes, False)
        return data

    def unpack(self, data: Any) -> Any:
        """Store a contiguous array's bytes, which may be fewer than fit. None stores nothing."""
        nbytes: cython.Py_ssize_t = 0 if data is None else min(array_nbytes(data), self.nbytes)
        whole: cython.bint = nbytes == self.nbytes >= VIEW_MIN_BYTES and not self.typemap.dense
        if whole and (view := self.strided()) is not None:
            view[...] = np.ndarray(view.shape, view.dtype, data)
        elif nbytes:
            self.copy(array_address(data), nbytes, True)

    def copy(
        self, packed: cython.size_t, nbytes: cython.Py_ssize_t, unpack: cython.bint
    ) -> cython.int:
        """Pack the first `nbytes` to an address, or unpack them from there."""
        if self.typemap.dense:
            start: cython.size_t = self.address + self.typemap.true_lb
            copy(start if unpack else packed, packed if unpack else start, nbytes)
        elif nbytes:
            layout = self.typemap.layout(self.count)
            copy_runs(layout.table, layout.origins, self.address, packed, nbytes, unpack)
        return 0


def _allocation(owner: Any, first: Any, last: Any) -> Any:
    """Return the bounds of the memory that `owner` is a view of."""
    while owner is not None:
        if isinstance(owner, buffer) and owner.obj is None:
            return 0, sys.maxsize  # It was made from an address.
        try:
            memory: buffer = memory_of(owner)
            first, last = min(first, memory.address), max(last, memory.address + memory.nbytes)
        except (TypeError, ValueError, BufferError):
            pass  # A view that is not contiguous, whose own base may be.
        owner = (
            owner.obj if isinstance(owner, (buffer, memoryview)) else getattr(owner, "base", None)
        )
    return first, last


def type_of(datatype: Any) -> TypeMap:
    """Return the type map of a datatype, or of a type code."""
    if not isinstance(datatype, Object):
        if not isinstance(datatype, str):
            raise TypeError(f"a datatype or a type code is needed, not {datatype!r}.")
        datatype = TYPES_BY_CODE[datatype]
    state = cython.cast(Object, datatype)._state
    if type(state) is not TypeMap:
        raise failure(ERR_TYPE, "the datatype is null, or has been freed.")
    return cython.cast(TypeMap, state)


@cython.cfunc
def _inferred_type(code: Any) -> TypeMap:
    """Return the type of a buffer's elements. Records and the like can be moved, not reduced."""
    if code is None:
        return type_of(constant("BYTE"))
    text, itemsize = code if isinstance(code, tuple) else (code.str, code.itemsize)
    if text[0] in "<>!" and text[0] not in _NATIVE_ORDER:
        raise BufferError(f"the buffer's byte order is not native ({text}). Name a datatype.")
    text = text.lstrip(_NATIVE_ORDER).partition("[")[0]
    return type_of(TYPES_BY_CODE[text]) if text in TYPES_BY_CODE else _opaque(itemsize)


@lru_cache
def _opaque(itemsize: Any) -> TypeMap:
    return basic(np.dtype(f"V{itemsize}"), None)


def whole(obj: Any, datatype: Any, writable: cython.bint) -> Span:
    """Return the start of an object's memory, as a span that has yet to get its count."""
    span: Span = Span.__new__(Span)
    number: cython.int = dtype_code(obj)
    if number >= 0 and is_contiguous(obj) and (not writable or is_writable_array(obj)):
        span.owner, span.start, span.room = obj, array_address(obj), array_nbytes(obj)
        span.typemap = _BY_NUMBER[number] if datatype is None else type_of(datatype)
    elif obj is None or obj is BOTTOM:
        span.typemap = _inferred_type(None) if datatype is None else type_of(datatype)
    else:
        memory: buffer = memory_of(obj)
        if writable and memory.readonly:
            raise BufferError(f"this {type(obj).__name__} is read-only, so it cannot receive.")
        span.owner, span.start, span.room = memory, memory.address, memory.nbytes
        span.typemap = _inferred_type(memory._code) if datatype is None else type_of(datatype)
    span.address = span.start
    return span


@cython.cfunc
def _fields(spec: Any, vector: cython.bint) -> tuple[Any, ...]:
    """Return the buffer, count, displacement and datatype of a list or tuple."""
    length: cython.Py_ssize_t = len(spec)
    if length == 4:
        return tuple(spec)
    if not 2 <= length <= 3:
        raise ValueError(f"a message is a buffer, or a list of 2 to 4 items; this has {length}.")
    last = spec[length - 1]
    if isinstance(last, (Object, str)) or last is None:
        count, datatype = spec[1] if length == 3 else None, last
    elif length == 3:
        return spec[0], spec[1], last, None
    else:
        count, datatype = last, None
    # Among counts for each rank, only a tuple of two is a pair of counts and displacements.
    if (isinstance(count, tuple) and len(count) == 2) or (isinstance(count, list) and not vector):
        count, displacement = count
        return spec[0], count, displacement, datatype
    return spec[0], count, None, datatype


@cython.cfunc
def _implied_count(span: Span, offset: cython.Py_ssize_t) -> cython.Py_ssize_t:
    extent: cython.Py_ssize_t = span.typemap.extent
    room: cython.Py_ssize_t = span.room - offset
    if room and (extent <= 0 or room % extent):
        raise ValueError(
            f"a buffer of {room} bytes holds no whole number of a datatype whose extent is "
            f"{extent}. Give a count."
        )
    return room // extent if room else 0


def parse(spec: Any, writable: cython.bint, blocks: cython.Py_ssize_t = 1) -> Span:
    """Return the span of a message, or of so many equal messages in a row."""
    count = displacement = datatype = None
    if isinstance(spec, (list, tuple)):
        spec, count, displacement, datatype = _fields(spec, False)
    span: Span = whole(spec, datatype, writable)
    offset: cython.Py_ssize_t = 0
    if displacement is not None:
        offset = operator.index(displacement) * span.typemap.extent
        if offset < 0 or (span.start and offset > span.room):
            raise ValueError(f"the displacement {displacement} lies outside the buffer.")
    if count is not None:
        span = span.part(count * blocks if blocks != 1 else count, offset, span.typemap)
        return span.checked(writable and blocks == 1)
    span.address += offset
    span.count = _implied_count(span, offset) if blocks else 0
    span.nbytes = span.count * span.typemap.size
    if blocks > 1 and span.count % blocks:
        raise ValueError(f"{span.count} elements cannot be shared equally among {blocks} ranks.")
    return span.checked(False)


@cython.cfunc
def _each(values: Any, blocks: cython.Py_ssize_t, name: str) -> list[Any]:
    listed = values.tolist() if isinstance(values, _ndarray) else values
    if len(listed) != blocks:
        raise ValueError(f"{blocks} {name} are needed, one for each rank, not {len(listed)}.")
    return [value if type(value) is int else operator.index(value) for value in listed]


@cython.cfunc
def _is_scalar(value: Any) -> cython.bint:
    if isinstance(value, (list, tuple)):
        return False
    return not array_ndim(value) if isinstance(value, _ndarray) else hasattr(value, "__index__")


def parse_vector(spec: Any, writable: cython.bint, blocks: cython.Py_ssize_t) -> list[Any]:
    """Return a span for each rank, given counts and displacements in elements."""
    counts = displacements = datatype = None
    if isinstance(spec, (list, tuple)):
        spec, counts, displacements, datatype = _fields(spec, True)
    span: Span = whole(spec, datatype, writable)
    if counts is None:
        share, rest = divmod(_implied_count(span, 0), max(blocks, 1))
        counts = [share + (rank < rest) for rank in range(blocks)]
    counts = _each([counts] * blocks if _is_scalar(counts) else counts, blocks, "counts")
    if displacements is not None:
        if _is_scalar(displacements):
            displacements = [rank * displacements for rank in range(blocks)]
        displacements = _each(displacements, blocks, "displacements")
    spans = []
    position: cython.Py_ssize_t = 0
    for rank in range(blocks):
        position = position if displacements is None else displacements[rank]
        part: Span = span.part(counts[rank], position * span.typemap.extent, span.typemap)
        spans.append(part.checked(writable))
        position += part.count
    return spans


def parse_general(spec: Any, writable: cython.bint, blocks: cython.Py_ssize_t) -> list[Any]:
    """Return a span for each rank, given counts, displacements in bytes, and datatypes."""
    if not isinstance(spec, (list, tuple)) or not 2 <= len(spec) <= 4:
        raise ValueError("this message must be [buffer, counts, displacements, datatypes].")
    counts, offsets = (None, None) if len(spec) == 2 else spec[1] if len(spec) == 3 else spec[1:3]
    span: Span = whole(spec[0], "B", writable)
    if not span.start and (counts is None or offsets is None):
        raise ValueError("a message at BOTTOM needs counts and displacements.")
    counts = _each([1] * blocks if counts is None else counts, blocks, "counts")
    offsets = _each([0] * blocks if offsets is None else offsets, blocks, "displacements")
    return [
        span.part(count, offset, type_of(datatype if count else "B")).checked(writable)
        for count, offset, datatype in zip(counts, offsets, spec[len(spec) - 1], strict=True)
    ]


def in_place(spec: Any) -> cython.bint:
    """Say whether a collective's argument asks for it to work in place."""
    if isinstance(spec, (list, tuple)) and len(spec):
        return spec[0] is IN_PLACE
    return spec is IN_PLACE or spec is None


def snapshot(argument: Any) -> Any:
    """Copy a persistent call's argument, so that its lists may change and its types be freed."""
    if isinstance(argument, (list, tuple)):
        copies = [snapshot(item) for item in argument]
        return copies if isinstance(argument, list) else tuple(copies)
    if isinstance(argument, Object) and argument._kind in ("DATATYPE", "OP"):
        return type(constant(f"{argument._kind}_NULL"))(argument)
    return argument
