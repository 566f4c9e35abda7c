"""`MPI.Info`: hints, as strings by key."""

from __future__ import annotations

import os
import sys
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from actormpi.compat.error_classes import ERR_ARG, ERR_INFO, ERR_INFO_NOKEY
from actormpi.compat.errors import failure
from actormpi.compat.objects import Object, predefine, wrap

Items = Mapping[str, str] | Iterable[tuple[str, str]]


class Info(Object):
    """It also serves as a dict, and a null one as an empty dict that cannot change."""

    _kind, _error_class = "INFO", ERR_INFO

    @classmethod
    def Create(cls, items: Info | Items | None = None) -> Self:
        info = wrap(cls, {})
        Info.update(info, () if items is None else items)
        return info

    @classmethod
    def Create_env(cls, args: Sequence[str] | None = None) -> Self:
        return wrap(cls, dict(INFO_ENV._state))

    def Free(self) -> None:
        self._live_own()
        self._state = None

    def Dup(self) -> Self:
        return wrap(type(self), dict(self._live()))

    def Get(self, key: str) -> str | None:
        value: str | None = self._live().get(key)
        return value

    def Set(self, key: str, value: str) -> None:
        if not isinstance(key, str | bytes) or not isinstance(value, str | bytes):
            raise TypeError(f"an Info holds strings, not {key!r}: {value!r}.")
        self._live()[os.fsdecode(key)] = os.fsdecode(value)

    def Delete(self, key: str) -> None:
        if self._live().pop(key, None) is None:
            raise failure(ERR_INFO_NOKEY, f"this Info has no key {key!r}.")

    def Get_nkeys(self) -> int:
        return len(self._live())

    def Get_nthkey(self, n: int) -> str:
        if not 0 <= n < self.Get_nkeys():
            raise failure(ERR_ARG, f"this Info has {len(self)} keys, so none is number {n}.")
        return self.keys()[n]

    def __len__(self) -> int:
        return len(self._entries())

    def __contains__(self, key: object) -> bool:
        return key in self._entries()

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __getitem__(self, key: str) -> str:
        return self._entries()[key]

    def __setitem__(self, key: str, value: str) -> None:
        self.update({key: value})

    def __delitem__(self, key: str) -> None:
        del self._entries()[key]

    def get(self, key: str, default: str | None = None) -> str | None:
        return self._entries().get(key, default)

    def keys(self) -> list[str]:
        return list(self._entries())

    def values(self) -> list[str]:
        return list(self._entries().values())

    def items(self) -> list[tuple[str, str]]:
        return list(self._entries().items())

    def update(self, items: Info | Items = (), **kwds: str) -> None:
        if not self:
            raise KeyError("a null Info cannot take keys.")
        for key, value in dict(items, **kwds).items():
            self.Set(key, value)

    def pop(self, key: str, *default: str) -> str:
        return self._entries().pop(key, *default)

    def popitem(self) -> tuple[str, str]:
        return self._entries().popitem()

    def copy(self) -> Self:
        return self.Dup() if self else wrap(type(self), None)

    def clear(self) -> None:
        self._entries().clear()

    def _entries(self) -> dict[str, str]:
        return {} if self._state is None else self._state

    def _reduce_own(self) -> Any:
        return wrap, (type(self), self._state)


INFO_NULL = predefine(Info, "INFO_NULL", None)
INFO_ENV = predefine(Info, "INFO_ENV", {"command": sys.executable, "host": os.uname().nodename})


def hints(info: Info | None, known: Container[str]) -> dict[str, str]:
    """Return the entries that a native call knows. MPI ignores all others."""
    return {key: value for key, value in (info.items() if info else ()) if key in known}
