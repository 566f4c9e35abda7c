"""Turn a reduction's `data` and `out` into partials, and sign the collective with their form.

Under an elementwise operation, arrays are borrowed, and reduced where they lie straight into
`out`. All other values are copied at the call. Which way a value takes depends only on what
has been signed, so ranks that agree on the signature run the same algorithm.
"""

from __future__ import annotations

import zlib
from itertools import pairwise
from typing import Any

import cython
import numpy as np

from actormpi.base.kernel import Kernel
from actormpi.base.nests import outs_of, rebuild
from actormpi.base.ops import Op, room_for, store
from actormpi.base.payload import Payload
from actormpi.services.collectives.collective import Collective
from actormpi.services.collectives.partial import ArrayPartial, Partial, ValuePartial

if not cython.compiled:
    from actormpi.base.arrays import (
        array_address,
        array_nbytes,
        dtype_code,
        is_contiguous,
        is_writable_array,
    )
    from actormpi.base.codec import allocate, decode, encode
    from actormpi.base.kernel import alike, dtype_of, empty_like, fingerprint, touches
    from actormpi.base.payload import of_array, of_parts
    from actormpi.services.collectives.partial import array_partial, value_partial
    from actormpi.services.collectives.scratch import scratch

# Arrays of a nest that are smaller than this on average travel faster packed together.
PACK_BELOW = cython.declare(cython.Py_ssize_t, 16 << 10)
_ndarray, _generic = np.ndarray, np.generic


def operand(collective: Collective, data: Any, out: Any, wanted: cython.bint) -> Partial:
    """Return the partial for `data`. `wanted` says that this rank will ask for the result."""
    op: Op | None = collective.op
    assert op is not None
    if op.elementwise and _has_kernel(data):
        return _of_array(collective, op, data, out, wanted)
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
    nest: Any  # The caller's nest as it was at the call, holding positions in `leaves`.
    out: Any  # If the result has to be copied there at the end.
    leaves: list[Any]  # In an order that all ranks share.
    homes: list[Payload]  # By position in `leaves`, for the arrays.
    unpacked: list[Any]  # Each packed result, with the payload that joins its homes.
    rest: ValuePartial | None

    def fill(self, data: Any, out: Any, wanted: cython.bint) -> cython.bint:
        """Take `data` apart. False means that its keys have no order that all ranks share."""
        collective: Collective = self.collective
        assert collective.op is not None
        signature: cython.uint = collective.signature
        self.leaves, self.parts, self.unpacked = [], [], []
        outs: list[Any] = []
        try:
            self.nest = self._flatten(data, out if wanted else None, outs)
        except _Unordered:
            collective.signature = signature
            return False
        groups: dict[Any, list[int]] = {}
        others = []
        for position, leaf in enumerate(self.leaves):
            if _has_kernel(leaf):
                groups.setdefault(leaf.dtype, []).append(position)
            else:
                collective.op.check(leaf)
                others.append(_captured(leaf))
                self.leaves[position] = None
        if wanted and out is not None and not _can_go_straight(self.leaves, outs):
            self.out, outs = out, [None] * len(outs)
        self.homes = [None] * len(outs)  # type: ignore[list-item]
        for positions in groups.values():
            self._join(positions, outs, wanted)
        if others or not groups:
            self.rest = value_partial(collective, collective.op, others, None)
            self.parts.append(self.rest)
        return True

    def _flatten(self, value: Any, out: Any, outs: list[Any]) -> Any:
        """Collect the leaves and their outs, and return the nest with positions for leaves."""
        collective: Collective = self.collective
        if not isinstance(value, (dict, list, tuple)):
            collective.sign(_hash_of(value) if _has_kernel(value) else 0)
            self.leaves.append(value)
            outs.append(out)
            return len(outs) - 1
        collective.sign(len(value) << 1 | isinstance(value, dict))
        parts: Any = None if out is None else outs_of(out, value)
        keys: Any = range(len(value))
        if isinstance(value, dict):
            keys = _sorted_keys(value)
            collective.sign(zlib.crc32(repr(keys).encode()))
        flat = {key: self._flatten(value[key], parts and parts[key], outs) for key in keys}
        return rebuild(value, [flat[key] for key in (value if isinstance(value, dict) else keys)])

    def _join(self, positions: list[Any], outs: list[Any], wanted: cython.bint) -> cython.int:
        collective: Collective = self.collective
        assert collective.op is not None
        kernel: Kernel = collective.op.kernel(self.leaves[positions[0]].dtype)
        owns: list[Payload] = []
        homes: list[Payload] = []
        in_place: cython.bint = wanted
        for position in positions:
            owns.append(_own(collective, self.leaves[position]))
            if wanted:
                homes.append(_home(collective, self.leaves[position], owns[-1], outs[position]))
                self.homes[position] = homes[-1]
                in_place &= homes[-1] is owns[-1]
        own: Payload = of_parts(owns)
        home: Payload | None = own if in_place else of_parts(homes) if wanted else None
        if own.nbytes < PACK_BELOW * len(owns):
            packed: Payload = scratch(own.nbytes)
            own.read(packed.locate(0))
            if wanted:
                self.unpacked.append((packed, home))
            own = home = packed
        self.parts.append(array_partial(collective, kernel, own, home))
        return 0

    def result(self) -> Any:
        packed: Payload
        home: Payload | None
        for packed, home in self.unpacked:
            assert home is not None
            home.write(0, packed.locate(0), packed.nbytes)
        others = iter(() if self.rest is None else self.rest.value)
        self.leaves = [next(others) if home is None else home.owner for home in self.homes]
        value = self._rebuild(self.nest)
        return value if self.collective.released else store(value, self.out)

    def _rebuild(self, nest: Any) -> Any:
        if type(nest) is int:
            return self.leaves[nest]
        entries = nest.values() if isinstance(nest, dict) else nest
        return rebuild(nest, [self._rebuild(entry) for entry in entries])


