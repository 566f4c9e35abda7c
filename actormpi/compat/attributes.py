"""Names, cached attributes and error handlers, for the classes that have them."""

from __future__ import annotations

import functools
import itertools
import sys
import traceback
from collections.abc import Callable
from typing import Any, TypeVar, cast

from actormpi.base.errors import MPIError
from actormpi.compat import errors
from actormpi.compat.constants import KEYVAL_INVALID, MAX_OBJECT_NAME
from actormpi.compat.error_classes import ERR_ERRHANDLER, ERR_KEYVAL, ERR_OTHER
from actormpi.compat.errors import failure
from actormpi.compat.objects import CONSTANTS, Object, predefine, wrap

F = TypeVar("F", bound=Callable[..., Any])
Callback = Callable[[Any, int, Any], Any]

# A freed key stays, since objects may still hold attributes under it.
_keys: dict[int, tuple[str, Callback | bool | None, Callback | None]] = {}
_numbers = itertools.count(100)


def handled(method: F) -> F:
    """Have a method's native errors go to its object's error handler, as `MPI.Exception`."""

    @functools.wraps(method)
    def translating(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *args, **kwargs)
        except MPIError as error:
            own = isinstance(self, Object)
            raise (self._failed(error) if own else errors.translate(error)) from None

    return cast(F, translating)


def call_back(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call the user's function. If it raises, show that, and fail as MPI would."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        traceback.print_exc()
        if isinstance(error, errors.Exception):
            raise
        raise failure(ERR_OTHER, f"a callback raised {error!r}.") from error


class Attributed(Object):
    """An object with a name and attributes."""

    def Get_name(self) -> str:
        return f"MPI_{self._kind}_NULL" if self._state is None else self._state.name or ""

    def Set_name(self, name: str) -> None:
        self._live().name = name[: MAX_OBJECT_NAME - 1]

    name = property(Get_name, Set_name)

    @classmethod
    def Create_keyval(
        cls,
        copy_fn: Callback | bool | None = None,
        delete_fn: Callback | None = None,
        nopython: bool = False,
    ) -> int:
        keyval = next(_numbers)
        _keys[keyval] = cls._kind, copy_fn, delete_fn
        return keyval

    @classmethod
    def Free_keyval(cls, keyval: int) -> int:
        cls._check_key(keyval)
        return KEYVAL_INVALID

    def Get_attr(self, keyval: int) -> Any:
        attributes = self._live().attributes or {}
        if keyval in (predefined := self._predefined_attributes()):
            return predefined[keyval]
        self._check_key(keyval)
        return attributes.get(keyval)

    def Set_attr(self, keyval: int, attrval: Any) -> None:
        self.Delete_attr(keyval)
        self._state.attributes = {**(self._state.attributes or {}), keyval: attrval}

    def Delete_attr(self, keyval: int) -> None:
        attributes = self._live().attributes or {}
        self._check_key(keyval)
        if keyval in attributes:
            try:
                if delete := _keys[keyval][2]:
                    call_back(delete, self, keyval, attributes[keyval])
            finally:
                attributes.pop(keyval, None)

    def _predefined_attributes(self) -> dict[int, Any]:
        return {}

    def _copy_attributes(self) -> dict[int, Any]:
        """Return the attributes of a duplicate."""
        if not self._state.attributes:
            return {}
        copies = {}
        for keyval, value in list(self._state.attributes.items()):
            if copy := _keys[keyval][1]:
                copies[keyval] = value if copy is True else call_back(copy, self, keyval, value)
        return {keyval: value for keyval, value in copies.items() if value is not NotImplemented}

    def _delete_attributes(self) -> None:
        while self._state.attributes:
            Attributed.Delete_attr(self, next(reversed(self._state.attributes)))

    @classmethod
    def _check_key(cls, keyval: int) -> None:
        if keyval not in _keys or _keys[keyval][0] != cls._kind:
            raise failure(ERR_KEYVAL, f"{keyval} is no key from {cls.__name__}.Create_keyval.")


class Errhandler(Object):
    """What happens when a call fails. The state is a function of the object and the error."""

    _kind, _error_class = "ERRHANDLER", ERR_ERRHANDLER

    def Free(self) -> None:
        self._live()
        self._clear()


def _return(subject: Object, error: errors.Exception) -> None:
    """Let the exception be raised."""


def _abort(subject: Object, error: errors.Exception) -> None:
    traceback.print_stack()
    print(error, file=sys.stderr)
    CONSTANTS["COMM_WORLD"].Abort(error.error_class)


ERRHANDLER_NULL = predefine(Errhandler, "ERRHANDLER_NULL", None)
ERRORS_RETURN = predefine(Errhandler, "ERRORS_RETURN", _return)
ERRORS_ARE_FATAL = predefine(Errhandler, "ERRORS_ARE_FATAL", _abort)
ERRORS_ABORT = predefine(Errhandler, "ERRORS_ABORT", functools.partial(_abort))


class Handling(Object):
    """An object with an error handler."""

    @classmethod
    def Create_errhandler(cls, errhandler_fn: Callable[[Any, int], None]) -> Errhandler:
        return wrap(Errhandler, lambda subject, error: errhandler_fn(subject, error.error_code))

    def Get_errhandler(self) -> Errhandler:
        return wrap(Errhandler, self._handler_state().errhandler or _return)

    def Set_errhandler(self, errhandler: Errhandler) -> None:
        self._handler_state().errhandler = errhandler._live()

    def Call_errhandler(self, errorcode: int) -> None:
        (self._handler_state().errhandler or _return)(self, errors.Exception(errorcode))

    def _handler_state(self) -> Any:
        return self._live()
