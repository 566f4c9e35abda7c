"""The rules for `out=`: what may serve as one, how a value fits into it, and what it overlaps.

Nothing is converted, and nothing but `out`'s own elements and fields is written. Only
`check_out` and `fill` run code of the user's classes.
"""

from __future__ import annotations

import datetime
import math
import numbers
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.array_types import has_own_rules, label_of, restore, view_of
from cython.cimports.actormpi.base.arrays import (
    alike,
    array_address,
    array_end,
    array_nbytes,
    array_start,
    copy_elements,
    is_c_ordered,
    is_writable_array,
)
from cython.cimports.actormpi.base.pytree import (
    MAX_DEPTH,
    check_depth,
    check_structure,
    children,
    is_container,
    rebuild,
)

from actormpi.base.array_types import as_writable, check_data, elements_of
from actormpi.base.errors import ArgumentError, ArgumentTypeError, TruncationError
from actormpi.base.pytree import describe
from actormpi.base.strided import slabs

COPY_STEP_BYTES = cython.declare(cython.Py_ssize_t, 1 << 20)
DEFERRED_MIN_BYTES = cython.declare(cython.Py_ssize_t, 8 << 10)
OVERLAP_MAX_WORK: Any = 10_000  # Candidates that numpy may try before we assume an overlap.
_IMMUTABLE = (int, float, str, bytes, np.generic, datetime.date, datetime.timedelta, numbers.Number)
_ndarray = cython.declare(type, np.ndarray)


def check_out(out: Any, placeholders: cython.bint = False) -> Any:
    """Return `out` as `fill` takes it: None, a writable array, or containers of them.

    With `placeholders`, a leaf may also be None or immutable, as in an operand that is its own
    `out`. Such a leaf is not filled.
    """
    if out is None or is_writable_array(out):
        return out
    check_depth(out, MAX_DEPTH)
    return _checked(out, placeholders)


@cython.cfunc
def _checked(out: Any, placeholders: cython.bint) -> Any:
    if is_writable_array(out):
        return out
    if not is_container(out):
        is_placeholder = placeholders and (out is None or isinstance(out, _IMMUTABLE))
        return out if is_placeholder else as_writable(out)
    if isinstance(out, dict):
        return {key: _checked(leaf, placeholders) for key, leaf in out.items()}
    leaves = [_checked(leaf, placeholders) for leaf in out]
    return leaves if isinstance(out, list) else tuple(leaves)


def as_out(out: Any) -> Any:
    """Check an `out` that will be written as plain memory, and return that as an `ndarray`."""
    checked = check_out(out)
    if checked is None or is_container(checked):
        raise ArgumentTypeError(f"one array is needed, not {describe(out)}.", "ERR_BUFFER")
    return as_plain(checked)


def as_plain(data: Any) -> Any:
    """Return data as an `ndarray` for a window, which holds nothing but elements."""
    if has_own_rules(data):
        raise ArgumentTypeError(
            f"a {type(data).__name__} may have a mask or units, which a window cannot hold. "
            "Pass np.asarray(array) for its bare elements."
        )
    check_data(data, False)
    array = None if is_container(data) else elements_of(data)
    return np.asarray(data) if array is None else array


def retyper(like: Any, filled: Any = None) -> Callable[[Any], Any] | None:
    """Return what gives a fetched `ndarray` the type of `like`, or None if it has that already.

    If `like` is an `out`, `filled` is the part of `as_out(like)` that is being fetched into.
    """
    if type(like) is _ndarray or view_of(like) is None:
        return None
    label = label_of(like)
    if filled is None:
        return lambda array: restore(label, array)
    part = like if tuple(like.shape) == filled.shape else like[: len(filled)]
    # After a cancelled wait, the elements come in a private array instead.
    return lambda array: part if array is filled else restore(label, array)


def fit(memory: Any, dtype: Any, shape: tuple[Any, ...]) -> Any:
    """Return the leading part of an `ndarray` that data of this dtype and shape fills."""
    if memory.dtype != dtype:
        raise ArgumentTypeError(
            f"the data has dtype {dtype}, but out has {memory.dtype}. Nothing is converted: "
            "pass an out of the same dtype, or leave it unset."
        )
    room = memory.shape
    if room == shape:
        return memory
    count = math.prod(shape)
    if len(room) == 1 and room[0] >= count:
        return memory if room[0] == count else memory[:count]
    if len(room) == len(shape) and room[1:] == shape[1:] and room[0] > shape[0]:
        return memory[: shape[0]]
    raise TruncationError(
        f"data of shape {shape} ({count * dtype.itemsize} bytes) does not fit into out, of shape "
        f"{room} ({memory.nbytes} bytes). Pass an out of that shape or a long enough 1-D one, "
        "or leave it unset."
    )


def filled_part(out: Any, memory: Any, view: Any) -> Any:
    """Return `view`, which `fit` cut from the `memory` of `out`, in the type of `out`."""
    return view if out is memory else out if view is memory else out[: len(view)]


