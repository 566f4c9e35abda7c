"""`MPI.Status`: where a message came from, and how long it is."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.actormpi.compat.specs import type_of

from actormpi.compat.constants import ANY_SOURCE, ANY_TAG, UNDEFINED


class Status:
    source: int
    tag: int
    error: int
    count: int  # Bytes.
    cancelled: bool

    def __cinit__(self, status: Any = None) -> None:
        self._fill(ANY_SOURCE, ANY_TAG, 0)
        if status is not None:
            if not isinstance(status, Status):
                raise TypeError(f"a Status cannot be made from {status!r}.")
            self.__setstate__(status.__getstate__())

    def Get_source(self) -> Any:
        return self.source

    def Set_source(self, source: Any) -> None:
        self.source = source

    def Get_tag(self) -> Any:
        return self.tag

    def Set_tag(self, tag: Any) -> None:
        self.tag = tag

    def Get_error(self) -> Any:
        return self.error

    def Set_error(self, error: Any) -> None:
        self.error = error

    def Is_cancelled(self) -> Any:
        return self.cancelled

    def Set_cancelled(self, flag: Any) -> None:
        self.cancelled = flag

    def Get_count(self, datatype: Any = None) -> Any:
        """Return how many of `datatype` (by default, bytes) came, or UNDEFINED if one is cut."""
        size: cython.Py_ssize_t = 1 if datatype is None else type_of(datatype).size
        return 0 if not size else UNDEFINED if self.count % size else self.count // size

    def Get_elements(self, datatype: Any) -> Any:
        found = type_of(datatype).elements_in(self.count)
        return found if found == found else UNDEFINED

    def Set_elements(self, datatype: Any, count: Any) -> None:
        self.count = count * type_of(datatype).size // type_of(datatype).elements()

    def __eq__(self, other: Any) -> Any:
        return isinstance(other, Status) and self.__getstate__() == other.__getstate__()

    def __reduce__(self) -> Any:
        return type(self), (), self.__getstate__()

    def __getstate__(self) -> Any:
        names = ("source", "tag", "error", "count", "cancelled")
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: Any) -> None:
        for name, value in state.items():
            setattr(self, name, value)

    def _fill(self, source: cython.long, tag: cython.long, nbytes: cython.Py_ssize_t) -> None:
        self.source, self.tag, self.count, self.error, self.cancelled = (
            source,
            tag,
            nbytes,
            0,
            False,
        )


def report(status: Any, native: Any) -> cython.int:
    """Copy a native status, or with None an empty one, into the user's if there is one."""
    if status is not None:
        own: Status = status
        if native is None:
            own._fill(ANY_SOURCE, ANY_TAG, 0)
        else:
            own._fill(native.source, native.tag, native.nbytes)
    return 0
