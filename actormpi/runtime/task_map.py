"""`Executor.map` in bounded memory: tasks are submitted only a little ahead of the reader.

Invariant: as with the standard `map`, every task runs unless the reader stops part-way. What
has not been submitted by the executor's shutdown is submitted then.
"""

import asyncio
import inspect
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

Submit = Callable[..., Future[Any]]


class Map:
    """One call of `map`. It is in `unfinished` for as long as it has tasks to submit."""

    def __init__(
        self,
        submit: Submit,
        function: Callable[..., Any],
        rows: Iterator[tuple[Any, ...]],
        chunksize: int,
        unfinished: set["Map"],
    ) -> None:
        self._chunked = chunksize > 1
        if self._chunked:
            chunks = iter(lambda: list(islice(rows, chunksize)), [])
            self._unsubmitted = (submit(run_chunk, function, chunk) for chunk in chunks)
        else:
            self._unsubmitted = (submit(function, *row) for row in rows)
        self._futures: deque[Future[Any]] = deque()
        self._done: SimpleQueue[Future[Any]] | None = None  # If results come as they finish.
        self._lock = threading.Lock()
        self._unfinished = unfinished

    def start(
        self, buffersize: int, timeout: float | None, unordered: bool = False
    ) -> Iterator[Any]:
        """Submit the first `buffersize` tasks, and return the iterator of all results."""
        self._done = SimpleQueue() if unordered else None
        results = self._results(None if timeout is None else time.monotonic() + timeout)
        self._reader = weakref.ref(results)
        self._buffersize = buffersize
        for future in islice(self._unsubmitted, buffersize):
            self._add(future)
        if len(self._futures) == buffersize:
            self._unfinished.add(self)
        return results

    def submit_rest(self) -> None:
        while self._submit_next():
            if self._reader() is None and len(self._futures) > self._buffersize:
                wait([self._futures.popleft()])

    def _add(self, future: Future[Any]) -> None:
        self._futures.append(future)
        if self._done is not None:
            future.add_done_callback(self._done.put)

    def _next_result(self, timeout: float | None) -> Any:
        if self._done is None:
            result = self._futures[0].result(timeout)
            self._futures.popleft()
            return result
        try:
            future = self._done.get(timeout=timeout and max(0, timeout))
        except Empty:
            raise TimeoutError from None
        self._futures.remove(future)  # It is among the first, since tasks start in order.
        return future.result()

    def _submit_next(self) -> bool:
        """Return whether there was a task. An error of the input is raised in its turn."""
        with self._lock:
            try:
                self._add(next(self._unsubmitted))
                return True
            except StopIteration:
                pass
            except Exception as error:
                self._add(failed := Future[Any]())
                failed.set_exception(error)
        self._unfinished.discard(self)
        return False

    def _results(self, deadline: float | None) -> Generator[Any, None, None]:
        futures, more = self._futures, True
        try:
            while futures:
                result = self._next_result(deadline and deadline - time.monotonic())
                more = more and self._submit_next()
                if self._chunked:
                    yield from result
                else:
                    yield result
        finally:
            self._unfinished.discard(self)
            for future in futures:
                future.cancel()


def run_chunk(function: Callable[..., Any], chunk: list[tuple[Any, ...]]) -> Any:
    results = [function(*row) for row in chunk]
    return _gather(results) if inspect.iscoroutine(results[0]) else results


async def _gather(coroutines: list[Any]) -> list[Any]:
    return await asyncio.gather(*coroutines)
