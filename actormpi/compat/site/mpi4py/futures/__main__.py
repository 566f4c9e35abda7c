"""`python -m mpi4py.futures app.py`: rank 0 runs the program, and the others run its tasks."""

import os
import sys
from collections.abc import Callable, Container
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import actormpi
from actormpi.compat.comm import COMM_WORLD

from ..run import run_command_line, set_abort_status
from . import pool

_USAGE = "usage: python -m mpi4py.futures (FILE | -m MODULE | -c CODE | -) [ARGUMENTS]"
_WORKER = "__worker__"  # The script's `__name__` on a worker, so that its guarded part is left out.


class _AnyName:
    def __contains__(self, name: object) -> bool:
        return True


class _ScriptExecutor(actormpi.Executor):
    """Sends the script's functions by name, so that they see the globals of their worker."""

    async def _shared_names(self, *_: Any) -> Container[str]:
        return _AnyName()


def _stand_in(name: str, find: Callable[[], ModuleType]) -> None:
    """Make `name` a module whose attributes are those of `find()`."""

    def attribute(wanted: str) -> Any:
        if wanted.startswith("__"):
            raise AttributeError(wanted)
        return getattr(find(), wanted)

    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name])["__getattr__"] = attribute


def _load_script(args: list[str]) -> ModuleType:
    """Run the script on a worker, once a task refers to it."""
    module = ModuleType(_WORKER)
    if args[0] == "-m":
        spec = find_spec(args[1])
        if spec and spec.submodule_search_locations is not None:
            spec = find_spec(f"{args[1]}.__main__")
        assert spec and spec.origin
        module.__file__, module.__package__ = spec.origin, spec.parent
    else:
        module.__file__ = args[0]
    stand_in = sys.modules["__main__"]
    sys.modules["__main__"] = sys.modules[_WORKER] = module
    try:
        with open(module.__file__, "rb") as source:
            exec(compile(source.read(), module.__file__, "exec"), vars(module))
    except BaseException:
        sys.modules["__main__"] = stand_in  # Each task is to fail with the script's own error.
        raise
    return module


def main() -> None:
    args = sys.argv[1:]
    if (
        not args
        or args in (["-m"], ["-c"])
        or (args[0][0] == "-" and args[0] not in ("-m", "-c", "-"))
    ):
        sys.exit(_USAGE)
    has_script = args[0] not in ("-c", "-")
    comm = COMM_WORLD
    if has_script and comm.rank == 0:
        _stand_in(_WORKER, lambda: sys.modules["__main__"])
    elif has_script:
        sys.argv[:] = args[args[0] == "-m" :]
        if args[0] != "-m":
            args[0] = os.path.abspath(args[0])
            sys.path.insert(0, os.path.dirname(os.path.realpath(args[0])))
        _stand_in("__main__", lambda: _load_script(args))
    try:
        with pool.serving(comm, 0, _ScriptExecutor if has_script else actormpi.Executor) as served:
            if served:
                pool.shared.append(served)
                run_command_line(args)
    except BaseException as error:
        set_abort_status(error)
        raise


if __name__ == "__main__":
    main()
