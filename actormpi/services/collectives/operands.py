"""Turn a reduction's `data` and `out` into partials, and sign the collective with their form.

Arrays that go through a kernel are borrowed, and reduced where they lie straight into `out`.
All other values are copied at the call. Which way a value takes depends only on what has been
signed, so ranks that agree on the signature run the same algorithm.
"""

from __future__ import annotations

import copy
import functools
import numbers
import zlib
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.array_types import label_of, restore, view_of
from cython.cimports.actormpi.base.arrays import (
    alike,
    array_address,
    array_nbytes,
    dtype_code,
    dtype_of,
    empty_like,
    fingerprint,
    is_c_ordered,
    is_contiguous,
)
from cython.cimports.actormpi.base.codec import allocate, decode, encode
from cython.cimports.actormpi.base.native import copy as copy_bytes
from cython.cimports.actormpi.base.out_buffers import check_out, fill, fit, is_same_memory, overlaps
from cython.cimports.actormpi.base.payload import of_array, of_function, of_parts
from cython.cimports.actormpi.base.pytree import (
    MAX_DEPTH,
    check_depth,
    check_structure,
    is_container,
    rebuild,
)
from cython.cimports.actormpi.services.collectives.collective import transcribe
from cython.cimports.actormpi.services.collectives.partial import array_partial, value_partial
from cython.cimports.actormpi.services.collectives.scratch import scratch

from actormpi.actor.filling import copy_in_steps
from actormpi.base import locations
from actormpi.base.array_types import LONG_DOUBLE_BITS, check_data, dtypes_in, empty
from actormpi.base.errors import ArgumentTypeError
from actormpi.base.kernel import Kernel
from actormpi.base.ops import Op
from actormpi.base.out_buffers import are_apart
from actormpi.base.payload import Payload
from actormpi.base.pytree import describe
from actormpi.base.strided import copy_range
from actormpi.services.collectives.collective import Collective
from actormpi.services.collectives.partial import ArrayPartial, Partial, ValuePartial

# Arrays of a pytree that are smaller than this on average travel faster packed together.
PACK_MAX_BYTES = cython.declare(cython.Py_ssize_t, 16 << 10)
# A strided array up to this size is reduced in a contiguous copy, which is faster.
STRIDED_COPY_MAX_BYTES = cython.declare(cython.Py_ssize_t, 4 << 20)
# MINLOC's and MAXLOC's pairs of larger arrays are reduced as records, segment by segment.
WHOLE_PAIR_MAX_BYTES = cython.declare(cython.Py_ssize_t, 64 << 10)
_ndarray, _generic = np.ndarray, np.generic


def operand(
    collective: Collective, data: Any, out: Any, wanted: cython.bint, prefix: cython.bint = False
) -> Partial:
    """Return the partial for `data`. `wanted` says that this rank will ask for the result.

    In a `prefix` reduction, as with one rank, rank 0's operand is itself a result.
    """
    op: Op | None = collective.op
    assert op is not None
    lone: cython.bint = collective.context.rank == 0 and (prefix or collective.context.size == 1)
    out = out if wanted else None
    if (type(data) is float or type(data) is int) and out is None and not lone:
        op.check(data)
        return value_partial(collective, op, data, None)
    array = op.elements(data)
    if _has_kernel(array):
        return _of_array(collective, op, data, array, check_out(out, True), wanted, lone)
    if not op.is_leaf(data) or _large_columns(op, data) is not None:
        check_depth(data, MAX_DEPTH)
        bundle: Bundle = Bundle.__new__(Bundle)
        bundle.collective, bundle.lone = collective, lone
        if bundle.split(data, out, wanted):
            return bundle
    return value_partial(collective, op, _captured(op, data, lone), check_out(out, True))


def parts_of(partial: Partial) -> list[Partial]:
    """Return what an algorithm has to reduce, one after the other."""
    return cython.cast(Bundle, partial).parts if isinstance(partial, Bundle) else [partial]


async def deliver(whole: Partial) -> Any:
    """Return `whole.result()`, and let the loop run during long copies into `out`."""
    copies: list[Any] = []
    result = whole.result(copies)
    if copies:
        done = await copy_in_steps(whole.collective, copies)
        return result if done else whole.result()
    return result


class Leaf:
    value: Any
    out: Any  # As `check_out` returns it.
    array: Any  # The elements of `value`, if they go through a kernel,
    target: Any  # and those of `out` in the same shape, if that is plain memory.
    columns: list[Any] | None  # The two arrays of a large pair: the operand's, then the result's.
    label: Any  # The type of the result, or the types of a pair's.
    packed: cython.bint
    result_buffer: Payload | None  # Where an array's result is computed.
    offset: cython.Py_ssize_t  # In a packed buffer, or among the leaves that are not arrays.


