"""Pickle values so that the arrays inside them arrive writable and, if large, uncopied."""

from __future__ import annotations

import pickle
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actormpi.base.errors import ArgumentTypeError

APART_FROM = 8192  # Bytes from which an array travels beside the pickle.
MOST_APART = 2000  # Their sizes must fit into a frame's meta.
# Stands for each such array. numpy's own buffers would refuse strided and datetime arrays,
# and would carry a read-only flag across.
_PLACEHOLDER = pickle.PickleBuffer(bytearray(1))
_ndarray = np.ndarray


class _Pickler(pickle.Pickler):
    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.apart: list[NDArray[Any]] = []
        file = SimpleNamespace(write=self.pieces.append)
        super().__init__(file, 5, buffer_callback=lambda buffer: buffer is not _PLACEHOLDER)

    def reducer_override(self, value: Any) -> Any:
        if type(value) is _ndarray:
            return NotImplemented if value.dtype.hasobject else self._reduce_array(value)
        if type(value) is memoryview:
            return memoryview, (np.array(value),)
        if isinstance(value, type) and _came_by_value(value):
            import cloudpickle

            return pickle.loads, (cloudpickle.dumps(value),)
        return NotImplemented

    def _reduce_array(self, array: NDArray[Any]) -> Any:
        dtype = array.dtype.char if array.dtype.isbuiltin == 1 and array.nbytes else array.dtype
        if not array.nbytes:
            return np.empty, (array.shape, dtype)
        fortran = array.flags.fnc
        ordered = array.T if fortran else array
        storage: pickle.PickleBuffer | bytearray = _PLACEHOLDER
        if array.nbytes >= APART_FROM and len(self.apart) < MOST_APART:
            self.apart.append(ordered)
        else:
            storage = bytearray(ordered.tobytes())
        return np.ndarray, (array.shape, dtype, storage, 0, None, "F" if fortran else "C")


def _came_by_value(kind: Any) -> bool:
    """Say whether `launch` brought this class from a script or notebook that is not here."""
    return kind.__module__ == "__main__" and not hasattr(
        sys.modules["__main__"], kind.__qualname__.partition(".")[0]
    )


_idle: list[_Pickler] = []


def dump(value: object) -> tuple[Any, ...]:
    """Return a pickle, and the arrays whose bytes `pickle.loads` needs as `buffers`."""
    pickler = _idle.pop() if _idle else _Pickler()
    try:
        pickler.dump(value)
    except Exception as error:
        raise ArgumentTypeError(
            f"cannot send this {type(value).__name__}, because it cannot be pickled: {error}. "
            "Send arrays, plain data, or instances of importable classes."
        ) from error
    pieces: list[Any] = pickler.pieces
    pickled: bytes = b"".join(pieces)
    apart: list[Any] = pickler.apart
    if apart:
        pickler.apart = []
    # Clearing costs as much as the largest memo so far, so only small ones are reused.
    if len(pickled) < 2048:
        pieces.clear()
        pickler.clear_memo()
        _idle.append(pickler)
    return pickled, apart
