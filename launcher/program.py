"""Run the user's program in a freshly forked process, as `python` itself would have."""

import builtins
import faulthandler
import os
import pickle
import runpy
import signal
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import ModuleType

from actormpi.base import shipped
from actormpi.base.errors import ArgumentTypeError
from actormpi.compat import activation
from actormpi.runtime.supervision import complete_short_writes, tell, tell_failure, tell_uncaught

from .job import Kind
from .thread_counts import follow_environment


def preload(kind: Kind, networked: bool) -> None:
    """Import, once for the host, what each of its processes would import."""
    if kind != "command":
        import actormpi.api.running

        if networked:
            import actormpi.transport.tcp_link  # noqa: F401
        if os.environ.get("ACTORMPI_MPI4PY") == "1":
            activation.preload()
    if kind == "call":
        from . import pickle_main  # noqa: F401

        if "PYTEST_CURRENT_TEST" in os.environ:  # The call is then part of a test module.
            with suppress(ImportError):
                from . import pytest_plugin  # noqa: F401


def run_program(kind: Kind, argv: list[str], call: int | None) -> None:
    """Run to the end of the main thread."""
    if kind == "command":
        _exec_command(argv)
    if random := sys.modules.get("numpy.random"):
        random.seed()
    tell_uncaught()
    complete_short_writes()
    follow_environment()
    faulthandler.enable()
    sys.argv = list(argv)
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        try:
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            if kind == "script":
                _run_script(argv[0])
            elif kind == "module":
                sys.path.insert(0, os.getcwd())
                # `python -m` calls this. The public run_module gives `__main__` up too soon.
                runpy._run_module_as_main(argv[0])  # type: ignore[attr-defined]
            elif call is not None:
                _run_call(call)
        except BaseException:
            # The program has unwound, so an interrupt now would only cut its error report short.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            raise
    except BaseException as error:
        tell_failure(error)
        raise


def _exec_command(argv: list[str]) -> None:
    os.environ.setdefault("PYTHONFAULTHANDLER", "1")
    # Python ignores the first two, and that would outlast the exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"actormpi: cannot run {argv[0]}: {error.strerror}", file=sys.stderr)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _run_script(path: str) -> None:
    # runpy.run_path would give `__main__` up before threads and `atexit` are done with it.
    file = os.path.join(os.getcwd(), path)
    sys.path.insert(0, os.path.dirname(os.path.realpath(file)))
    main = sys.modules["__main__"]
    loader = SourceFileLoader("__main__", file)
    vars(main).update(__file__=file, __cached__=None, __loader__=loader, __builtins__=builtins)
    with open(file, "rb") as source:
        code = compile(source.read(), file, "exec", dont_inherit=True)
    exec(code, vars(main))


def _run_call(descriptor: int) -> None:
    """Run what `launch` pickled, and send the results back."""
    from actormpi.api.running import run_hosted

    # Opening it anew gives this process a file position of its own.
    with open(f"/proc/self/fd/{descriptor}", "rb") as file:
        os.close(descriptor)
        sys.path[:] = pickle.load(file)
        main, args = pickle.load(file)
    results = run_hosted(main, args)
    try:
        payload = shipped.dumps(results)
    except Exception as error:
        raise ArgumentTypeError(
            f"the result of main cannot be pickled ({error}). Return plain data or arrays."
        ) from error
    tell("returned", payload=payload)
