"""What all of MPI's objects share.

As in C, an object is a handle: copies of it share one state, and freeing makes only that very
object null.
"""

from __future__ import annotations

from typing import Any, TypeVar

import cython

from actormpi.base.errors import MPIError
from actormpi.compat import errors
from actormpi.compat.error_classes import ERR_ARG

T = TypeVar("T", bound="Object")
CONSTANTS: dict[str, Any] = {}  # The predefined objects, by name.


class State:
    """The state of an object that has a name, attributes or an error handler."""

    name: Any
    attributes: Any
    errhandler: Any  # None stands for ERRORS_RETURN.


@cython.freelist(64)
@cython.cclass
class Object:
    _state: Any  # None in a null object.
    _kind = "OBJECT"  # As in the name of the null object.
    _error_class = ERR_ARG

    def __cinit__(self, source: Any = None) -> None:
        if source is not None:
            if not isinstance(source, Object) or source._kind != self._kind:
                raise TypeError(f"a {type(self).__name__} cannot be made from {source!r}.")
            self._state = source._state

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Refer to the same MPI object as the argument, or be null."""

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, Object) or other._kind != self._kind:
            return NotImplemented
        return self._state is other._state

    def __bool__(self) -> bool:
        return self._state is not None

    def __reduce__(self) -> Any:
        name = self._constant_name()
        if name is None:
            return self._reduce_own()
        return (constant, (name,)) if self is CONSTANTS[name] else (type(self), (CONSTANTS[name],))

    def free(self) -> None:
        """Free the object, unless it is null or predefined."""
        if self._constant_name() is None:
            self._release()
        else:
            self._clear()

    def _release(self) -> None:
        self.Free()  # type: ignore[attr-defined]

    def _clear(self) -> None:
        """Become null. The predefined objects themselves never do."""
        if self is not CONSTANTS.get(self._constant_name()):
            self._state = None

    def _reduce_own(self) -> Any:
        raise ValueError(f"only a predefined {type(self).__name__} can be pickled.")

    def _constant_name(self) -> Any:
        return f"{self._kind}_NULL" if self._state is None else _NAMES.get(id(self._state))

    def _live(self) -> Any:
        """Return the state, or raise if the object is null."""
        if self._state is None:
            raise errors.failure(
                self._error_class, f"this {type(self).__name__} is null, or has been freed."
            )
        return self._state

    def _live_own(self) -> Any:
        """Return the state of an object that the program may free."""
        state = self._live()
        if id(state) in _NAMES:
            raise errors.failure(self._error_class, f"MPI.{_NAMES[id(state)]} cannot be freed.")
        return state

    def _failed(self, error: Any) -> Any:
        """Run the error handler, and return the exception to raise if that returns."""
        error = errors.translate(error) if isinstance(error, MPIError) else error
        handler = getattr(self._state, "errhandler", None)
        if handler is not None:
            handler(self, error)
        return error

    @property
    def handle(self) -> Any:
        errors.refuse("handle", errors.NO_HANDLES)

    def py2f(self) -> Any:
        errors.refuse("py2f", errors.NO_HANDLES)

    def toint(self) -> Any:
        errors.refuse("toint", errors.NO_HANDLES)

    @classmethod
    def f2py(cls, arg: Any) -> Any:
        errors.refuse("f2py", errors.NO_HANDLES)

    @classmethod
    def fromint(cls, arg: Any) -> Any:
        errors.refuse("fromint", errors.NO_HANDLES)

    @classmethod
    def fromhandle(cls, handle: Any) -> Any:
        errors.refuse("fromhandle", errors.NO_HANDLES)


_NAMES: dict[Any, Any] = {}  # By the id of the state.


def wrap(kind: type[T], state: Any) -> T:
    """Return a new object with this state. A subclass's `__init__` does not run."""
    made = kind.__new__(kind)
    made._state = state
    return made


def predefine(kind: type[T], name: Any, state: Any) -> T:
    made = CONSTANTS[name] = wrap(kind, state)
    if state is not None:
        _NAMES[id(state)] = name
    return made


def constant(name: Any) -> Any:
    return CONSTANTS[name]
