"""The interface of `multiprocessing.Pool`, on `mpi4py.futures`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from itertools import chain
from typing import Any, Self

from actormpi.runtime.task_map import run_chunk

from .. import futures

Function = Callable[..., Any]
_CHUNKS_PER_WORKER = 4


class AsyncResult:
    def __init__(
        self,
        future: Future[Any],
        callback: Function | None = None,
        error_callback: Function | None = None,
    ) -> None:
        self.future = future
        self._notified: Future[None] = Future()  # A result is ready only after its callback.

        def notify(_: object) -> None:
            try:
                error = futures.CancelledError() if future.cancelled() else future.exception()
                if error is None and callback:
                    callback(future.result())
                elif error is not None and error_callback:
                    error_callback(error)
            finally:
                self._notified.set_result(None)

        future.add_done_callback(notify)

    def get(self, timeout: float | None = None) -> Any:
        self._notified.result(timeout)
        return self.future.result()

    def wait(self, timeout: float | None = None) -> None:
        wait([self._notified], timeout)

    def ready(self) -> bool:
        return self._notified.done()

    def successful(self) -> bool:
        if not self.ready():
            raise ValueError("the result is not ready")
        return not self.future.cancelled() and self.future.exception() is None


class ApplyResult(AsyncResult):
    """What `apply_async` returns."""


class MapResult(AsyncResult):
    """What `map_async` and `starmap_async` return."""


class Pool:
    Executor = futures.MPIPoolExecutor

    def __init__(self, processes: int | None = None, *args: Any, **options: Any) -> None:
        self.executor = self.Executor(processes, *args, **options)

    def apply(self, func: Function, args: Iterable[Any] = (), kwds: Mapping[str, Any] = {}) -> Any:
        return self.apply_async(func, args, kwds).get()

    def apply_async(
        self,
        func: Function,
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] = {},
        callback: Function | None = None,
        error_callback: Function | None = None,
    ) -> ApplyResult:
        return ApplyResult(self.executor.submit(func, *args, **kwds), callback, error_callback)

    def map(self, func: Function, iterable: Iterable[Any], chunksize: int | None = None) -> Any:
        return self.starmap(func, zip(iterable), chunksize)

    def map_async(
        self, func: Function, iterable: Iterable[Any], *args: Any, **options: Any
    ) -> MapResult:
        return self.starmap_async(func, zip(iterable), *args, **options)

    def starmap(self, func: Function, iterable: Iterable[Any], chunksize: int | None = None) -> Any:
        return self.starmap_async(func, iterable, chunksize).get()

    def starmap_async(
        self,
        func: Function,
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Function | None = None,
        error_callback: Function | None = None,
    ) -> MapResult:
        rows, workers = list(iterable), self.executor.bootup().num_workers
        step = len(rows) // (_CHUNKS_PER_WORKER * workers) + 1 if chunksize is None else chunksize
        if step < 1:
            raise ValueError(f"chunksize must be 1 or more, not {step}.")
        chunks = [
            self.executor.submit(run_chunk, func, rows[at : at + step])
            for at in range(0, len(rows), step)
        ]
        whole = futures.compose(futures.collect(chunks), lambda parts: list(chain(*parts)))
        return MapResult(whole, callback, error_callback)

    def imap(self, func: Function, iterable: Iterable[Any], chunksize: int = 1) -> Iterator[Any]:
        return self.istarmap(func, zip(iterable), chunksize)

    def imap_unordered(
        self, func: Function, iterable: Iterable[Any], chunksize: int = 1
    ) -> Iterator[Any]:
        return self.istarmap_unordered(func, zip(iterable), chunksize)

    def istarmap(
        self, func: Function, iterable: Iterable[Any], chunksize: int = 1
    ) -> Iterator[Any]:
        return self.executor.starmap(func, iterable, chunksize=chunksize)

    def istarmap_unordered(
        self, func: Function, iterable: Iterable[Any], chunksize: int = 1
    ) -> Iterator[Any]:
        return self.executor.starmap(func, iterable, chunksize=chunksize, unordered=True)

    def close(self) -> None:
        self.executor.shutdown(wait=False)

    def terminate(self) -> None:
        self.executor.shutdown(wait=False, cancel_futures=True)

    def join(self) -> None:
        self.executor.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.terminate()


class ThreadPool(Pool):
    Executor = futures.ThreadPoolExecutor