class Bundle(Partial):
    """A pytree. Its arrays of each dtype make one partial, and its other leaves one more."""

    parts: list[Partial]
    tree: Any  # The caller's pytree as it was at the call, holding a `Leaf` for each leaf.
    leaves: list[Leaf]  # In an order that all ranks share.
    rest: ValuePartial | None
    lone: cython.bint

    def split(self, data: Any, out: Any, wanted: cython.bint) -> cython.bint:
        """Take `data` apart. False means that its keys have no order that all ranks share."""
        op: Op | None = self.collective.op
        assert op is not None
        self.leaves, self.parts = [], []
        try:
            self.tree = self._flatten(data, out)
        except _Unordered:
            return False
        groups: dict[Any, list[Leaf]] = {}
        others: Any = []
        leaf: Leaf
        for leaf in self.leaves:
            if leaf.array is not None:
                groups.setdefault(dtype_of(leaf.array), []).append(leaf)
            elif leaf.columns is not None:
                self._zip(leaf, wanted)
            else:
                leaf.offset = len(others)
                others.append(_captured(op, leaf.value, self.lone))
        straight = None
        for dtype, leaves in groups.items():
            nbytes: cython.Py_ssize_t = 0
            for leaf in leaves:
                nbytes += array_nbytes(leaf.array)
            if nbytes < PACK_MAX_BYTES * len(leaves):
                self._pack(op.kernel(dtype), leaves, nbytes)
            else:
                straight = _can_go_straight(self.leaves) if straight is None else straight
                self._join(op.kernel(dtype), leaves, wanted, straight)
        if others or not self.parts:
            # MINLOC would take a list of two leaves for one pair.
            others = others if op.elementwise else dict(enumerate(others))
            self.rest = value_partial(self.collective, op, others, None)
            self.parts.append(self.rest)
        return True

    def _flatten(self, value: Any, out: Any) -> Any:
        collective: Collective = self.collective
        assert collective.op is not None
        if collective.op.is_leaf(value):
            return self._leaf(value, check_out(out, True))
        collective.sign(len(value) << 1 | isinstance(value, dict))
        if out is not None:
            check_structure(out, value)
        if not isinstance(value, dict):
            indices = range(len(value))
            return rebuild(value, [self._flatten(value[i], out and out[i]) for i in indices])
        keys, digest = _order_of(tuple(value))
        collective.sign(digest)
        tree = value.copy() if type(value) is dict else copy.copy(value)
        for key in keys:
            tree[key] = self._flatten(value[key], out and out[key])
        return tree

    def _leaf(self, value: Any, out: Any) -> Leaf:
        collective: Collective = self.collective
        assert collective.op is not None
        leaf: Leaf = Leaf.__new__(Leaf)
        leaf.value, leaf.out = value, out
        array = collective.op.elements(value)
        if _has_kernel(array):
            leaf.array, leaf.label = array, _label(value)
            leaf.target = array if out is value else _target_in(out, array)
            collective.sign(_hash_of(array))
        else:
            leaf.columns = _large_columns(collective.op, value)
            collective.sign(0)
            for column in leaf.columns or ():
                collective.sign(_hash_of(column))
        self.leaves.append(leaf)
        return leaf

    def _pack(self, kernel: Kernel, leaves: list[Leaf], nbytes: cython.Py_ssize_t) -> cython.int:
        op: Op | None = self.collective.op
        assert op is not None
        packed: Payload = scratch(nbytes)
        offset: cython.Py_ssize_t = 0
        leaf: Leaf
        for leaf in leaves:
            array = op.alone(leaf.array) if self.lone and op.logical else leaf.array
            array = array if is_c_ordered(array) else array.copy()
            packed.write(offset, array_address(array), array_nbytes(array))
            leaf.result_buffer, leaf.offset, leaf.packed = packed, offset, True
            offset += array_nbytes(array)
        self.parts.append(array_partial(self.collective, kernel, packed, packed))
        return 0

    def _join(
        self, kernel: Kernel, leaves: list[Leaf], wanted: cython.bint, straight: cython.bint
    ) -> cython.int:
        collective: Collective = self.collective
        assert collective.op is not None
        truths: cython.bint = self.lone and collective.op.logical
        owns: list[Payload] = []
        result_buffers: list[Payload] = []
        leaf: Leaf
        for leaf in leaves:
            owns.append(_own(leaf.array, truths))
            if not wanted:
                continue
            if not straight or truths:
                leaf.result_buffer = _new_result_buffer(leaf.label, leaf.array)
            elif is_same_memory(leaf.array, leaf.target):
                leaf.result_buffer = owns[-1]
            else:
                leaf.result_buffer = of_array(leaf.target, True)
            result_buffers.append(leaf.result_buffer)
        own: Payload = collective.borrow(of_parts(owns))
        result_buffer: Payload | None = None
        if wanted:
            result_buffer = (
                own if result_buffers == owns else collective.borrow(of_parts(result_buffers))
            )
        self.parts.append(array_partial(collective, kernel, own, result_buffer))
        return 0

    def _zip(self, leaf: Leaf, wanted: cython.bint) -> cython.int:
        collective: Collective = self.collective
        assert collective.op is not None and leaf.columns is not None
        own: Payload = collective.borrow(_records(leaf.columns, True))
        if wanted:
            leaf.label = locations.labels_of(leaf.value)
            pairs = zip(leaf.label, leaf.columns, strict=True)
            leaf.columns = [empty(label, column.shape, column.dtype) for label, column in pairs]
            leaf.result_buffer = _records(leaf.columns, False)
        kernel: Kernel = collective.op.kernel(own.owner.dtype)
        self.parts.append(array_partial(collective, kernel, own, leaf.result_buffer))
        return 0

    def result(self, copies: list[Any] | None = None) -> Any:
        return self._rebuild(self.tree, copies)

    def _rebuild(self, tree: Any, copies: list[Any] | None) -> Any:
        if type(tree) is not Leaf:
            entries = tree.values() if isinstance(tree, dict) else tree
            return rebuild(tree, [self._rebuild(entry, copies) for entry in entries])
        leaf: Leaf = tree
        out = None if self.collective.released else leaf.out
        if leaf.result_buffer is None:
            assert self.rest is not None
            return fill(out, self.rest.value[leaf.offset], copies)
        if leaf.columns is not None:
            pair = [restore(leaf.label[index], leaf.columns[index]) for index in range(2)]
            return fill(out, rebuild(leaf.value, pair), copies)
        array = leaf.result_buffer.owner
        if leaf.packed:
            direct = out is not None and leaf.target is not None and is_contiguous(leaf.target)
            array = leaf.target if direct else empty_like(leaf.array)
            copy_bytes(
                array_address(array), leaf.result_buffer.locate(leaf.offset), array_nbytes(array)
            )
        return restore(leaf.label, array) if out is None else fill(out, array, copies)


