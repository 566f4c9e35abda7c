"""Run a program as `python` would, and end the whole job if it fails."""

import os
import runpy
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from actormpi.compat.rc import rc

_USAGE = "usage: python -m mpi4py [--version] [-rc NAME=VALUE,...] (FILE | -m MODULE | -c CODE | -)"


def run_command_line(args: Sequence[str] | None = None) -> None:
    """Run a script, `-m module`, `-c code` or `-`, with the arguments after it."""
    first, *rest = sys.argv[1:] if args is None else args
    if first == "-m":
        sys.argv[:] = rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first in ("-c", "-"):
        source = sys.stdin.read() if first == "-" else rest.pop(0)
        sys.argv[:] = [first, *rest]
        main = sys.modules["__main__"] = type(sys)("__main__")
        exec(compile(source, "<string>", "exec"), vars(main))
    else:
        sys.argv[:] = [first, *rest]
        sys.path.insert(0, os.path.dirname(os.path.realpath(first)))
        runpy.run_path(first, run_name="__main__")


def set_abort_status(status: Any) -> None:
    """Have the exit abort the job, if `status` (a number or an exception) tells of a failure."""
    if isinstance(status, SystemExit):
        status = status.code
    elif isinstance(status, KeyboardInterrupt):
        status = 130
    if (environment := sys.modules.get("actormpi.compat.environment")) is not None:
        environment._set_abort_status(
            status if isinstance(status, int) else int(status is not None)
        )


def main() -> None:
    args = sys.argv[1:]
    while args[:1] in (["-rc"], ["--rc"]) and len(args) > 1:
        for name, _, value in (entry.partition("=") for entry in args[1].split(",")):
            rc(**{name.strip(): value})  # This refuses an unknown name.
            os.environ[f"MPI4PY_RC_{name.strip().upper()}"] = value
        del args[:2]
    if args[:1] in (["--version"], ["-version"]):
        print("mpi4py", import_module("mpi4py").__version__)
    elif args[:1] == ["--mpi-lib-version"]:
        print(import_module("actormpi.compat.environment").Get_library_version())
    elif args[:1] in (["-h"], ["--help"]):
        print(_USAGE)
    elif not args or args in (["-m"], ["-c"]) or (args[0][0] == "-" and args[0] not in "-m -c"):
        sys.exit(_USAGE)
    else:
        try:
            run_command_line(args)
        except BaseException as error:
            set_abort_status(error)
            raise


if __name__ == "__main__":
    main()
