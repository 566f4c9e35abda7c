"""Take nests apart and put them together again. A nest is a dict, list or tuple of values."""

import copy
from typing import Any

import numpy as np

from actormpi.base.errors import ArgumentTypeError


def children(value: object) -> dict[Any, Any] | None:
    """Return a nest's entries by key or index, or `None` for a leaf."""
    if isinstance(value, dict):
        return value if type(value) is dict else dict(value)
    return dict(enumerate(value)) if isinstance(value, (list, tuple)) else None


def rebuild(nest: Any, values: list[Any]) -> Any:
    """Return a nest of the same type and keys as `nest`, holding `values`."""
    kind = type(nest)
    if kind is dict:
        return dict(zip(nest, values, strict=True))
    if isinstance(nest, dict):
        result = copy.copy(nest)
        for key, value in zip(nest, values, strict=True):
            result[key] = value
        return result
    return getattr(kind, "_make", kind)(values)


def outs_of(out: object, nest: Any) -> dict[Any, Any]:
    """Return, by the keys of `nest`, the parts of an `out` that mirrors it or is `None`."""
    keys = nest.keys() if isinstance(nest, dict) else range(len(nest))
    if out is None:
        return dict.fromkeys(keys)
    outs = children(out)
    if outs is None or outs.keys() != set(keys):
        raise ArgumentTypeError(
            f"out is {describe(out)}, but the value is {describe(nest)}. "
            "Give out the same structure."
        )
    return outs


def describe(value: object) -> str:
    """Name a value's type and structure, for an error message."""
    if isinstance(value, (np.ndarray, np.generic)):
        return f"{value.dtype}{list(value.shape) if isinstance(value, np.ndarray) else ''}"
    kind = type(value).__name__
    if isinstance(value, dict):
        keys = [repr(key)[:40] for key, _ in zip(value, range(9), strict=False)]
        return f"a {kind} with the keys [{', '.join(keys[:8] + ['...'] * (len(keys) > 8))}]"
    return f"a {kind} of {len(value)}" if isinstance(value, (list, tuple)) else f"the type {kind}"
