"""MPI's error classes and codes, and the exception that carries one."""

from __future__ import annotations

import functools
import operator
from typing import Any, NoReturn, SupportsIndex

from actormpi.base.errors import MPIError
from actormpi.compat import error_classes
from actormpi.compat.error_classes import ERR_ARG, ERR_LASTCODE, ERR_OTHER, ERR_UNKNOWN, SUCCESS

CLASSES: dict[str, int] = {
    name: code for name, code in vars(error_classes).items() if name.isupper()
}
_classes = {code: code for code in CLASSES.values()}  # The class of each code.
_strings = {code: f"MPI_{name}" for name, code in CLASSES.items()}

NO_HANDLES = "actormpi is no MPI library, so it has no handle that C or Fortran could use"
NO_SPAWN = "a job's ranks are fixed when it starts. Start them all with `actormpi run -n`"
NO_INTERCOMMS = "actormpi has no intercommunicators. Use Split or Create_group"


@functools.total_ordering
class Exception(RuntimeError):
    """An MPI error. It compares as its code, and its text says what went wrong."""

    def __init__(self, ierr: SupportsIndex = SUCCESS, /) -> None:
        code = operator.index(ierr)
        self.error_code = code if code >= SUCCESS else ERR_UNKNOWN
        self.error_class = _classes.get(self.error_code, ERR_UNKNOWN)
        self.error_string = _strings.get(self.error_code, "")
        super().__init__(self.error_code)

    def Get_error_code(self) -> int:
        return self.error_code

    def Get_error_class(self) -> int:
        return self.error_class

    def Get_error_string(self) -> str:
        return self.error_string

    def __int__(self) -> int:
        return self.error_code

    def __bool__(self) -> bool:
        return self.error_code != SUCCESS

    def __hash__(self) -> int:
        return hash(self.error_code)

    def __eq__(self, other: object) -> bool:
        return other == self.error_code

    def __lt__(self, other: Any) -> bool:
        return self.error_code < int(other)

    def __str__(self) -> str:
        return self.error_string

    def __repr__(self) -> str:
        return f"MPI.Exception({self.error_code})"


def failure(code: int, cause: str) -> Exception:
    """Return an exception of this class whose text also gives the cause."""
    error = Exception(code)
    error.error_string += f": {cause}"
    return error


def translate(error: MPIError) -> Exception:
    """Return a native error as mpi4py would raise it."""
    translated = failure(CLASSES.get(error.error_class, ERR_OTHER), str(error))
    translated.__context__ = error  # By this the launcher tells a failure from its effects.
    translated.__suppress_context__ = True
    return translated


def refuse(call: str, reason: str) -> NoReturn:
    raise NotImplementedError(f"{call} is not available: {reason}.")


def unavailable(call: str, reason: str) -> Any:
    """Return a function, to serve as a method too, that raises `NotImplementedError`."""

    def refusing(*args: object, **kwargs: object) -> NoReturn:
        refuse(call, reason)

    refusing.__name__, refusing.__doc__ = call, f"Not available: {reason}."
    return refusing


def last_used_code() -> int:
    return max(_classes.values())


def Get_error_class(errorcode: int) -> int:
    if errorcode not in _classes:
        raise failure(ERR_ARG, f"{errorcode} is no error code.")
    return _classes[errorcode]


def Get_error_string(errorcode: int) -> str:
    Get_error_class(errorcode)
    return _strings.get(errorcode, "")


def Add_error_class() -> int:
    code = max(_classes) + 1
    _classes[code] = code
    return code


def Add_error_code(errorclass: int) -> int:
    code = max(_classes) + 1
    _classes[code] = Get_error_class(errorclass)
    return code


def Add_error_string(errorcode: int, string: str) -> None:
    _strings[_added(errorcode)] = string


def Remove_error_string(errorcode: int) -> None:
    _strings.pop(_added(errorcode), None)


def Remove_error_code(errorcode: int) -> None:
    if _added(errorcode) in _strings:
        raise failure(ERR_ARG, f"remove the string of {errorcode} first.")
    del _classes[errorcode]


def Remove_error_class(errorclass: int) -> None:
    if list(_classes.values()).count(_added(errorclass)) > 1:
        raise failure(ERR_ARG, f"remove the codes of the class {errorclass} first.")
    Remove_error_code(errorclass)


def _added(code: int) -> int:
    if code <= ERR_LASTCODE or code not in _classes:
        raise failure(ERR_ARG, f"{code} is no error class or code that this program has added.")
    return code
