"""Turn values into payloads and back, so that each arrives as it left.

A payload's `form` says how:

    code           a 1-D array; `code` is numpy's type number, and the length follows
    SHAPED + code  any other such array; `meta` holds its shape
    DESCRIBED      a tensor, or an array of another dtype or in Fortran order; `meta` is a pickle
    SCALAR + code  a numpy scalar
    BYTES          `bytes`
    PACKED         small plain data, as msgpack
    INTEGERS       a longer list of 64-bit integers, as an array; FLOATS, one of floats
    PICKLED        anything else; its large arrays follow the pickle, their sizes in `meta`

Only the decoding of a PICKLED payload can run code of the user's.
"""

from __future__ import annotations

import math
import pickle
import struct
from functools import lru_cache
from typing import Any

import cython
import msgpack
import numpy as np
from cython.cimports.actormpi.base.array_types import is_bare, label_of, restore, view_of
from cython.cimports.actormpi.base.arrays import (
    array_address,
    array_nbytes,
    array_ndim,
    dtype_code,
    empty_vector,
    is_c_ordered,
    is_contiguous,
    is_fortran,
    is_like,
    list_of,
    numbers_in,
    packed_shape,
    room_for,
    vector_code,
)
from cython.cimports.actormpi.base.frame import META_LIMIT
from cython.cimports.actormpi.base.native import blank_bytes, bytes_at, copy
from cython.cimports.actormpi.base.out_buffers import filled_part, fit
from cython.cimports.actormpi.base.payload import RAW, of_array, of_bytes, of_memory, of_parts
from cython.cimports.actormpi.base.pickling import dump

from actormpi.base.array_types import check_data, dtypes_in, empty
from actormpi.base.errors import ProtocolError
from actormpi.base.payload import Payload

SHAPED, DESCRIBED, SCALAR = 32, 63, 64
PACKED, PICKLED, INTEGERS, FLOATS, BYTES = range(96, 101)

# Beyond these, pickle is as quick as the check that msgpack would keep the value unchanged.
PACKED_MAX_ENTRIES = cython.declare(cython.Py_ssize_t, 32)
PACKED_MAX_STRING_LENGTH = cython.declare(cython.Py_ssize_t, 4096)

_DTYPES: dict[int, Any] = {np.dtype(char).num: np.dtype(char) for char in "?bBhHiIlLqQefdFD"}
_ITEMSIZES = {code: dtype.itemsize for code, dtype in _DTYPES.items()}
_SCALAR_CODES: dict[type, int] = {dtype.type: code for code, dtype in _DTYPES.items()}
_INTEGER, _FLOAT = np.dtype("l").num, np.dtype("d").num
_BYTE = cython.declare(cython.int, np.dtype("B").num)
_pack = msgpack.Packer().pack
_unpack = msgpack.unpackb
_load_descriptor = lru_cache(256)(pickle.loads)
_loads = pickle.loads
_ndarray = np.ndarray


def encode(value: Any) -> Payload:
    """Return the payload for `value`. Arrays are borrowed; all else is captured now."""
    code: cython.int = vector_code(value)
    if code >= 0:
        payload: Payload = of_memory(value, array_address(value), array_nbytes(value))
        payload.form = code
        payload.borrowed = True
        return payload
    code = dtype_code(value)
    if code >= 0:
        return _encode_array(value, code, "")
    if type(value) is Payload:  # The mpi4py interface builds its own.
        return cython.cast(Payload, value)
    if type(value) is bytes:
        return _labelled(of_bytes(value), BYTES, b"")
    if _is_plain(value):
        try:
            return _labelled(of_bytes(_pack(value)), PACKED, b"")
        except (OverflowError, UnicodeEncodeError):  # A huge integer, or a lone surrogate.
            return _encode_pickled(value)
    numbers = numbers_in(value) if type(value) is list else None
    if numbers is not None:
        return _labelled(
            of_array(numbers, False), FLOATS if type(value[0]) is float else INTEGERS, b""
        )
    scalar = _SCALAR_CODES.get(type(value))
    if scalar is not None:
        return _labelled(of_array(np.asarray(value), False), SCALAR + scalar, b"")
    array = view_of(value)
    if array is None or array.dtype.hasobject or not is_bare(value):
        return _encode_pickled(value)
    if array is not value:
        check_data(value, False)
    return _encode_array(array, dtype_code(array), label_of(value))


def has_rows(value: object) -> cython.bint:
    """Say whether `encode_row` can cut this value's payload."""
    return dtype_code(value) >= 0 and array_ndim(value) > 1 and is_contiguous(value)


def encode_row(whole: Payload, index: cython.Py_ssize_t) -> Payload:
    """Return the payload for one row of an array, given that for all of it."""
    nbytes: cython.Py_ssize_t = whole.nbytes // len(whole.owner)
    row: Payload = whole.segment(index * nbytes, nbytes)
    if array_ndim(whole.owner) == 2:
        return _labelled(row, whole.form - SHAPED, b"")
    return _labelled(row, whole.form, whole.meta[8:])


