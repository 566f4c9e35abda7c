"""Pickle an executor's tasks and their outcomes, each by itself, so that a bad one fails alone.

Code travels by name where the other side has it, and otherwise by value, through cloudpickle.
Large arrays stay outside the pickle, and are sent from where they lie.
"""

import pickle
import sys
import traceback
from collections.abc import Callable, Container
from contextlib import suppress
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakSet

import cloudpickle
import numpy as np

from actormpi.base import pickling
from actormpi.base.errors import ArgumentTypeError, MPIError

# A pickle, or a pickle and its large arrays.
Pickled = bytes | tuple[bytes, list[Any]]
# A task: its function, and its positional and keyword arguments.
PickledTask = tuple[Pickled, Pickled]

_SMALL_MAX_BYTES = 4096
_complete_classes: WeakSet[type] = WeakSet()


class Raised(NamedTuple):
    """The outcome of a task that has failed. Its text travels even if its exception cannot."""

    error: Pickled | None
    headline: str
    traceback: str


class RemoteTraceback(Exception):
    """The traceback of a task's exception, as its worker saw it."""


class TaskPickler(pickling.ArrayPickler, cloudpickle.Pickler):  # type: ignore[misc]
    """`shared` holds the names in `__main__` that all ranks have. One thread may use it."""

    def __init__(self, shared: Container[str]) -> None:
        super().__init__()
        self._shared = shared

    def pack(self, value: object, what: str) -> Pickled:
        try:
            self.dump(value)
            pickled = b"".join(self.pieces)
            return (pickled, self.apart[:]) if self.apart else pickled
        except Exception as error:
            raise ArgumentTypeError(f"{what} cannot be pickled: {error}") from error
        finally:
            self.pieces.clear()
            self.apart.clear()
            self.memo = {}  # Unlike `clear_memo`, this also shrinks it after a large value.

    def pack_error(self, error: BaseException) -> Raised:
        pickled = None
        with suppress(ArgumentTypeError):
            pickled = self.pack(error, "an exception")
        shown = traceback.TracebackException.from_exception(error)
        del shown.stack[:1]  # The worker's own frame.
        return Raised(pickled, next(shown.format_exception_only()).strip(), "".join(shown.format()))

    def reducer_override(self, value: Any) -> Any:
        reduction = pickling.ArrayPickler.reducer_override(self, value)
        if reduction is not NotImplemented or self._is_shared(value):
            return reduction
        reduction = cloudpickle.Pickler.reducer_override(self, value)
        if isinstance(value, type) and reduction is not NotImplemented and len(reduction) == 6:
            _complete_classes.add(value)
            create, arguments, state, _, _, set_state = reduction
            return create, arguments, (set_state, state), None, None, _complete_class
        return reduction

    def _is_shared(self, value: object) -> bool:
        if not isinstance(value, FunctionType | type) or value.__module__ != "__main__":
            return False
        path = value.__qualname__.split(".")
        found: object = sys.modules["__main__"]
        for name in path:
            found = getattr(found, name, None)
        return found is value and path[0] in self._shared


def _complete_class(cls: type, filling: tuple[Callable[[type, Any], object], Any]) -> None:
    """Fill a class in only once: one that comes back in a result must not be overwritten."""
    if cls not in _complete_classes:
        set_state, state = filling
        set_state(cls, state)
        _complete_classes.add(cls)


def is_small(pickled: object) -> bool:
    return type(pickled) is bytes and len(pickled) <= _SMALL_MAX_BYTES


def unpack(pickled: Pickled, copy: bool = False) -> Any:
    """Return the value. With `copy`, it shares no array with what was pickled."""
    if isinstance(pickled, bytes):
        return pickle.loads(pickled)
    data, arrays = pickled
    arrays = [np.array(array, order="C", copy=copy or None) for array in arrays]
    return pickle.loads(data, buffers=[array.reshape(-1).view(np.uint8) for array in arrays])


def unpack_error(raised: Raised, rank: int) -> BaseException:
    error: BaseException = MPIError(f"the task raised an unpicklable {raised.headline}")
    if raised.error is not None:
        with suppress(Exception):
            error = unpack(raised.error)
    # An exception may be a frozen dataclass.
    object.__setattr__(
        error, "__cause__", RemoteTraceback(f"on rank {rank}\n{raised.traceback.rstrip()}")
    )
    return error