class _Unordered(Exception):
    pass


def _sorted_keys(mapping: Any) -> list[Any]:
    kinds = set(map(type, mapping))
    if kinds <= {str} or kinds == {int}:
        return sorted(mapping)
    raise _Unordered


def _can_go_straight(leaves: list[Any], outs: list[Any]) -> bool:
    """Say whether each array can be reduced in its `out`: all in place, or all apart."""
    spans = []
    in_place = set()
    for leaf, out in zip(leaves, outs, strict=True):
        if leaf is None and not isinstance(out, _ndarray):
            continue
        if not (alike(leaf, out) and is_writable_array(out) and is_contiguous(out)):
            return False
        in_place.add(leaf is out)
        spans.append((array_address(out), array_nbytes(out)))
        if leaf is not out and is_contiguous(leaf):
            spans.append((array_address(leaf), array_nbytes(leaf)))
    spans.sort()
    return len(in_place) < 2 and all(sum(a) <= b[0] for a, b in pairwise(spans))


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
        view = room_for(out, array)
        if is_contiguous(view) and not touches(view, own.owner):
            later, out = out, view.reshape(array.shape)
        else:
            later, out = out, None
    home: Payload = _home(collective, array, own, out)
    partial: ArrayPartial = array_partial(collective, kernel, own, home)
    partial.out = later
    return partial


def _is_same_memory(array: Any, out: Any) -> cython.bint:
    if not is_writable_array(out) or array_address(out) != array_address(array):
        return False
    return is_contiguous(out) and is_contiguous(array) and alike(array, out)


def _fits_straight(array: Any, out: Any) -> cython.bint:
    if not (is_writable_array(out) and is_contiguous(out) and alike(array, out)):
        return False
    return out is array or not touches(array, out)


def _own(collective: Collective, array: Any) -> Payload:
    if is_contiguous(array):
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
    if kind is tuple:
        return tuple([_captured(entry) for entry in value])
    payload: Payload = encode(value)
    own: Payload = allocate(payload.form, payload.meta, payload.nbytes)
    offset: cython.Py_ssize_t = 0
    while offset < payload.nbytes:
        own.write(offset, payload.locate(offset), payload.run(offset))
        offset += payload.run(offset)
    return decode(own)
