"""A worker of an executor: receive a batch of tasks from the root, run them, and reply.

Invariant: a task never waits long behind another. Batches of several tasks are for tasks that
take microseconds. If one turns out slow, a second thread hands the rest back to the root.
"""

import asyncio
import inspect
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, TypeVar

from actormpi.base.errors import MPIError, RevokedError
from actormpi.runtime.blocking import LoopThread
from actormpi.runtime.task_pickling import (
    Pickled,
    PickledTask,
    Raised,
    TaskPickler,
    is_small,
    unpack,
)

T = TypeVar("T")
# How a coroutine here waits: `suspend` under `async with`, and `block` under `with`.
Wait = Callable[[Any], Awaitable[Any]]

_HAND_BACK_SECONDS = 0.02


class TaskComm(Protocol):
    """What an executor needs of its private communicator."""

    rank: int
    size: int

    @property
    def failed(self) -> tuple[int, ...]: ...
    def isend(self, data: object, dest: int) -> Any: ...
    def recv(self, source: int = ...) -> Any: ...
    def iprobe(self, source: int = ...) -> object: ...
    def revoke(self) -> None: ...


class Reply(NamedTuple):
    worker: int
    outcomes: list[Pickled | Raised]  # Of the batch's first tasks that were still unanswered.
    handed_back: int  # How many of its last tasks will not be run.
    seconds: float | None  # What the batch took, once the worker is idle again.


def suspend(awaitable: Awaitable[T]) -> Awaitable[T]:
    return awaitable


async def block(awaitable: Any) -> Any:
    """Wait without ever suspending, so that `run_blocking` needs no event loop."""
    if not inspect.iscoroutine(awaitable):
        return awaitable.wait()
    thread = LoopThread(awaitable, "actormpi task")
    try:
        return thread.future.result()
    finally:
        thread.cancel()


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits only through `block`."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking coroutine has suspended")


async def run_task(
    task: PickledTask, pickler: TaskPickler, wait: Wait, copy: bool = False
) -> Pickled | Raised:
    """Return the outcome of a task. Only an interrupt of the worker itself is raised."""
    try:
        function, (args, kwargs) = unpack(task[0], copy), unpack(task[1], copy)
        result = function(*args, **kwargs)
        if inspect.iscoroutine(result):
            result = await wait(result)
        return pickler.pack(result, "the task's result")
    except BaseException as error:
        if _is_interrupt(error, wait):
            raise
        return pickler.pack_error(error)


def _is_interrupt(error: BaseException, wait: Wait) -> bool:
    if isinstance(error, asyncio.CancelledError) and wait is suspend:
        task = asyncio.current_task()
        return task is not None and task.cancelling() > 0
    # Signals are raised only in the main thread.
    in_main_thread = threading.current_thread() is threading.main_thread()
    return isinstance(error, KeyboardInterrupt) and in_main_thread


class Worker:
    def __init__(self, comm: TaskComm, root: int, pickler: TaskPickler) -> None:
        self._comm = comm
        self._root = root
        self._pickler = pickler
        self._lock = threading.Lock()  # Guards the next two, and keeps replies in order.
        self._tasks: deque[PickledTask] = deque()
        self._outcomes: list[Pickled | Raised] = []
        self._in_batch = threading.Event()
        self._monitor: threading.Thread | None = None
        self._ended = threading.Event()

    async def serve(self, wait: Wait) -> None:
        """Return when the root sends `None`, or has broken off by revoking the communicator."""
        try:
            while batch := await wait(self._comm.recv(self._root)):
                await self._run_batch(batch, wait)
        except RevokedError:
            pass
        except BaseException:
            # The program may catch this and keep its session open. The root must not wait for us.
            with suppress(MPIError):
                if (notice := self._comm.isend(self._comm.rank, self._root)).done():
                    notice.result()
            raise
        finally:
            self._ended.set()
            self._in_batch.set()
            if self._monitor is not None:
                self._monitor.join()

    async def _run_batch(self, batch: list[PickledTask], wait: Wait) -> None:
        start = time.perf_counter()
        if len(batch) > 1:
            self._start_monitor()
        task: PickledTask | None = batch[0]
        with self._lock:
            self._tasks = deque(batch[1:])
        while task is not None:
            outcome = await run_task(task, self._pickler, wait)
            with self._lock:
                self._outcomes.append(outcome)
                # A large result leaves at once, since the next task might change its arrays.
                goes_on = self._tasks and (is_small(outcome) or _is_small_error(outcome))
                task = self._tasks.popleft() if goes_on else None
        self._in_batch.clear()
        with self._lock:
            sending = self._reply(time.perf_counter() - start)
        await wait(sending)

    def _reply(self, seconds: float | None) -> Any:
        reply = Reply(self._comm.rank, self._outcomes, len(self._tasks), seconds)
        self._outcomes, self._tasks = [], deque()
        return self._comm.isend(tuple(reply), self._root)

    def _start_monitor(self) -> None:
        self._in_batch.set()
        if self._monitor is None:
            self._monitor = threading.Thread(
                target=self._hand_back_slow_batches, name="actormpi worker", daemon=True
            )
            self._monitor.start()

    def _hand_back_slow_batches(self) -> None:
        while self._in_batch.wait():
            tasks = self._tasks
            if self._ended.wait(_HAND_BACK_SECONDS):
                return
            # The worker's own next call meets the same error.
            with suppress(MPIError):
                with self._lock:
                    is_slow = tasks is self._tasks and (tasks or self._outcomes)
                    sending = self._reply(None) if is_slow else None
                if sending is not None:
                    sending.wait()


def _is_small_error(outcome: Pickled | Raised) -> bool:
    return isinstance(outcome, Raised) and is_small(outcome.error)
