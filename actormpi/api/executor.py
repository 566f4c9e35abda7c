"""A `concurrent.futures.Executor` whose workers are the other ranks of a communicator."""

import asyncio
import concurrent.futures
import os
import sys
from collections.abc import Callable, Container, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, Self, TypeVar, overload

from actormpi.api.comm import Comm
from actormpi.base.errors import ArgumentError, ArgumentTypeError, MPIError, RevokedError
from actormpi.base.native import as_integer
from actormpi.runtime.blocking import LoopThread
from actormpi.runtime.joining import calling_rank
from actormpi.runtime.supervision import SURVIVE
from actormpi.runtime.task_dispatcher import Dispatcher
from actormpi.runtime.task_map import Map
from actormpi.runtime.task_pickling import TaskPickler
from actormpi.runtime.task_worker import Wait, Worker, block, run_blocking, suspend

P = ParamSpec("P")
T = TypeVar("T")

MAP_BUFFER_TASKS = 4096


class Executor(concurrent.futures.Executor):
    """Runs tasks on the other ranks: `with mpi.Executor(comm) as executor`, or `async with`.

    Every rank enters the block. `root` gets the executor. The others run its tasks until it
    leaves the block, and then get `None`. With one rank, the root runs the tasks.
    A task whose worker dies runs again elsewhere, up to `retries` times.
    """

    def __init__(self, comm: Comm, root: int = 0, *, retries: int = 0) -> None:
        if not isinstance(comm, Comm):
            raise ArgumentTypeError(f"comm must be an actormpi.Comm, not {comm!r}.", "ERR_COMM")
        self._root = as_integer(root, "root", "ERR_ROOT")
        if not 0 <= self._root < comm.size:
            raise ArgumentError(
                f"root is {root}, but the ranks are 0 to {comm.size - 1}.", "ERR_ROOT"
            )
        self._retries = _at_least(0, "retries", retries)
        self._parent = comm
        self._comm: Comm | None = None
        self._dispatcher: Dispatcher | None = None
        self._maps: set[Map] = set()

    @overload
    def submit(
        self, fn: Callable[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[T]: ...
    @overload
    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]: ...
    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Have an idle worker call `fn`, which may be a lambda or an `async def` function.

        The arguments are read when the task starts: leave them unchanged until it is done.
        """
        if self._dispatcher is None:
            raise MPIError("only the root submits tasks, inside `with mpi.Executor(comm)`.")
        return self._dispatcher.submit(fn, args, kwargs)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Return an iterator of the results, in order.

        The input is read at most `buffersize` tasks ahead of the results that have been taken:
        by default 4096, or four for each worker. Each task makes `chunksize` calls.
        """
        if buffersize is None:
            buffersize = max(MAP_BUFFER_TASKS, 4 * self._parent.size)
        rows = zip(*iterables, strict=False)
        mapping = Map(self.submit, fn, rows, _at_least(1, "chunksize", chunksize), self._maps)
        return mapping.start(_at_least(1, "buffersize", buffersize), timeout)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more tasks, and free the workers once the rest have run. Leaving does this."""
        if self._dispatcher is not None:
            while self._maps and not cancel_futures:
                self._maps.pop().submit_rest()
            self._dispatcher.close(cancel_futures)
            if wait:
                self._dispatcher.ended.result()

    def __enter__(self) -> Self | None:  # type: ignore[override]
        return run_blocking(self._enter(block))

    async def __aenter__(self) -> Self | None:
        return await self._enter(suspend)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        run_blocking(self._exit(error, block))

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._exit(error, suspend)

    async def _enter(self, wait: Wait) -> Self | None:
        if self._comm is not None:
            raise MPIError("an Executor can be entered only once. Make a new one.")
        self._comm = comm = await wait(self._parent.dup())
        pickler = TaskPickler(await self._shared_names(comm, wait))
        if comm.rank == self._root:
            await wait(comm.barrier())  # From here on, no worker needs this loop.
            batching = not self._retries and not os.environ.get(SURVIVE)
            self._dispatcher = Dispatcher(comm, pickler, self._retries, batching)
            return self
        worker = Worker(comm, self._root, pickler)
        # Ranks that share this loop must not wait for our tasks, and the root may block the loop.
        shares_loop = wait is suspend and len(calling_rank().process.ranks) > 1
        thread = LoopThread(worker.serve(suspend), "actormpi worker") if shares_loop else None
        try:
            with suppress(RevokedError):  # The root has broken off already.
                await wait(comm.barrier())
            await (asyncio.wrap_future(thread.future) if thread else worker.serve(wait))
        finally:
            if thread:
                thread.cancel()
        await wait(comm.free())
        return None

    async def _shared_names(self, comm: Comm, wait: Wait) -> Container[str]:
        """Return the names in `__main__` that every rank has."""
        everyone = await wait(comm.gather(set(vars(sys.modules["__main__"])), root=self._root))
        shared = set.intersection(*everyone) if everyone else None
        return frozenset(await wait(comm.bcast(shared, root=self._root)))

    async def _exit(self, error: BaseException | None, wait: Wait) -> None:
        if self._dispatcher is None or self._comm is None:
            return
        try:
            # An interrupt or a cancellation does not wait for the tasks that are running.
            if error is None or isinstance(error, Exception | SystemExit):
                cancel = bool(error.code) if isinstance(error, SystemExit) else error is not None
                shutdown = partial(self.shutdown, cancel_futures=cancel)
                if wait is block:
                    shutdown()
                else:
                    await asyncio.to_thread(shutdown)
        finally:
            self._dispatcher.break_off()
        await wait(self._comm.free())


def _at_least(least: int, name: str, value: int) -> int:
    if (number := as_integer(value, name, "ERR_ARG")) < least:
        raise ArgumentError(f"{name} must be {least} or more, not {value}.")
    return number
