"""Turn a reduction's `data` and `out` into partials, and sign the collective with their form.

Under an elementwise operation, arrays are borrowed, and reduced where they lie straight into
`out`. All other values are copied at the call. Which way a value takes depends only on what
has been signed, so ranks that agree on the signature run the same algorithm.
"""

from __future__ import annotations

import copy
import zlib
from functools import lru_cache
from itertools import pairwise
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import (
    array_address,
    array_nbytes,
    dtype_code,
    empty_like,
    is_contiguous,
    is_writable_array,
)
from cython.cimports.actormpi.base.codec import allocate, decode, encode
from cython.cimports.actormpi.base.kernel import alike, bounds_of, dtype_of, fingerprint, touches
from cython.cimports.actormpi.base.native import copy as copy_bytes
from cython.cimports.actormpi.base.ops import put_into, view_for
from cython.cimports.actormpi.base.payload import of_array, of_parts
from cython.cimports.actormpi.base.pytree import outs_of, rebuild
from cython.cimports.actormpi.services.collectives.collective import transcribe
from cython.cimports.actormpi.services.collectives.partial import array_partial, value_partial
from cython.cimports.actormpi.services.collectives.scratch import scratch

from actormpi.base.kernel import Kernel
from actormpi.base.ops import Op
from actormpi.base.payload import Payload
from actormpi.services.collectives.collective import Collective
from actormpi.services.collectives.partial import ArrayPartial, Partial, ValuePartial

# Arrays of a nest that are smaller than this on average travel faster packed together.
PACK_BELOW = cython.declare(cython.Py_ssize_t, 16 << 10)
# A strided array up to this size is reduced in a contiguous copy, which is faster.
COPY_UP_TO = cython.declare(cython.Py_ssize_t, 4 << 20)
_ndarray, _generic = np.ndarray, np.generic


def operand(collective: Collective, data: Any, out: Any, wanted: cython.bint) -> Partial:
    """Return the partial for `data`. `wanted` says that this rank will ask for the result."""
    op: Op | None = collective.op
    assert op is not None
    if op.elementwise and _has_kernel(data):
        return _of_array(collective, op, data, out, wanted)
    op.admit(data, out)
    if op.elementwise and isinstance(data, (dict, list, tuple)):
        bundle: Bundle = Bundle.__new__(Bundle)
        bundle.collective = collective
        if bundle.fill(data, out, wanted):
            return bundle
    op.check(data)
    return value_partial(collective, op, _captured(data), out)


def parts_of(partial: Partial) -> list[Partial]:
    """Return what an algorithm has to reduce, one after the other."""
    return cython.cast(Bundle, partial).parts if isinstance(partial, Bundle) else [partial]


