"""The rules for `out=`: what may serve as one, and how a value fits into it."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actormpi.base.errors import ArgumentError, ArgumentTypeError, TruncationError


def as_out(out: Any) -> Any:
    """Return `out` as a writable `ndarray`, or as dicts, lists and tuples of them."""
    if isinstance(out, dict):
        return {key: as_out(leaf) for key, leaf in out.items()}
    if isinstance(out, list | tuple):
        leaves = [as_out(leaf) for leaf in out]
        return leaves if isinstance(out, list) else tuple(leaves)
    try:
        if isinstance(out, np.ndarray):
            array = np.asarray(out)
        elif hasattr(out, "__dlpack__"):
            array = np.from_dlpack(out, copy=False)
        else:
            array = np.asarray(memoryview(out))
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise ArgumentTypeError(
            f"out must be an array, a writable buffer or a CPU tensor, and this "
            f"{type(out).__name__} cannot serve: {error}",
            "ERR_BUFFER",
        ) from error
    if not array.flags.writeable:
        raise ArgumentError(
            f"out is a read-only {type(out).__name__}. Pass a writable one, or leave out unset.",
            "ERR_BUFFER",
        )
    return array


def fit(out: NDArray[Any], dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Return the view of `out` that an array of this dtype and shape fills."""
    if out.dtype != dtype:
        raise ArgumentTypeError(
            f"the data has dtype {dtype}, but out has {out.dtype}. Nothing is converted: "
            "pass an out of the same dtype, or leave it unset."
        )
    if out.shape == shape:
        return out
    count = math.prod(shape)
    if out.ndim == 1 and len(out) >= count:
        return out if len(out) == count else out[:count]
    raise TruncationError(
        f"data of shape {shape} ({count * dtype.itemsize} bytes) does not fit into out, of shape "
        f"{out.shape} ({out.nbytes} bytes). Pass an out of that shape or a long enough 1-D one, "
        "or leave it unset."
    )


def fill(out: Any, value: Any) -> Any:
    """Copy `value` into what `as_out` returned, and return the filled views."""
    if isinstance(out, np.ndarray):
        array = _as_array(value)
        view = fit(out, array.dtype, array.shape)
        view[...] = array.reshape(view.shape)
        return view
    if isinstance(out, dict):
        if isinstance(value, dict) and value.keys() == out.keys():
            return {key: fill(out[key], leaf) for key, leaf in value.items()}
    elif isinstance(value, list | tuple) and len(value) == len(out):
        return type(out)(map(fill, out, value))
    raise ArgumentTypeError(
        f"the data, a {type(value).__name__}, does not have the structure of out, a "
        f"{type(out).__name__} of {len(out)}. Give out the same keys or length, or leave it unset."
    )


def _as_array(value: Any) -> NDArray[Any]:
    """Return an array of all that `value` holds, or raise."""
    if not hasattr(value, "mask"):
        if isinstance(value, np.ndarray | np.generic | int | float | complex):
            return np.asarray(value)
        if hasattr(value, "__dlpack__"):
            return np.from_dlpack(value)
        with suppress(TypeError):
            return np.asarray(memoryview(value))
    raise ArgumentTypeError(
        f"the data is a {type(value).__name__}, which cannot be received into an array. "
        "Leave out unset."
    )


def may_overlap(data: object, out: object) -> bool:
    """Say whether filling `out` could change `data`. Containers are not searched."""
    if isinstance(data, np.ndarray) and isinstance(out, np.ndarray):
        return bool(np.may_share_memory(data, out))
    return True