def allocate(form: cython.int, meta: bytes, nbytes: cython.Py_ssize_t) -> Payload:
    """Return fresh room for an arriving body. `decode` makes it the value without a copy."""
    payload: Payload
    if form < SHAPED:
        payload = of_array(empty_vector(form, element_count(form, meta, nbytes)), False)
    elif form <= DESCRIBED:
        dtype, shape, fortran, label = describe_array(form, meta, nbytes)
        payload = of_array(empty(label, shape[::-1] if fortran else shape, dtype), False)
    elif form in (INTEGERS, FLOATS):
        code: cython.int = _FLOAT if form == FLOATS else _INTEGER
        payload = of_array(empty_vector(code, element_count(code, meta, nbytes)), False)
    elif form == RAW:
        payload = of_array(np.empty(nbytes, np.uint8), False)
    elif form == PICKLED and meta:
        sizes = _integers(meta)
        if sum(sizes) > nbytes:
            raise ProtocolError(f"a pickle's arrays are larger than its {nbytes} bytes")
        arrays = [of_array(np.empty(size, np.uint8), False) for size in sizes]
        payload = of_parts([of_bytes(blank_bytes(nbytes - sum(sizes))), *arrays])
    else:
        payload = of_bytes(blank_bytes(nbytes))
    return _labelled(payload, form, meta)


def exact_room(
    form: cython.int, meta: bytes, nbytes: cython.Py_ssize_t, out: object
) -> cython.size_t:
    """Return the address of `out`, if copying the body there is all that a receive must do."""
    return (
        room_for(out, form & 31, None if form < SHAPED else meta, nbytes) if form < DESCRIBED else 0
    )


def read_simple(form: cython.int, body: cython.size_t, nbytes: cython.Py_ssize_t) -> Any:
    """Return the value of a whole body, if that needs no payload and is sound. Else `...`."""
    try:
        if form == PACKED:
            return _unpack(bytes_at(body, nbytes))
        if form < SHAPED:
            array = empty_vector(form, element_count(form, b"", nbytes))
            copy(array_address(array), body, nbytes)
            return array
    except Exception:  # The general way meets the same error, and explains it.
        return ...
    return bytes_at(body, nbytes) if form == BYTES else ...


def aim(form: cython.int, meta: bytes, nbytes: cython.Py_ssize_t, out: Any) -> Payload | None:
    """Return a payload that writes an arriving array straight into `out`, checking the fit.

    None means that the value must be decoded first, and then copied with `fill`.
    """
    payload: Payload
    if form < DESCRIBED and is_like(out, form & 31, None if form < SHAPED else meta, nbytes):
        target = filled = out
    elif form < SHAPED and vector_code(out) == form and array_nbytes(out) > nbytes:
        target = filled = out[: element_count(form, meta, nbytes)]
    else:
        memory = view_of(out) if form <= DESCRIBED or form == BYTES else None
        if memory is None:
            return None
        dtype, shape, fortran, _ = describe_array(_BYTE if form == BYTES else form, meta, nbytes)
        view = fit(memory, dtype, shape)
        target = view.reshape(shape).T if fortran else view.reshape(shape)
        filled = filled_part(out, memory, view)
    payload = _labelled(of_array(target, True), form, meta)
    payload.filled = filled
    return payload


def decode(payload: Payload) -> Any:
    """Return the value of a payload from `allocate` or `aim`, once it has been written."""
    form: cython.int = payload.form
    if payload.filled is not None:
        return payload.filled
    if form < DESCRIBED or form == RAW:
        return payload.owner
    if form == BYTES:  # They lie in an array if they were on their way into an `out`.
        return bytes(payload.owner)
    if form == PACKED:
        return _unpack(payload.owner)
    if form == PICKLED:
        if payload.parts is None:
            return _loads(payload.owner)
        pickled, *arrays = [part.owner for part in payload.parts]
        return pickle.loads(pickled, buffers=arrays)
    if form in (INTEGERS, FLOATS):
        return list_of(payload.owner)
    if form == DESCRIBED:
        _, _, fortran, label = describe_array(form, payload.meta, payload.nbytes)
        return restore(label, payload.owner.T if fortran else payload.owner)
    if _ITEMSIZES.get(form - SCALAR) != payload.nbytes:
        raise ProtocolError(f"{payload.nbytes} bytes of form {form} are no known value")
    return np.frombuffer(payload.owner, _DTYPES[form - SCALAR])[0]


