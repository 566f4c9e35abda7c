"""Take pytrees apart and put them together again: dicts, lists and tuples, nested at will."""

import copy
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.array_types import view_of

from actormpi.base.errors import ArgumentTypeError

MAX_DEPTH = 100  # Compiled code recurses on the C stack, which nothing else guards.


def is_container(value: object) -> cython.bint:
    """Say whether `value` is an inner node. scipy's `dok_array` is a dict, but a leaf."""
    if isinstance(value, dict):
        return type(value) is dict or not hasattr(type(value), "shape")
    return isinstance(value, (list, tuple))


def check_depth(value: Any, levels: cython.int) -> cython.int:
    """Refuse a pytree that has more than so many levels."""
    if is_container(value):
        if not levels:
            raise ArgumentTypeError(
                f"the value is nested more than {MAX_DEPTH} deep, or holds itself. Flatten it."
            )
        for entry in value.values() if isinstance(value, dict) else value:
            check_depth(entry, levels - 1)
    return 0


def children(value: Any) -> Any:
    """Return a container's entries by key or index, or `None` for a leaf."""
    if not is_container(value):
        return None
    if isinstance(value, dict):
        return value if type(value) is dict else dict(value)
    return dict(enumerate(value))


def rebuild(container: Any, values: list[Any]) -> Any:
    """Return a container of the same type and keys, holding `values`."""
    kind = type(container)
    if kind is list or kind is tuple:
        return kind(values)
    if not isinstance(container, dict):
        return getattr(kind, "_make", kind)(values)
    result = container.copy() if kind is dict else copy.copy(container)
    index: cython.Py_ssize_t
    for index, key in enumerate(container):
        result[key] = values[index]
    return result


def check_structure(out: Any, value: Any) -> cython.int:
    """Raise unless both are containers, with the same keys or the same length."""
    if isinstance(value, dict):
        if isinstance(out, dict) and out.keys() == value.keys():
            return 0
    elif is_container(value) and isinstance(out, (list, tuple)) and len(out) == len(value):
        return 0
    raise ArgumentTypeError(
        f"out is {describe(out)}, but the value is {describe(value)}. Give out the same structure."
    )


def describe(value: Any) -> str:
    """Name a value's type and structure, for an error message."""
    kind = type(value).__name__
    if isinstance(value, np.generic):
        return str(value.dtype)
    array = value if isinstance(value, np.ndarray) else view_of(value)
    if array is not None:
        return f"{'' if type(value) is np.ndarray else kind + ' '}{array.dtype}{list(array.shape)}"
    if not is_container(value):
        return f"one {kind}"
    if not isinstance(value, dict):
        return f"a {kind} of {len(value)}"
    keys = [repr(key)[:40] for key, _ in zip(value, range(9), strict=False)]
    return f"a {kind} with the keys [{', '.join(keys[:8] + ['...'] * (len(keys) > 8))}]"
