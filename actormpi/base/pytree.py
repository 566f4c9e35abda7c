"""Take nests apart and put them together again. A nest is a dict, list or tuple of values."""

import copy
from typing import Any

import cython
import numpy as np

from actormpi.base.errors import ArgumentTypeError

DEEPEST = 100  # Compiled code recurses on the C stack, which nothing else guards.


def check_depth(value: object, room: cython.int) -> cython.int:
    """Refuse a nest that has more than `room` levels."""
    if isinstance(value, (dict, list, tuple)):
        if not room:
            raise ArgumentTypeError(
                f"the value is nested more than {DEEPEST} deep, or holds itself. Flatten it."
            )
        for entry in value.values() if isinstance(value, dict) else value:
            check_depth(entry, room - 1)
    return 0


def children(value: object) -> Any:
    """Return a nest's entries by key or index, or `None` for a leaf."""
    if isinstance(value, dict):
        return value if type(value) is dict else dict(value)
    return dict(enumerate(value)) if isinstance(value, (list, tuple)) else None


def rebuild(nest: Any, values: list[Any]) -> Any:
    """Return a nest of the same type and keys as `nest`, holding `values`."""
    kind = type(nest)
    if kind is list or kind is tuple:
        return kind(values)
    if not isinstance(nest, dict):
        return getattr(kind, "_make", kind)(values)
    result = nest.copy() if kind is dict else copy.copy(nest)
    index: cython.Py_ssize_t
    for index, key in enumerate(nest):
        result[key] = values[index]
    return result


def outs_of(out: Any, nest: Any) -> Any:
    """Return `out`, having checked that it has the keys or the length of `nest`."""
    if isinstance(nest, dict):
        if isinstance(out, dict) and out.keys() == nest.keys():
            return out
    elif isinstance(out, (list, tuple)) and len(out) == len(nest):
        return out
    raise ArgumentTypeError(
        f"out is {describe(out)}, but the value is {describe(nest)}. Give out the same structure."
    )


def describe(value: object) -> str:
    """Name a value's type and structure, for an error message."""
    if isinstance(value, (np.ndarray, np.generic)):
        return f"{value.dtype}{list(value.shape) if isinstance(value, np.ndarray) else ''}"
    kind = type(value).__name__
    if isinstance(value, dict):
        keys = [repr(key)[:40] for key, _ in zip(value, range(9), strict=False)]
        return f"a {kind} with the keys [{', '.join(keys[:8] + ['...'] * (len(keys) > 8))}]"
    return f"a {kind} of {len(value)}" if isinstance(value, (list, tuple)) else f"one {kind}"
