"""The pytest plugin: `@pytest.mark.ranks(4)` runs `async def test_x(comm)` on four ranks.

Invariant: pytest sees one ordinary coroutine function, which runs the whole job. An asyncio
plugin that claims the test runs it on the loop of its fixtures; otherwise it gets a new loop.

Every pytest run in this environment loads this module, so at import it needs nothing private
or recent of pytest and pluggy.
"""

from __future__ import annotations

import ast
import asyncio
import inspect
import os
import re
import signal
import sys
import threading
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import TYPE_CHECKING, Any

import pytest

import actormpi
from actormpi.transport.environment import TRANSPORTS

from .launching import RankTraceback, launch

if TYPE_CHECKING:
    from actormpi.runtime.rank import Rank

Test = Callable[..., Awaitable[object]]

_TRANSPORTS = ("inprocess", *TRANSPORTS)
_LAUNCH_OPTIONS = ("ranks_per_process", "survive")
_GRACE_SECONDS = 3.0  # A failed test has nothing to save, and the next one is waiting.
_USAGE = "ranks(*sizes, transport=None, ranks_per_process=1, survive=False)"
_OUTCOMES: dict[str, Any] = {"xfail": pytest.xfail, "fail": pytest.fail, "skip": pytest.skip}


@dataclass(eq=False)
class _Job:
    """Stands in for `comm`, which exists only inside the test's body and not in its fixtures."""

    size: int
    transport: str
    options: dict[str, Any]
    errors: list[Exception] = field(default_factory=list, repr=False)


class _Outcome(Exception):
    """Carries `pytest.fail` and its kin out of a rank: they are no `Exception`, nor picklable."""


def pytest_addoption(parser: pytest.Parser) -> None:
    text = f"transports for `ranks` tests that name none: some of {', '.join(_TRANSPORTS)}"
    parser.getgroup("actormpi").addoption("--ranks-transport", metavar="NAME[,NAME]", help=text)
    parser.addini("ranks_transport", text, type="args", default=["inprocess"])


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_USAGE}: run `async def test(comm)` on several ranks")
    config.pluginmanager.register(_ErrorRaiser())
    try:
        _default_transports(config)
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if (mark := metafunc.definition.get_closest_marker("ranks")) is None:
        return
    declared = [line for line in metafunc.config.getini("markers") if re.match(r"ranks\b", line)]
    if len(declared) > 1 and not _takes_comm(metafunc.function):
        return  # The project has a mark of its own by this name.
    try:
        jobs = _jobs(mark, metafunc)
    except ValueError as error:
        problem = f"{metafunc.definition.name}: {error}"
    else:
        several = len(mark.args) > 1
        ids = [f"{job.transport}-{job.size}" if several else job.transport for job in jobs]
        return metafunc.parametrize("comm", jobs, ids=ids)
    pytest.fail(problem, pytrace=False)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    if not isinstance(item, pytest.Function) or not _has_job(item):
        yield
        return
    test = item.obj

    async def run_job(comm: _Job, **fixtures: object) -> None:
        try:
            await _run_until_timeout(test, comm, fixtures)
        except Exception as error:
            comm.errors.append(error)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(item, "obj", run_job)
        yield


class _ErrorRaiser:
    """Raises a job's error once its loop has ended, so that the loop's frames are not shown."""

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        __tracebackhide__ = True
        job = getattr(item, "funcargs", {}).get("comm")
        if isinstance(job, _Job) and job.errors:
            raise _as_reported(job.errors.pop())


def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> None:
    """Supply a loop, unless another plugin has."""
    if _has_job(pyfuncitem) and inspect.iscoroutinefunction(run_job := pyfuncitem.obj):
        import uvloop

        pyfuncitem.obj = lambda **arguments: uvloop.run(run_job(**arguments))


def _has_job(item: pytest.Function) -> bool:
    return isinstance(item.funcargs.get("comm"), _Job)


def _takes_comm(test: Test) -> bool:
    return inspect.iscoroutinefunction(test) and "comm" in inspect.signature(test).parameters


def _jobs(mark: pytest.Mark, metafunc: pytest.Metafunc) -> list[_Job]:
    options = dict(mark.kwargs)
    named = options.pop("transport", None)
    if not _takes_comm(metafunc.function):
        raise ValueError("a test with the ranks mark must be `async def` and take `comm`.")
    if not mark.args or not all(type(size) is int and size > 0 for size in mark.args):
        raise ValueError(f"the ranks mark needs numbers of ranks, like ranks(4), not {mark.args}.")
    if unknown := sorted(options.keys() - _LAUNCH_OPTIONS):
        raise ValueError(f"the ranks mark has no option {unknown[0]!r}. It is {_USAGE}.")
    transports = _default_transports(metafunc.config) if named is None else _transports(named)
    return [_Job(size, transport, options) for transport in transports for size in mark.args]


def _default_transports(config: pytest.Config) -> list[str]:
    return _transports(config.getoption("ranks_transport") or config.getini("ranks_transport"))


