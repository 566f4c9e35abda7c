"""Pickle values so that the arrays inside them arrive writable and, if large, uncopied."""

from __future__ import annotations

import pickle
import sys
import threading
import traceback
from types import SimpleNamespace
from typing import Any

import numpy as np
from cython.cimports.actormpi.base.array_types import reduction_of
from cython.cimports.actormpi.base.arrays import dtype_code
from numpy.typing import NDArray

from actormpi.base.errors import ArgumentTypeError
from actormpi.base.shipped import find, keys

OUT_OF_BAND_MIN_BYTES = 8192  # Such an array travels beside the pickle, and is not copied.
OUT_OF_BAND_MAX_ARRAYS = 2000  # Their sizes must fit into a frame's meta.
# Stands for each such array. numpy's own buffers would refuse strided and datetime arrays,
# and would carry a read-only flag across.
_PLACEHOLDER = pickle.PickleBuffer(bytearray(1))
_ndarray = np.ndarray


class ArrayPickler(pickle.Pickler):
    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.apart: list[NDArray[Any]] = []
        file = SimpleNamespace(write=self.pieces.append)
        super().__init__(file, 5, buffer_callback=lambda buffer: buffer is not _PLACEHOLDER)

    def reducer_override(self, value: Any) -> Any:
        if type(value) is _ndarray and not value.dtype.hasobject:
            return self._reduce_array(value)
        if type(value) is memoryview:
            return memoryview, (np.array(value),)
        if keys and id(value) in keys:
            return find, (keys[id(value)],)
        return reduction_of(value)

    def _reduce_array(self, array: NDArray[Any]) -> Any:
        dtype = array.dtype.char if dtype_code(array) >= 0 else array.dtype
        if not array.nbytes:
            return np.empty, (array.shape, dtype)
        fortran = array.flags.fnc
        ordered = array.T if fortran else array
        storage: pickle.PickleBuffer | bytearray = _PLACEHOLDER
        if array.nbytes >= OUT_OF_BAND_MIN_BYTES and len(self.apart) < OUT_OF_BAND_MAX_ARRAYS:
            self.apart.append(ordered)
        else:
            storage = bytearray(ordered.tobytes())
        return np.ndarray, (array.shape, dtype, storage, 0, None, "F" if fortran else "C")


class _ScriptModule:
    """Stands in `sys.modules` for a script that runs in a plain dictionary."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.__dict__ = namespace


def _expose_profiled_script() -> None:
    """Make the script `__main__` under `python -m cProfile`, as newer Pythons do themselves.

    Otherwise pickle looks for the script's classes in the profiler's module.
    """
    runner = sys.modules["__main__"]
    if getattr(getattr(runner, "__spec__", None), "name", "") in ("cProfile", "profile", "trace"):
        for frame, _ in traceback.walk_stack(
            sys._current_frames()[threading.main_thread().ident or 0]
        ):
            if frame.f_globals.get("__name__") == "__main__" and frame.f_globals is not vars(
                runner
            ):
                sys.modules["__main__"] = _ScriptModule(frame.f_globals)  # type: ignore[assignment]
                return


_expose_profiled_script()
_idle: list[ArrayPickler] = []


def dump(value: object) -> tuple[Any, ...]:
    """Return a pickle, and the arrays whose bytes `pickle.loads` needs as `buffers`."""
    pickler = _idle.pop() if _idle else ArrayPickler()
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