class _Unordered(Exception):
    pass


@functools.lru_cache(256)
def _order_of(keys: tuple[Any, ...]) -> tuple[list[Any], int]:
    """Return a dict's keys in the order that all ranks share, and a hash of them."""
    by_name = {_name_of(key): key for key in keys}
    if len(by_name) < len(keys):
        raise _Unordered
    names = sorted(by_name)
    return [by_name[name] for name in names], zlib.crc32(",".join(names).encode())


def _name_of(key: Any) -> str:
    """Return a text that is the same for equal keys, such as 1, 1.0 and `np.int64(1)`."""
    if isinstance(key, str):
        return ascii(str.__str__(key))
    if isinstance(key, numbers.Integral | np.bool_):
        return hex(int(key))
    if isinstance(key, numbers.Real):
        return hex(int(key)) if float(key).is_integer() else repr(float(key))  # type: ignore[call-overload]
    if isinstance(key, tuple):
        return f"({','.join(map(_name_of, key))})"
    raise _Unordered


def _can_go_straight(leaves: list[Leaf]) -> bool:
    """Say whether each array can be reduced in its `out`: all in place, or all apart."""
    arrays: list[Any] = []
    in_place = set()
    leaf: Leaf
    for leaf in leaves:
        if leaf.array is None:
            arrays += leaf.columns or ()
            continue
        if leaf.target is None or not _stays(leaf.target):
            return False
        same = is_same_memory(leaf.array, leaf.target)
        in_place.add(same)
        arrays += [leaf.target] if same or not _stays(leaf.array) else [leaf.target, leaf.array]
    return len(in_place) < 2 and are_apart(arrays)


@cython.cfunc
def _of_array(
    collective: Collective,
    op: Op,
    data: Any,
    array: Any,
    out: Any,
    wanted: cython.bint,
    lone: cython.bint,
) -> ArrayPartial:
    kernel: Kernel = op.kernel(dtype_of(array))
    label: str = _label(data)
    collective.sign(_hash_of(array))
    target = array if out is data else _target_in(out, array)
    if target is not None and is_same_memory(array, target):
        array = target
    own: Payload = _own(array, lone and op.logical)
    if own.borrowed:
        collective.borrow(own)
    result_buffer: Payload | None = None
    if target is own.owner:
        result_buffer = own
    elif target is not None and _stays(target) and not (own.borrowed and overlaps(target, array)):
        result_buffer = collective.borrow(of_array(target, True))
    elif wanted:
        result_buffer = _new_result_buffer(label, array) if own.borrowed else own
    partial: ArrayPartial = array_partial(collective, kernel, own, result_buffer)
    partial.out, partial.label = out, label
    partial.in_place = out is data and target is own.owner
    return partial