def fill(out: Any, value: Any, copies: list[Any] | None = None) -> Any:
    """Copy `value` into what `check_out` returned, and return the filled parts of that.

    Given a list as `copies`, it leaves the large copies there, for `copy_some`.
    """
    if out is None or out is value:
        return value
    if type(out) is _ndarray and type(value) is _ndarray and alike(out, value):
        _copy(out, value, copies)
        return out
    if is_container(out):
        check_structure(out, value)
        parts = children(value)
        return rebuild(value, [fill(out[key], parts[key], copies) for key in parts])
    memory = _memory_of(out)
    if memory is None:
        if _memory_of(value) is None:
            return value
        raise ArgumentTypeError(
            f"out is {describe(out)}, but the value is {describe(value)}. Pass an array.",
            "ERR_BUFFER",
        )
    source = value if _have_same_rules(out, value) else elements_of(value)
    if source is None:
        raise ArgumentTypeError(
            f"the data is a {type(value).__name__}, which out, a {type(out).__name__}, cannot "
            "hold. Leave out unset, or pass one of the data's type."
        )
    view = fit(memory, source.dtype, source.shape)
    part = filled_part(out, memory, view)
    if has_own_rules(out):
        _assign(part, source if source.shape == view.shape else source.reshape(view.shape))
    else:
        _copy(view.reshape(source.shape), source, copies)
    return part


def copy_some(copies: list[Any]) -> cython.bint:
    """Do a bounded part of the copies that `fill` has left, and say whether all are done."""
    budget: cython.Py_ssize_t = COPY_STEP_BYTES
    while copies and budget > 0:
        target, source, start = copies.pop()
        stop = min(target.size, start + max(COPY_STEP_BYTES // target.itemsize, 1))
        if stop - start == target.size:
            copy_elements(target, source)
        else:
            for to, of in zip(slabs(target, start, stop), slabs(source, start, stop), strict=True):
                copy_elements(to, of)
        if stop < target.size:
            copies.append((target, source, stop))
        budget -= (stop - start) * target.itemsize
    return not copies


@cython.cfunc
def _copy(target: Any, source: Any, copies: list[Any] | None) -> cython.int:
    if is_same_memory(target, source):
        return 0
    if copies is None or array_nbytes(target) < DEFERRED_MIN_BYTES:
        return copy_elements(target, source)
    copies.append((target, source, 0))
    return 0


def _assign(out: Any, value: Any) -> None:
    try:
        out[...] = value
    except Exception as error:
        raise ArgumentTypeError(
            f"out, a {type(out).__name__}, refuses to be assigned the data: {error}"
        ) from error


def _have_same_rules(out: Any, value: Any) -> bool:
    """Say whether `out` understands what `value` holds beside its elements."""
    related = isinstance(out, type(value)) or isinstance(value, type(out))
    return related and has_own_rules(out) and has_own_rules(value)


@cython.cfunc
def _memory_of(value: Any) -> Any:
    if type(value) is not _ndarray and isinstance(value, _ndarray):
        return np.asarray(value)
    return view_of(value)


def overlaps(a: Any, b: Any) -> cython.bint:
    """Say whether two values may hold arrays that share memory.

    Two arrays are compared exactly, and those in containers by their bounds. An object that
    could hide an array is taken to overlap.
    """
    if a is None or b is None:
        return False
    if isinstance(a, _ndarray) and isinstance(b, _ndarray):
        if array_start(a) >= array_end(b) or array_start(b) >= array_end(a):
            return False
        if is_c_ordered(a) and is_c_ordered(b):
            return array_nbytes(a) > 0 and array_nbytes(b) > 0
        return bool(np.may_share_memory(np.asarray(a), np.asarray(b), OVERLAP_MAX_WORK))
    spans: list[Any] = []
    if not (_add_spans(a, 0, spans, MAX_DEPTH) and _add_spans(b, 1, spans, MAX_DEPTH)):
        return True
    ends = [0, 0]
    for start, end, side in sorted(spans):
        if start < ends[1 - side]:
            return True
        ends[side] = max(ends[side], end)
    return False


def are_apart(arrays: list[Any]) -> bool:
    """Say whether the bounds of no two of these arrays overlap."""
    spans: list[Any] = []
    _add_spans(arrays, 0, spans, MAX_DEPTH)
    return all(first[1] <= second[0] for first, second in pairwise(sorted(spans)))


def is_same_memory(a: Any, b: Any) -> cython.bint:
    """Say whether two `ndarray`s are the very same elements."""
    if a is b:
        return True
    if array_address(a) != array_address(b) or not alike(a, b):
        return False
    return (is_c_ordered(a) and is_c_ordered(b)) or a.strides == b.strides


def refuse_partial_overlap(operand: Any, out: Any) -> None:
    """Raise unless `out` is the very elements of an operand, or apart from them."""
    operand, out = _memory_of(operand), _memory_of(out)
    if alike(operand, out) and not is_same_memory(operand, out) and overlaps(operand, out):
        raise ArgumentError(
            "out overlaps an operand in part. Pass the operand itself, or separate memory.",
            "ERR_BUFFER",
        )


@cython.cfunc
def _add_spans(value: Any, side: object, spans: list[Any], depth: cython.int) -> cython.bint:
    """List the bounds of the arrays in `value`. False means that it may hold others too."""
    if is_container(value):
        for entry in value.values() if isinstance(value, dict) else value:
            if not depth or not _add_spans(entry, side, spans, depth - 1):
                return False
        return True
    memory = _memory_of(value)
    if memory is None:
        return value is None or isinstance(value, _IMMUTABLE)
    if array_nbytes(memory):
        spans.append((array_start(memory), array_end(memory), side))
    return not memory.dtype.hasobject
