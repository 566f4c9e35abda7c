"""Pickle a call for processes that have the caller's `sys.path` and none of its modules."""

import linecache
import marshal
import os
import sys
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

from actormpi.base import shipped
from actormpi.base.errors import ArgumentTypeError


def ship(call: object, file: IO[bytes]) -> dict[str, object]:
    """Write `call`. Code that a new process could not import travels by value; return that."""
    pickler = _Pickler(file)
    try:
        pickler.dump(_Call(call, pickler.table))
    except Exception as error:
        raise ArgumentTypeError(
            f"main or an argument cannot be pickled ({error}). "
            "Create sockets, locks and the like inside main."
        ) from error
    finally:
        for module in pickler.by_value:
            cloudpickle.unregister_pickle_by_value(module)
    return pickler.table


class _Call:
    """Unpickles as the call. The table is pickled after the call, whose pickling fills it."""

    def __init__(self, call: object, table: dict[str, object]) -> None:
        self._arguments = call, table

    def __reduce__(self) -> tuple[Any, ...]:
        return shipped.adopt, self._arguments


class _Pickler(cloudpickle.Pickler):
    """cloudpickle takes any loaded module to be importable; pytest's often are not."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.by_value: list[ModuleType] = []
        self.table: dict[str, object] = {}
        self._checked = {"__main__", *cloudpickle.list_registry_pickle_by_value()}

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):
            # cloudpickle drops the file's name, and with it the lines of a traceback.
            return _load_code, (marshal.dumps(obj), linecache.getlines(obj.co_filename))
        if not isinstance(obj, FunctionType | type):
            return NotImplemented
        if obj.__module__ not in self._checked:
            self._checked.add(obj.__module__)
            module = sys.modules.get(obj.__module__)
            if module is not None and not _importable(module):
                cloudpickle.register_pickle_by_value(module)
                self.by_value.append(module)
        reduced = super().reducer_override(obj)
        if reduced is not NotImplemented:
            self.table[os.urandom(8).hex()] = obj
        return reduced


def _load_code(marshalled: bytes, lines: list[str]) -> CodeType:
    """Return the code, and make its source known: that of a notebook's cell is in no file."""
    code: CodeType = marshal.loads(marshalled)
    linecache.cache[code.co_filename] = (sum(map(len, lines)), None, lines, code.co_filename)
    return code


def _importable(module: ModuleType) -> bool:
    """Return whether importing the module's name would find its file again."""
    file = getattr(module, "__file__", None)
    if module.__name__.partition(".")[0] in sys.stdlib_module_names or not file:
        return True
    if not file.endswith(".py"):
        return True
    name, path, origin = "", None, None
    for part in module.__name__.split("."):
        name = f"{name}.{part}" if name else part
        specs = (finder.find_spec(name, path) for finder in sys.meta_path)
        if (spec := next(filter(None, specs), None)) is None:
            return False
        path, origin = list(spec.submodule_search_locations or ()), spec.origin
    return bool(origin == file)