def _transports(given: object) -> list[str]:
    text = " ".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    names = list(dict.fromkeys(text.lower().replace(",", " ").split()))
    if not names or not set(names) <= set(_TRANSPORTS):
        raise ValueError(f"the transport is {given!r}. Choose from {', '.join(_TRANSPORTS)}.")
    return names


async def _run_until_timeout(test: Test, job: _Job, fixtures: dict[str, object]) -> None:
    """Run the job. If pytest-timeout's alarm comes first, say what each rank was waiting for."""
    ranks: list[Rank] = []
    running = asyncio.create_task(_run(test, job, fixtures, ranks))
    with _alarm(interrupts_tasks=job.transport == "inprocess") as alarm:
        try:
            either: list[asyncio.Future[Any]] = [running, alarm]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not running.done():
                waits = _describe_in_process(ranks) if ranks else await _describe_processes()
                raise _Outcome("fail", f"{alarm.result()}\n{waits}")
        finally:
            running.cancel()
            await asyncio.wait([running])
    running.result()


@contextmanager
def _alarm(interrupts_tasks: bool) -> Iterator[asyncio.Future[str]]:
    """Give a future for the failure that SIGALRM's handler raises, which uvloop would only log.

    With `interrupts_tasks` it is still raised inside a running task, which may never yield.
    """
    loop = asyncio.get_running_loop()
    alarm: asyncio.Future[str] = loop.create_future()
    previous = signal.getsignal(signal.SIGALRM)
    if not callable(previous) or threading.current_thread() is not threading.main_thread():
        yield alarm
        return

    def handle(number: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        try:
            previous(number, frame)
        except pytest.fail.Exception as failure:
            if interrupts_tasks and asyncio.current_task(loop):
                raise
            loop.call_soon_threadsafe(alarm.set_result, str(failure.msg))

    signal.signal(signal.SIGALRM, handle)
    try:
        yield alarm
    finally:
        if signal.getsignal(signal.SIGALRM) is handle:
            signal.signal(signal.SIGALRM, previous)


def _describe_in_process(ranks: list[Rank]) -> str:
    from actormpi.runtime.diagnosis import describe_ranks
    from actormpi.runtime.inspect_socket import Answer

    from .report import report

    states = describe_ranks(ranks)
    return report([(None, Answer(os.getpid(), 0, len(ranks), states))], [])


async def _describe_processes() -> str:
    from .inspection import inspect_jobs

    try:
        return await asyncio.to_thread(inspect_jobs, os.getpid())
    except actormpi.ArgumentError:  # The job has ended meanwhile.
        return ""


async def _run(test: Test, job: _Job, fixtures: dict[str, object], ranks: list[Rank]) -> None:
    """Run the job, and enter those of its ranks that live in this process into `ranks`."""
    from actormpi.runtime.joining import calling_rank

    def run_here(comm: object) -> Awaitable[None]:
        ranks.append(calling_rank())
        return _run_rank(None, test, fixtures, comm)

    if job.transport == "inprocess":
        await actormpi.run_inprocess(run_here, job.size)
    else:
        main = partial(_run_rank, _Rewritten(sys.modules[test.__module__]), test, fixtures)
        await launch(main, job.size, transport=job.transport, grace=_GRACE_SECONDS, **job.options)


async def _run_rank(module: object, test: Test, fixtures: dict[str, object], comm: object) -> None:
    """Run the test on one rank. `module` comes first so that it is unpickled before the rest."""
    __tracebackhide__ = True
    try:
        await test(comm=comm, **fixtures)
    except (pytest.fail.Exception, pytest.skip.Exception) as outcome:
        kind = next(kind for kind, call in _OUTCOMES.items() if isinstance(outcome, call.Exception))
        raise _Outcome(kind, outcome.msg) from outcome


def _as_reported(error: Exception) -> BaseException:
    """Return a job's error without the launcher's frames, which would bury the rank's own."""
    remote = isinstance(error.__cause__, RankTraceback)
    if not isinstance(error, _Outcome):
        return error.with_traceback(None) if remote else error
    if not remote and error.__cause__:
        outcome = error.__cause__
    else:
        kind, message = error.args
        outcome = _OUTCOMES[kind].Exception(message, pytrace=remote)
        outcome.__cause__ = error.__cause__
    outcome.__notes__ = getattr(error, "__notes__", [])
    return outcome


@dataclass
class _Rewritten:
    """Unpickles as a test module whose assertions explain themselves; an import's would not."""

    module: ModuleType

    def __reduce__(self) -> tuple[Any, ...]:
        return _load, (self.module.__name__, _rewritten_code(inspect.getfile(self.module)))


@cache
def _rewritten_code(path: str) -> CodeType:
    from _pytest.assertion.rewrite import rewrite_asserts

    source = Path(path).read_bytes()
    tree = ast.parse(source, path)
    rewrite_asserts(tree, source, path)
    return compile(tree, path, "exec", dont_inherit=True)


def _load(name: str, code: CodeType) -> None:
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__package__ = code.co_filename, name.rpartition(".")[0]
    exec(code, vars(module))
