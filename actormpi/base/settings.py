"""The one table of tunable settings.

Each field of `Settings`, in upper case behind `ACTORMPI_`, is an environment variable that gives
its default. Most are info keys too. A `Settings` is always valid: bad text is refused whole.
"""

import difflib
import os
import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

from actormpi.base.errors import ArgumentError, ArgumentTypeError, report

TREES = ("binomial", "in_order_binomial", "binary", "pipeline", "chain", "linear")
_TRUE = ("true", "yes", "on", "1")
_FALSE = ("false", "no", "off", "0")
_LARGEST = 1 << 60


def _choice(*names: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        name = re.sub(r"[-\s]+", "_", text)
        if name not in names:
            raise ValueError(f"one of {', '.join(names)}")
        return name

    return parse


def _flag(text: str) -> bool:
    if text not in _TRUE + _FALSE:
        raise ValueError("true or false (also yes or no, on or off, 1 or 0)")
    return text in _TRUE


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,4}", text) or not 1 <= int(text) <= 1024:
        raise ValueError("a whole number from 1 to 1024")
    return int(text)


def _size(text: str) -> int:
    if match := re.fullmatch(r"([0-9]{1,19})\s*(?:([kmg])(?:i?b)?|b)?", text):
        nbytes = int(match[1]) << 10 * " kmg".index(match[2] or " ")
        if nbytes <= _LARGEST:
            return nbytes
    raise ValueError("a number of bytes, such as 65536, 64k or 8MiB")


def _auto_or(parse: Callable[[str], object]) -> Callable[[str], object]:
    def parse_or_auto(text: str) -> object:
        try:
            return None if text == "auto" else parse(text)
        except ValueError as error:
            raise ValueError(f"auto or {error}") from None

    return parse_or_auto


def _setting(default: object, parse: Callable[[str], object], *, info: bool = True) -> Any:
    return field(default=default, metadata={"parse": parse, "info": info})


@dataclass(frozen=True)
class Settings:
    """The settings of one communicator, or the defaults of one actor."""

    bcast_algorithm: str = _setting("auto", _choice("auto", *TREES))
    reduce_algorithm: str = _setting("auto", _choice("auto", *TREES))
    allreduce_algorithm: str = _setting("auto", _choice("auto", "latency", "bandwidth", "tree"))
    segment_size: int | None = _setting(None, _auto_or(_size))
    max_send_requests: int = _setting(2, _count)
    max_recv_requests: int = _setting(3, _count)
    synchronous_send: bool = _setting(False, _flag)
    reduce_order: str = _setting("fixed", _choice("fixed", "arrival"))
    memory_budget: int = _setting(64 << 20, _size, info=False)
    progress_thread: bool = _setting(True, _flag, info=False)
    shm_copy: str = _setting("auto", _choice("auto", "ring", "cma"), info=False)
    oversubscribed: bool | None = _setting(None, _auto_or(_flag), info=False)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Self:
        """Return the defaults, changed by the `ACTORMPI_*` variables that are not blank."""
        changes = {}
        for key in _TABLE:
            variable = f"ACTORMPI_{key.upper()}"
            if text := environment.get(variable, "").strip():
                changes[key] = _parse(
                    _TABLE[key]["parse"], text, f"the environment variable {variable}"
                )
        return cls(**changes)

    def with_info(self, info: Mapping[str, object] | None) -> Self:
        """Return these settings changed by `info`. As in MPI, unknown keys are ignored."""
        changes = {}
        for key, value in info_items(info):
            if key in _INFO_KEYS:
                changes[key] = _parse(_TABLE[key]["parse"], value, f"the info key {key}")
            elif key in _TABLE:
                report(f"{key} is not an info key and is ignored. Set ACTORMPI_{key.upper()}.")
            elif near := difflib.get_close_matches(key, _INFO_KEYS, n=1, cutoff=0.8):
                report(f"the unknown info key {key!r} is ignored. Did you mean {near[0]!r}?")
        return replace(self, **changes) if changes else self

    @cached_property
    def digest(self) -> int:
        """A hash of `info()` that is the same in every process."""
        return zlib.crc32(repr(self.info()).encode())

    def info(self) -> dict[str, str]:
        """Return every info key with its value, as text that `with_info` accepts."""
        values = ((key, getattr(self, key)) for key in _INFO_KEYS)
        return {key: "auto" if value is None else str(value).lower() for key, value in values}


_TABLE = {setting.name: setting.metadata for setting in fields(Settings)}
_INFO_KEYS = [key for key, row in _TABLE.items() if row["info"]]


def info_items(info: Mapping[str, object] | None) -> list[tuple[str, str]]:
    """Return an info's keys, without case or blanks, and its values as text."""
    if info is None:
        return []
    if not isinstance(info, Mapping) or not all(isinstance(key, str) for key in info):
        raise ArgumentTypeError(
            f"info must be a mapping with strings as keys, not {info!r}.", "ERR_INFO"
        )
    return [(key.strip().lower(), str(value)) for key, value in info.items()]


def parse_flag(text: str, origin: str) -> bool:
    """Read a boolean as every setting does. `origin` names the setting in the error."""
    return bool(_parse(_flag, text, origin))


def _parse(parse: Callable[[str], object], text: str, origin: str) -> Any:
    try:
        return parse(text.strip().lower())
    except ValueError as error:
        raise ArgumentError(f"{origin} is {text!r}. Give {error}.", "ERR_INFO_VALUE") from None
