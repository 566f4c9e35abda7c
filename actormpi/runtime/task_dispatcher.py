"""The root's side of an executor: a thread that hands tasks to idle workers, and ends futures.

Invariant: every submitted task is in the queue, or with exactly one worker, or its future is
done. Only the dispatcher's thread takes tasks from the queue.
"""

import contextvars
import math
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from actormpi.base.errors import MPIError, RankFailedError
from actormpi.runtime.task_pickling import (
    Pickled,
    PickledTask,
    Raised,
    TaskPickler,
    is_small,
    unpack,
    unpack_error,
)
from actormpi.runtime.task_worker import Reply, TaskComm, block, run_blocking, run_task

# Quick tasks go out in batches that take about this long, which spreads the cost of a message.
_BATCH_SECONDS = 0.002
_BATCH_MAX_TASKS = 512
# `submit` pauses at a long queue for as long as that drains quickly, and else lets it grow.
_QUEUE_MAX_TASKS = 8192
_DRAIN_TASKS = 1024
_DRAIN_SECONDS = 0.25


@dataclass(slots=True)
class _Task:
    future: Future[Any]
    function: Callable[..., Any]
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    retries: int
    running: bool = False  # Its future says so, and can no longer be cancelled.


@dataclass
class _Assignment:
    """The unanswered tasks of one worker, and the request that sends them."""

    sending: Any
    tasks: deque[_Task] = field(default_factory=deque)