@cython.cfunc
def _label(data: Any) -> str:
    """Return the type of an array's result, having checked that it may be reduced."""
    if type(data) is not _ndarray:
        check_data(data, True)
    return label_of(data)


@cython.cfunc
def _target_in(out: Any, array: Any) -> Any:
    """Check that a result like `array` fits. Return its place, if `out` is plain memory."""
    if out is None or (type(out) is _ndarray and alike(out, array)):
        return out
    memory = view_of(out)
    if memory is not None:
        return fit(memory, array.dtype, array.shape).reshape(array.shape)
    if not isinstance(out, _ndarray):
        cure = "Give out the same structure" if is_container(out) else "Pass an array"
        raise ArgumentTypeError(
            f"out is {describe(out)}, but the value is {describe(array)}. {cure}."
        )
    fit(np.asarray(out), array.dtype, array.shape)
    return None


@cython.cfunc
def _stays(array: Any) -> cython.bint:
    """Say whether an array is worked on where it lies."""
    return is_contiguous(array) or array_nbytes(array) > STRIDED_COPY_MAX_BYTES


@cython.cfunc
def _own(array: Any, truths: cython.bint) -> Payload:
    """Return the payload of an operand, or with `truths` one that has 1 for each nonzero."""
    if truths:
        return of_function(functools.partial(_read_truths, array), array.dtype, array.shape, True)
    return of_array(array, True) if _stays(array) else of_array(array.copy(), False)


def _read_truths(array: Any, start: int, flat: Any, store: bool) -> None:
    copy_range(np.atleast_1d(array), start, flat, store=False)
    np.not_equal(flat, 0, out=flat)


@cython.cfunc
def _new_result_buffer(label: str, array: Any) -> Payload:
    return of_array(empty(label, array.shape, array.dtype) if label else empty_like(array), False)


@cython.cfunc
def _large_columns(op: Op, value: Any) -> Any:
    columns = op.columns(value)
    if columns is None or array_nbytes(columns[0]) <= WHOLE_PAIR_MAX_BYTES:
        return None
    op.check(value)
    return columns


@cython.cfunc
def _records(columns: list[Any], borrowed: cython.bint) -> Payload:
    access = functools.partial(locations.copy_records, columns)
    return of_function(access, locations.record_dtype(columns), columns[0].shape, borrowed)


@cython.cfunc
def _has_kernel(array: Any) -> cython.bint:
    if dtype_code(array) >= 0:
        return True
    return type(array) is _ndarray and array.itemsize > 0 and not array.dtype.hasobject


@cython.cfunc
def _hash_of(array: Any) -> cython.size_t:
    """Return a number for an array's dtype and shape, the same in every process."""
    if dtype_code(array) >= 0:
        return fingerprint(array)
    described: cython.size_t = _hash_of_dtype(array.dtype, array.dtype.names)
    return fingerprint(array) + described


@functools.lru_cache(256)
def _hash_of_dtype(dtype: Any, names: Any) -> int:
    """`names` is for the cache's sake, since numpy takes `(int32, fields)` to equal int32."""
    is_long = any(part.char in "gG" for part in dtypes_in(dtype))
    layout = [(name, dtype.fields[name][1], str(dtype[name])) for name in names or ()]
    return zlib.crc32(ascii((layout or str(dtype), is_long and LONG_DOUBLE_BITS)).encode())


@cython.cfunc
def _captured(op: Op, value: Any, lone: cython.bint) -> Any:
    """Check an operand, and return a copy of it that the caller can no longer change."""
    op.check(value)
    return _copy_of(op.alone(value) if lone else value)


@cython.cfunc
def _copy_of(value: Any) -> Any:
    kind = type(value)
    if kind is float or kind is int or kind is str or kind is bool or kind is complex:
        return value
    if _has_kernel(value):
        return value.copy("K")
    if isinstance(value, _generic) and kind is not np.void:
        return value
    if kind is tuple and tuple not in map(type, value):
        return tuple([_copy_of(entry) for entry in value])
    payload: Payload = encode(value)
    own: Payload = allocate(payload.form, payload.meta, payload.nbytes)
    transcribe(payload, own)
    return decode(own)
