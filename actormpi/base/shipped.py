"""The classes and functions that `launch` has sent to its ranks by value.

The caller and every rank have their own copy of each, under one key. Pickles between them hold
only that key: a second copy would be another class, or would overwrite the state of the first.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_by_key: dict[str, object] = {}
keys: dict[int, str] = {}  # By `id`. Only a rank has any: it alone may send keys.


def find(key: str) -> object:
    """Return this process's copy of a class or function. Pickles refer to this."""
    return _by_key[key]


def adopt(call: object, table: dict[str, object]) -> object:
    """In a rank, enter what has arrived together with `call`, and return `call`."""
    _by_key.update(table)
    keys.update({id(code): key for key, code in table.items()})
    return call


@contextmanager
def originals(table: dict[str, object]) -> Iterator[None]:
    """In the caller, let results that are unpickled meanwhile find the objects in `table`."""
    _by_key.update(table)
    try:
        yield
    finally:
        for key in table:
            del _by_key[key]


def dumps(value: object) -> bytes:
    """Pickle a rank's result or exception for the caller. Code new to it travels by value."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, obj: object) -> Any:
            return (find, (keys[id(obj)],)) if id(obj) in keys else super().reducer_override(obj)

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()