class Bundle(Partial):
    """A nest. Its arrays of each dtype make one partial, and its other leaves one more."""

    parts: list[Partial]
    nest: Any  # The caller's nest as it was at the call, holding a `Leaf` for each leaf.
    leaves: list[Leaf]  # In an order that all ranks share.
    rest: ValuePartial | None

    def fill(self, data: Any, out: Any, wanted: cython.bint) -> cython.bint:
        """Take `data` apart. False means that its keys have no order that all ranks share."""
        collective: Collective = self.collective
        assert collective.op is not None
        self.leaves, self.parts = [], []
        try:
            self.nest = self._flatten(data, out if wanted else None)
        except _Unordered:
            return False
        groups: dict[Any, list[Leaf]] = {}
        others: list[Any] = []
        leaf: Leaf
        for leaf in self.leaves:
            if leaf.is_array:
                groups.setdefault(dtype_of(leaf.value), []).append(leaf)
            else:
                collective.op.check(leaf.value)
                leaf.offset = len(others)
                others.append(_captured(leaf.value))
        straight = None
        for dtype, leaves in groups.items():
            kernel: Kernel = collective.op.kernel(dtype)
            nbytes: cython.Py_ssize_t = 0
            for leaf in leaves:
                nbytes += array_nbytes(leaf.value)
            if nbytes < PACK_BELOW * len(leaves):
                self._pack(kernel, leaves, nbytes)
            else:
                straight = _can_go_straight(self.leaves) if straight is None else straight
                self._join(kernel, leaves, wanted, straight)
        if others or not groups:
            self.rest = value_partial(collective, collective.op, others, None)
            self.parts.append(self.rest)
        return True

    def _flatten(self, value: Any, out: Any) -> Any:
        collective: Collective = self.collective
        if not isinstance(value, (dict, list, tuple)):
            leaf: Leaf = Leaf.__new__(Leaf)
            leaf.value = value
            leaf.is_array = _has_kernel(value)
            leaf.out = view_for(out, value) if leaf.is_array and out is not None else out
            collective.sign(_hash_of(value) if leaf.is_array else 0)
            self.leaves.append(leaf)
            return leaf
        collective.sign(len(value) << 1 | isinstance(value, dict))
        outs: Any = None if out is None else outs_of(out, value)
        if not isinstance(value, dict):
            indices = range(len(value))
            return rebuild(value, [self._flatten(value[i], outs and outs[i]) for i in indices])
        keys, digest = _order_of(tuple(value))
        collective.sign(digest)
        nest = value.copy() if type(value) is dict else copy.copy(value)
        for key in keys:
            nest[key] = self._flatten(value[key], outs and outs[key])
        return nest

    def _pack(self, kernel: Kernel, leaves: list[Leaf], nbytes: cython.Py_ssize_t) -> cython.int:
        packed: Payload = scratch(nbytes)
        offset: cython.Py_ssize_t = 0
        leaf: Leaf
        for leaf in leaves:
            array = leaf.value if is_contiguous(leaf.value) else leaf.value.copy()
            packed.write(offset, array_address(array), array_nbytes(array))
            leaf.home, leaf.offset, leaf.packed = packed, offset, True
            offset += array_nbytes(array)
        self.parts.append(array_partial(self.collective, kernel, packed, packed))
        return 0

    def _join(
        self, kernel: Kernel, leaves: list[Leaf], wanted: cython.bint, straight: cython.bint
    ) -> cython.int:
        collective: Collective = self.collective
        owns: list[Payload] = []
        homes: list[Payload] = []
        leaf: Leaf
        for leaf in leaves:
            owns.append(_own(collective, leaf.value))
            if wanted:
                leaf.home = _home(collective, leaf.value, owns[-1], leaf.out if straight else None)
                homes.append(leaf.home)
        own: Payload = of_parts(owns)
        home: Payload | None = own if homes == owns else of_parts(homes) if wanted else None
        self.parts.append(array_partial(collective, kernel, own, home))
        return 0

    def result(self) -> Any:
        return self._rebuild(self.nest)

    def _rebuild(self, nest: Any) -> Any:
        if type(nest) is not Leaf:
            entries = nest.values() if isinstance(nest, dict) else nest
            return rebuild(nest, [self._rebuild(entry) for entry in entries])
        leaf: Leaf = nest
        out = None if self.collective.released else leaf.out
        if leaf.home is None:
            assert self.rest is not None
            return put_into(self.rest.value[leaf.offset], out)
        if not leaf.packed:
            return put_into(leaf.home.owner, out)
        array = out if out is not None and is_contiguous(out) else empty_like(leaf.value)
        copy_bytes(array_address(array), leaf.home.locate(leaf.offset), array_nbytes(array))
        return put_into(array, out)


class Leaf:
    value: Any
    out: Any
    is_array: cython.bint
    packed: cython.bint
    home: Payload | None  # Of an array's result.
    offset: cython.Py_ssize_t  # In a packed home, or among the leaves that are not arrays.


class _Unordered(Exception):
    pass