class Dispatcher:
    """Without `batching`, a worker holds one task at a time, so its death loses no other."""

    def __init__(self, comm: TaskComm, pickler: TaskPickler, retries: int, batching: bool) -> None:
        self._comm = comm
        self._pickler = pickler
        self._retries = retries
        self._batch_max = _BATCH_MAX_TASKS if batching else 1
        self._batch_size = 1
        self._idle = deque(rank for rank in range(comm.size) if rank != comm.rank)
        self._busy: dict[int, _Assignment] = {}
        self._queue: deque[_Task] = deque()
        self._queue_max = _QUEUE_MAX_TASKS
        self._lock = threading.RLock()  # A signal's handler or a finalizer may submit a task.
        self._changed = threading.Condition(self._lock)
        self._sleeping = False  # The thread waits for `_changed`,
        self._listening = False  # or for a message, while a worker is idle.
        self._wake_ups = 0  # Messages to ourselves that are yet to be received.
        self._closed = False
        self._broken: BaseException | None = None
        self.ended: Future[None] = Future()
        self.ended.set_running_or_notify_cancel()
        run = contextvars.copy_context().run
        self._thread = threading.Thread(
            target=run, args=[self._run], name="actormpi executor", daemon=True
        )
        self._thread.start()

    # What the program's threads call.

    def submit(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if len(self._queue) >= self._queue_max:
                self._pause()
            if self._closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if self._broken is not None:
                raise self._broken_error()
            self._queue.append(_Task(future, function, (args, kwargs), self._retries))
            if self._sleeping or self._listening:
                self._wake()
        return future

    def close(self, cancel_futures: bool) -> None:
        """Take no more tasks. `ended` is done once the rest have run and the workers are free."""
        with self._lock:
            self._closed = True
            self._wake()
        if cancel_futures:
            for task in self._queue.copy():
                task.future.cancel()

    def break_off(self) -> None:
        """Fail the running tasks' futures without waiting for them, and free the workers."""
        self.close(cancel_futures=True)
        if not self.ended.done() and self._comm.size > 1:
            self._comm.revoke()
            self.ended.result()

    def _pause(self) -> None:
        if threading.current_thread() is not self._thread:
            goal = self._queue_max - _DRAIN_TASKS
            if not self._changed.wait_for(lambda: len(self._queue) <= goal, _DRAIN_SECONDS):
                self._queue_max *= 2

    def _wake(self) -> None:
        if self._sleeping:
            self._changed.notify_all()
        elif self._listening:
            self._comm.isend(None, self._comm.rank)
            self._wake_ups += 1
        self._sleeping = self._listening = False

    def _broken_error(self) -> BrokenExecutor:
        error = BrokenExecutor(f"the executor cannot run tasks any more: {self._broken}")
        error.__cause__ = self._broken
        return error

    # The thread.

    def _run(self) -> None:
        try:
            while self._await_tasks():
                if self._comm.size == 1:
                    self._run_here()
                else:
                    self._distribute()
        except BaseException as error:
            self._fail_all(error)
        finally:
            self._release_workers()
            self.ended.set_result(None)

    def _await_tasks(self) -> bool:
        """Sleep outside the library, where no report of a stall counts this thread as waiting."""
        with self._lock:
            while not self._queue and not self._closed:
                self._sleeping = True
                self._changed.wait()
            return bool(self._queue)

    def _run_here(self) -> None:
        for task, pickled in zip(*self._take(1), strict=True):
            outcome = run_blocking(run_task(pickled, self._pickler, block, copy=True))
            self._finish(task, outcome, self._comm.rank)

    def _distribute(self) -> None:
        """Return once the queue is empty and every worker is idle."""
        self._receive_pending()
        while True:
            while self._queue and self._idle:
                self._assign()
            if not self._idle and not self._busy:
                raise RankFailedError("all its workers have been lost.", self._comm.failed)
            if not self._busy:
                return
            with self._lock:
                if self._queue and self._idle:
                    continue
                self._listening = bool(self._idle)
            self._receive()

    def _receive_pending(self) -> None:
        """Learn of workers that were lost while idle, before one of them is given a task."""
        with suppress(RankFailedError):
            while self._comm.iprobe():
                self._receive()
        for worker in self._comm.failed:
            self._lose(worker)

    def _assign(self) -> None:
        share = math.ceil(len(self._queue) / (len(self._idle) + len(self._busy)))
        tasks, batch = self._take(min(self._batch_size, share))
        if tasks:
            worker = self._idle.popleft()
            self._busy[worker] = assignment = _Assignment(None, deque(tasks))
            assignment.sending = self._comm.isend(batch, worker)

    def _take(self, count: int) -> tuple[list[_Task], list[PickledTask]]:
        """Start up to `count` tasks. A large one ends the batch, so that none shares its arrays."""
        tasks: list[_Task] = []
        batch: list[PickledTask] = []
        pack = self._pickler.pack
        while self._queue and len(tasks) < count:
            task = self._queue.popleft()
            if not (task.running or task.future.set_running_or_notify_cancel()):
                continue
            task.running = True
            try:
                same = tasks and task.function is tasks[-1].function
                function = batch[-1][0] if same else pack(task.function, "the task's function")
                arguments = pack(task.arguments, "the task's arguments")
            except MPIError as error:
                task.future.set_exception(error)
                continue
            tasks.append(task)
            batch.append((function, arguments))
            if not (is_small(arguments) and is_small(function)):
                break
        if len(self._queue) >= _DRAIN_TASKS:
            with self._lock:
                self._changed.notify_all()
        return tasks, batch

    def _receive(self) -> None:
        try:
            message = self._comm.recv().wait()
        except RankFailedError as error:
            for worker in error.ranks:
                self._lose(worker)
            return
        finally:
            self._listening = False
        if message is None:
            with self._lock:
                self._wake_ups -= 1
        elif isinstance(message, int):  # That worker has left its block by an exception.
            self._lose(message)
        elif message[0] in self._busy:
            self._take_reply(Reply(*message))

    def _take_reply(self, reply: Reply) -> None:
        tasks = self._busy[reply.worker].tasks
        self._queue.extendleft([tasks.pop() for _ in range(reply.handed_back)])
        answered = [tasks.popleft() for _ in reply.outcomes]
        try:
            if reply.seconds is None:
                self._batch_size = 1
            else:
                fitting = int(_BATCH_SECONDS * len(answered) / max(reply.seconds, 1e-9))
                self._batch_size = max(1, min(fitting, 4 * len(answered), self._batch_max))
                self._dismiss(reply.worker)
                self._idle.append(reply.worker)
                # The worker goes on while we unpickle, and run the futures' callbacks.
                self._assign()
        finally:
            for task, outcome in zip(answered, reply.outcomes, strict=True):
                self._finish(task, outcome, reply.worker)

    def _dismiss(self, worker: int) -> deque[_Task]:
        """End a worker's assignment, and return the tasks that it has not answered."""
        assignment = self._busy.pop(worker)
        if (sending := assignment.sending) is not None:
            # A worker that has left never receives it, and the deaths of others are known.
            with suppress(MPIError):
                if not sending.cancel():
                    sending.wait()
        return assignment.tasks

    def _finish(self, task: _Task, outcome: Pickled | Raised, worker: int) -> None:
        if isinstance(outcome, Raised):
            task.future.set_exception(unpack_error(outcome, worker))
            return
        try:
            result = unpack(outcome, copy=worker == self._comm.rank)
        except Exception as error:
            task.future.set_exception(error)
        else:
            task.future.set_result(result)

    def _lose(self, worker: int) -> None:
        if worker in self._idle:
            self._idle.remove(worker)
        for task in reversed(self._dismiss(worker)) if worker in self._busy else ():
            if task.retries:
                task.retries -= 1
                self._queue.appendleft(task)
            else:
                message = f"rank {worker} was lost while it ran this task. See `retries`."
                task.future.set_exception(RankFailedError(message, [worker]))

    def _fail_all(self, error: BaseException) -> None:
        with self._lock:
            self._broken = error
        for worker in list(self._busy):
            self._queue.extend(self._dismiss(worker))
            self._idle.append(worker)
        while self._queue:
            task = self._queue.popleft()
            if task.running or task.future.set_running_or_notify_cancel():
                task.future.set_exception(self._broken_error())

    def _release_workers(self) -> None:
        for worker in self._idle:
            with suppress(MPIError):
                self._comm.isend(None, worker).wait()
        with suppress(MPIError):
            for _ in range(self._wake_ups):
                self._comm.recv(self._comm.rank).wait()