def element_count(form: cython.int, meta: bytes, nbytes: cython.Py_ssize_t) -> cython.Py_ssize_t:
    if form < SHAPED:
        itemsize: cython.Py_ssize_t = _ITEMSIZES.get(form, 0)
        if not itemsize or nbytes % itemsize:
            raise ProtocolError(f"{nbytes} bytes are no array of type number {form}")
        return nbytes // itemsize
    if form <= DESCRIBED:
        count: cython.Py_ssize_t = math.prod(describe_array(form, meta, nbytes)[1])
        return count
    return nbytes if form in (BYTES, RAW) else 1


def describe_array(form: cython.int, meta: bytes, nbytes: cython.Py_ssize_t) -> tuple[Any, ...]:
    """Return an array's dtype and shape, whether it comes in Fortran order, and its label."""
    if form < SHAPED:
        shape: Any = (element_count(form, meta, nbytes),)
        return _DTYPES[form], shape, False, ""
    if form < DESCRIBED:
        dtype, shape, fortran, label = _DTYPES.get(form - SHAPED), _integers(meta), False, ""
    else:
        dtype, shape, fortran, label = _load_descriptor(meta)
        if isinstance(dtype, np.dtype) and dtype.names:  # Its owner could rename the fields.
            dtype = pickle.loads(meta)[0]
    if not isinstance(dtype, np.dtype) or dtype.hasobject or dtype.shape:
        raise ProtocolError(f"an array's descriptor names {dtype!r}, which cannot travel raw")
    if math.prod(shape) * dtype.itemsize != nbytes:
        raise ProtocolError(f"{nbytes} bytes are no {dtype} array of shape {shape}")
    return dtype, shape, fortran, label


def _integers(meta: bytes) -> tuple[int, ...]:
    if len(meta) % 8:
        raise ProtocolError(f"a descriptor of {len(meta)} bytes holds no whole integers")
    return struct.unpack(f"{len(meta) // 8}Q", meta)


def _labelled(payload: Payload, form: cython.int, meta: bytes) -> Payload:
    payload.form = form
    payload.meta = meta
    return payload


def _encode_array(array: Any, code: cython.int, label: str) -> Payload:
    fortran: cython.bint = not is_c_ordered(array) and is_fortran(array)
    if code >= 0 and not fortran and not label:
        if array_ndim(array) == 1:
            return _labelled(of_array(array, True), code, b"")
        return _labelled(of_array(array, True), SHAPED + code, packed_shape(array))
    # Equal dtypes may differ in their metadata, which a tensor's never has.
    describe = _cached_descriptor if label or code >= 0 else _descriptor
    meta = describe(array.dtype, array.shape, fortran, label)
    if meta is None:
        return _encode_pickled(array)
    # A send only reads, so the gaps between fields need no staging.
    payload: Payload = of_array(array.T if fortran else array, False)
    payload.borrowed = True
    return _labelled(payload, DESCRIBED, meta)


def _descriptor(dtype: Any, shape: Any, fortran: bool, label: str) -> Any:
    """Return the `meta` of a DESCRIBED array, or None if the array has to be pickled."""
    if not dtype.itemsize:
        return None
    for part in dtypes_in(dtype):
        if part.metadata and not _is_plain(dict(part.metadata)):  # It may hold the user's objects.
            return None
    meta = dump((dtype, shape, fortran, label))[0]
    return meta if len(meta) <= META_LIMIT else None


_cached_descriptor = lru_cache(256)(_descriptor)


def _encode_pickled(value: object) -> Payload:
    pickled, apart = dump(value)
    if not apart:
        return _labelled(of_bytes(pickled), PICKLED, b"")
    parts: list[Payload] = [of_bytes(pickled), *[of_array(array, True) for array in apart]]
    sizes = struct.pack(f"{len(apart)}Q", *[array.nbytes for array in apart])
    return _labelled(of_parts(parts), PICKLED, sizes)


def _is_atom(value: Any) -> cython.bint:
    if type(value) is str or type(value) is bytes:
        return len(value) <= PACKED_MAX_STRING_LENGTH
    return value is None or type(value) is int or type(value) is float or type(value) is bool


def _is_plain(value: Any) -> cython.bint:
    """Say whether `value` is small, and msgpack would return it unchanged.

    msgpack turns tuples and subclasses into other types, and repeats a shared list.
    """
    if type(value) is not dict and type(value) is not list:
        return _is_atom(value)
    containers: list[Any] = [value]
    room: cython.Py_ssize_t = PACKED_MAX_ENTRIES
    for container in containers:
        room -= len(container)
        if room < 0:
            return False
        if type(container) is dict:
            for key, item in cython.cast(dict, container).items():
                if type(key) is not str or not _admit(item, containers):
                    return False
        else:
            for item in cython.cast(list, container):
                if not _admit(item, containers):
                    return False
    return True


@cython.cfunc
def _admit(item: object, containers: list[Any]) -> cython.bint:
    if type(item) is not dict and type(item) is not list:
        return _is_atom(item)
    for seen in containers:
        if seen is item:
            return False
    containers.append(item)
    return True