@lru_cache(256)
def _order_of(keys: tuple[Any, ...]) -> tuple[list[Any], int]:
    """Return a dict's keys in the order that all ranks share, and a hash of them."""
    if all(isinstance(key, str) for key in keys):
        names: list[Any] = sorted(map(str.__str__, keys))
    elif all(isinstance(key, int) for key in keys):
        names = sorted(map(int, keys))
    else:
        raise _Unordered
    return sorted(keys), zlib.crc32(ascii(names).encode())


def _can_go_straight(leaves: list[Leaf]) -> bool:
    """Say whether each array can be reduced in its `out`: all in place, or all apart."""
    spans = []
    in_place = set()
    leaf: Leaf
    for leaf in leaves:
        if not leaf.is_array:
            continue
        if not (alike(leaf.value, leaf.out) and _stays(leaf.out)):
            return False
        in_place.add(leaf.value is leaf.out)
        spans.append(bounds_of(leaf.out))
        if leaf.value is not leaf.out and _stays(leaf.value):
            spans.append(bounds_of(leaf.value))
    spans.sort()
    return len(in_place) < 2 and all(a[1] <= b[0] for a, b in pairwise(spans))


def _of_array(
    collective: Collective, op: Op, array: Any, out: Any, wanted: cython.bint
) -> ArrayPartial:
    kernel: Kernel = op.kernel(dtype_of(array))
    collective.sign(_hash_of(array))
    if wanted and out is not array and _is_same_memory(array, out):
        array = out
    own: Payload = _own(collective, array)
    if not wanted:
        return array_partial(collective, kernel, own, None)
    later = None
    if out is not None and not _fits_straight(own.owner, out):
        view = view_for(out, array)
        straight: cython.bint = _stays(view) and not touches(view, own.owner)
        later, out = view, view.reshape(array.shape) if straight else None
    spare: cython.bint = out is None and not own.borrowed
    home: Payload = own if spare else _home(collective, array, own, out)
    partial: ArrayPartial = array_partial(collective, kernel, own, home)
    partial.out = later
    return partial


def _is_same_memory(array: Any, out: Any) -> cython.bint:
    if not is_writable_array(out) or array_address(out) != array_address(array):
        return False
    contiguous: cython.bint = is_contiguous(out) and is_contiguous(array)
    return alike(array, out) and (contiguous or array.strides == out.strides)


def _fits_straight(array: Any, out: Any) -> cython.bint:
    if not (is_writable_array(out) and _stays(out) and alike(array, out)):
        return False
    return out is array or not touches(array, out)


def _stays(array: Any) -> cython.bint:
    """Say whether an array is worked on where it lies."""
    return is_contiguous(array) or array_nbytes(array) > COPY_UP_TO


def _own(collective: Collective, array: Any) -> Payload:
    if _stays(array):
        return collective.borrow(of_array(array, True))
    return of_array(array.copy(), False)


def _home(collective: Collective, array: Any, own: Payload, out: Any) -> Payload:
    if out is None:
        return of_array(empty_like(array), False)
    return own if out is own.owner else collective.borrow(of_array(out, True))


def _has_kernel(value: Any) -> cython.bint:
    if dtype_code(value) >= 0:
        return True
    return type(value) is _ndarray and value.itemsize > 0 and not value.dtype.hasobject


def _hash_of(array: Any) -> cython.size_t:
    """Return a number for an array's dtype and shape, the same in every process."""
    if dtype_code(array) >= 0:
        return fingerprint(array)
    described: cython.size_t = zlib.crc32(str(array.dtype).encode())
    return fingerprint(array) + described


def _captured(value: Any) -> Any:
    """Return a copy of `value` that the caller can no longer change."""
    kind = type(value)
    if kind is float or kind is int or kind is str or kind is bool or kind is complex:
        return value
    if _has_kernel(value):
        return value.copy("K")
    if isinstance(value, _generic) and kind is not np.void:
        return value
    if kind is tuple and tuple not in map(type, value):
        return tuple([_captured(entry) for entry in value])
    payload: Payload = encode(value)
    own: Payload = allocate(payload.form, payload.meta, payload.nbytes)
    transcribe(payload, own)
    return decode(own)
