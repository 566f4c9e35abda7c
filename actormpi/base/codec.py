"""Turn values into payloads and back, so that each arrives as it left.

A payload's `form` says how:

    code           a 1-D array; `code` is numpy's type number, and the length follows
    SHAPED + code  any other such array; `meta` holds its shape
    DESCRIBED      an array of another dtype, or in Fortran order; `meta` is a pickle
    SCALAR + code  a numpy scalar
    BYTES          `bytes`
    PACKED         small plain data, as msgpack
    INTEGERS       a longer list of 64-bit integers, as an array; FLOATS, one of floats
    PICKLED        anything else; its large arrays follow the pickle, their sizes in `meta`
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
from cython.cimports.actormpi.base.arrays import (
    array_address,
    array_nbytes,
    array_ndim,
    dtype_code,
    empty_vector,
    is_contiguous,
    is_fortran,
    is_like,
    is_writable_array,
    list_of,
    numbers_in,
    packed_shape,
    room_for,
    vector_code,
)
from cython.cimports.actormpi.base.frame import META_LIMIT
from cython.cimports.actormpi.base.native import blank_bytes, bytes_at, copy
from cython.cimports.actormpi.base.payload import RAW, of_array, of_bytes, of_memory, of_parts
from cython.cimports.actormpi.base.pickling import dump

from actormpi.base.errors import ProtocolError
from actormpi.base.out_buffers import as_out, fit
from actormpi.base.payload import Payload

SHAPED, DESCRIBED, SCALAR = 32, 63, 64
PACKED, PICKLED, INTEGERS, FLOATS, BYTES = range(96, 101)

_DTYPES: dict[int, Any] = {np.dtype(char).num: np.dtype(char) for char in "?bBhHiIlLqQefdFD"}
_ITEMSIZES = {code: dtype.itemsize for code, dtype in _DTYPES.items()}
_SCALAR_CODES: dict[type, int] = {dtype.type: code for code, dtype in _DTYPES.items()}
_INTEGER, _FLOAT = np.dtype("l").num, np.dtype("d").num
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
        return _encode_array(value, code)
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
    if type(value) is _ndarray and not value.dtype.hasobject:
        return _encode_array(value, code)
    scalar = _SCALAR_CODES.get(type(value))
    if scalar is not None:
        return _labelled(of_array(np.asarray(value), False), SCALAR + scalar, b"")
    return _encode_pickled(value)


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
        dtype, shape, fortran = describe_array(form, meta, nbytes)
        payload = of_array(np.empty(shape[::-1] if fortran else shape, dtype), False)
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


def check_out(out: object) -> Any:
    """Return `out` as a receive takes it. Most need no more than this look."""
    return out if out is None or is_writable_array(out) else as_out(out)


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

    None means that the value must be decoded first, and then copied with `outs.fill`.
    """
    payload: Payload
    if form < DESCRIBED and is_like(out, form & 31, None if form < SHAPED else meta, nbytes):
        target = view = out
    elif form < SHAPED and vector_code(out) == form and array_nbytes(out) > nbytes:
        target = view = out[: element_count(form, meta, nbytes)]
    elif form <= DESCRIBED and type(out) is _ndarray:
        dtype, shape, fortran = describe_array(form, meta, nbytes)
        view = fit(out, dtype, shape)
        target = view.reshape(shape).T if fortran else view.reshape(shape)
    else:
        return None
    payload = _labelled(of_array(target, True), form, meta)
    payload.filled = view
    return payload


def decode(payload: Payload) -> Any:
    """Return the value of a payload from `allocate` or `aim`, once it has been written."""
    form: cython.int = payload.form
    if payload.filled is not None:
        return payload.filled
    if form < DESCRIBED or form in (BYTES, RAW):
        return payload.owner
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
        fortran = describe_array(form, payload.meta, payload.nbytes)[2]
        return payload.owner.T if fortran else payload.owner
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
    """Return an array's dtype, its shape, and whether its bytes come in Fortran order."""
    if form < SHAPED:
        shape: Any = (element_count(form, meta, nbytes),)
        return _DTYPES[form], shape, False
    if form < DESCRIBED:
        dtype, shape, fortran = _DTYPES.get(form - SHAPED), _integers(meta), False
    else:
        dtype, shape, fortran = _load_descriptor(meta)
        if isinstance(dtype, np.dtype) and dtype.names:  # Its owner could rename the fields.
            dtype = pickle.loads(meta)[0]
    if not isinstance(dtype, np.dtype) or dtype.hasobject or dtype.shape:
        raise ProtocolError(f"an array's descriptor names {dtype!r}, which cannot travel raw")
    if math.prod(shape) * dtype.itemsize != nbytes:
        raise ProtocolError(f"{nbytes} bytes are no {dtype} array of shape {shape}")
    return dtype, shape, fortran


def _integers(meta: bytes) -> tuple[int, ...]:
    if len(meta) % 8:
        raise ProtocolError(f"a descriptor of {len(meta)} bytes holds no whole integers")
    return struct.unpack(f"{len(meta) // 8}Q", meta)


def _labelled(payload: Payload, form: cython.int, meta: bytes) -> Payload:
    payload.form = form
    payload.meta = meta
    return payload


def _encode_array(array: Any, code: cython.int) -> Payload:
    fortran: cython.bint = not is_contiguous(array) and is_fortran(array)
    if code >= 0 and not fortran:
        if array_ndim(array) == 1:
            return _labelled(of_array(array, True), code, b"")
        return _labelled(of_array(array, True), SHAPED + code, packed_shape(array))
    meta: bytes = pickle.dumps((array.dtype, array.shape, fortran), 5)
    if len(meta) > META_LIMIT or not array.itemsize:
        return _encode_pickled(array)
    return _labelled(of_array(array.T if fortran else array, True), DESCRIBED, meta)


def _encode_pickled(value: object) -> Payload:
    pickled, apart = dump(value)
    if not apart:
        return _labelled(of_bytes(pickled), PICKLED, b"")
    parts: list[Payload] = [of_bytes(pickled), *[of_array(array, True) for array in apart]]
    sizes = struct.pack(f"{len(apart)}Q", *[array.nbytes for array in apart])
    return _labelled(of_parts(parts), PICKLED, sizes)


def _is_atom(value: Any) -> cython.bint:
    if type(value) is str or type(value) is bytes:
        return len(value) <= 4096
    return value is None or type(value) is int or type(value) is float or type(value) is bool


def _is_plain(value: Any) -> cython.bint:
    """Say whether `value` is small, and msgpack would return it unchanged.

    msgpack turns tuples and subclasses into other types, and repeats a shared list.
    """
    if type(value) is not dict and type(value) is not list:
        return _is_atom(value)
    containers: list[Any] = [value]
    room: cython.Py_ssize_t = 32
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
