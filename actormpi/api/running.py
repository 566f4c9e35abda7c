"""Run a program's `main` for each rank that this process hosts.

Invariant: the first rank to fail stops its siblings, and its error is the one raised, even
if a `finally` block raised it after the ranks were cancelled.
"""

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import uvloop

from actormpi.actor.actor import Actor
from actormpi.api.session import Session
from actormpi.api.waitable import waitable
from actormpi.base.errors import ArgumentError, ArgumentTypeError, MPIError, RankFailedError
from actormpi.base.native import as_integer
from actormpi.runtime.interrupts import Interrupts, guard_ctrl_c
from actormpi.runtime.joining import current_rank, job_process
from actormpi.runtime.rank import Process, Rank
from actormpi.runtime.supervision import raised_in_cleanup, tell_failure
from actormpi.transport.environment import MAX_RANKS

T = TypeVar("T")
Main = Callable[..., Awaitable[T]]

_SWALLOWED = "main raised CancelledError, but was not cancelled. It awaited a cancelled task."


def run(main: Main[T], *args: Any) -> T:
    """Join the job, and run `main(comm, *args)` on uvloop for each rank of this process.

    Returns the lowest rank's result. Started without a launcher, the job has one rank.
    SIGINT and SIGTERM cancel `main`, so its `finally` blocks run.
    """
    ranks = _Ranks(main, args, hosted=True)
    results = _host(ranks)
    if ranks.exited:
        raise SystemExit
    return results[0]


def run_hosted(main: Main[T], args: tuple[Any, ...]) -> list[T]:
    """As `run`, but each rank has its own `args`, and the results of all are returned."""
    return _host(_Ranks(main, args, hosted=True, copy_args=True))


@waitable
async def run_inprocess(main: Main[T], n: int, *args: Any) -> list[T]:
    """Run `main(comm, *args)` on `n` actors in the running loop. Return their results by rank.

    Each rank gets its own copy of `args`. If one raises, the others are stopped and that first
    exception is raised here, with a note of its rank. Cancelling stops all ranks.
    """
    size = rank_count("n", n)
    process = Process(size, range(size))
    guard_ctrl_c(process)
    return await _Ranks(main, args, copy_args=True).run(process)


def rank_count(name: str, value: int) -> int:
    """Return `value` if a job can have that many ranks."""
    count = as_integer(value, name, "ERR_TYPE")
    if not 1 <= count <= MAX_RANKS:
        raise ArgumentError(f"{name} must be from 1 to {MAX_RANKS}, not {value}.")
    return count


def check_main(main: object) -> None:
    if not callable(main):
        raise ArgumentTypeError(f"main must be an async function, not {main!r}. Do not call it.")


class _Ranks(Generic[T]):
    """The `main` tasks of one node. If `hosted`, they are the process's share of a job."""

    def __init__(
        self, main: Main[T], args: tuple[Any, ...], hosted: bool = False, copy_args: bool = False
    ) -> None:
        check_main(main)
        self._main = main
        self._args = args
        self._hosted = hosted
        self._copy_args = copy_args
        self._tasks: list[asyncio.Task[Any]] = []
        self._failure: BaseException | None = None
        self._stopping = False
        self.exited = False  # Some rank has called `sys.exit(0)`.

    async def run(self, process: Process) -> list[T]:
        # Arguments that were unpickled for a single rank are its own already.
        self._copy_args &= not self._hosted or len(process.ranks) > 1
        self._tasks = [
            asyncio.create_task(self._run(rank), name=f"rank {rank.actor.rank}")
            for rank in process.ranks
        ]
        try:
            await asyncio.wait(self._tasks)
        except asyncio.CancelledError:
            self.stop()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            if self._failure is None:
                raise
        if self._failure is not None:
            raise self._failure
        return [task.result() for task in self._tasks]

    async def _run(self, rank: Rank) -> T | None:
        current_rank.set(rank)
        actor = rank.actor
        rank.main = asyncio.current_task()
        if not self._hosted:
            rank.on_abort = lambda error: self._fail(actor, error)
        try:
            async with Session() as session:
                try:
                    args = copy.deepcopy(self._args) if self._copy_args else self._args
                    return await _awaitable(self._main(session.world, *args))
                except BaseException as error:
                    # Leaving the session tells the peers, so the launcher must hear of it now.
                    self._tell(actor, error)
                    raise
        except asyncio.CancelledError as error:
            if _being_cancelled():
                raise
            self._fail(actor, MPIError(_SWALLOWED).with_traceback(error.__traceback__))
        except BaseException as error:
            self._fail(actor, error)
        finally:
            rank.main = None  # The rank lasts as long as the process, and its result need not.
        return None

    def _tell(self, actor: Actor, error: BaseException) -> None:
        if self._hosted and not isinstance(error, asyncio.CancelledError):
            tell_failure(error, actor.rank)

    def _fail(self, actor: Actor, error: BaseException) -> None:
        self._tell(actor, error)
        if isinstance(error, SystemExit) and not error.code:
            self.exited = True
            return
        if isinstance(error, SystemExit) and not self._hosted:
            error = RankFailedError(f"rank {actor.rank} exited with {error.code!r}.", [actor.rank])
        if self._failure is None or isinstance(self._failure, KeyboardInterrupt):
            error.add_note(f"Raised on rank {actor.rank}.")
            self._failure = error
        elif raised_in_cleanup(error) and not isinstance(error, MPIError):
            self._failure.add_note(f"While cleaning up, rank {actor.rank} raised {error!r}.")
        self.stop()

    def stop(self, spared: asyncio.Task[Any] | None = None) -> None:
        if not self._stopping:
            self._stopping = True
            for task in self._tasks:
                if task is not spared:
                    task.cancel()


def _awaitable(returned: Awaitable[T]) -> Awaitable[T]:
    if not inspect.isawaitable(returned):
        raise ArgumentTypeError(
            f"main returned {returned!r:.100}, which cannot be awaited. Define it with `async def`."
        )
    return returned


def _being_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _host(ranks: _Ranks[T]) -> list[T]:
    if asyncio._get_running_loop() is not None:
        raise MPIError(
            "mpi.run starts an event loop, and one is running. Here use `async with "
            "mpi.Session()`, `await mpi.run_inprocess(...)` or `await launch(...)`."
        )
    interrupts = Interrupts(ranks.stop)

    async def join_and_run() -> list[T]:
        interrupts.task = asyncio.current_task()
        return await ranks.run(await job_process())

    try:
        interrupts.install()
        return uvloop.run(join_and_run())
    except BaseException as error:
        ending = interrupts.ending(error)
        tell_failure(ending)
        if ending is error:
            raise
        raise ending from None
    finally:
        interrupts.uninstall()
