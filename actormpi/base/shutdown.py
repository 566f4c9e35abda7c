"""Let Python's shutdown free the program's globals, and so flush the files that it left open.

Compiled modules never free their C globals. Those lead to parts of the standard library, which
in turn hold the program's classes, and through their methods all of its globals.
"""

import sys
import typing
from types import ModuleType


def release_program() -> None:
    """Run at exit, after the program's own exit functions."""
    for clear_cache in typing._cleanups:  # type: ignore[attr-defined]
        clear_cache()
    # Python empties the globals of each module that is still alive at the end. With this
    # reference, a module of the program's lives for as long as anything holds its globals.
    for name, module in sys.modules.copy().items():
        if type(module) is ModuleType and (name == "__main__" or _is_programs(name, module)):
            vars(module)["__actormpi_self__"] = module


def _is_programs(name: str, module: ModuleType) -> bool:
    file = str(vars(module).get("__file__") or sys.prefix)
    installed = file.startswith((sys.prefix, sys.base_prefix))
    return not installed and name.partition(".")[0] != "actormpi"
