"""The executors. No process is spawned: the workers are ranks that the launcher has started."""

import concurrent.futures as standard
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Self

import actormpi
from actormpi import MPI
from actormpi.compat.comm import COMM_WORLD
from actormpi.runtime.task_map import Map

_SETTINGS = ("path", "wdir", "env", "globals")
_workers: list[Any] = []  # On a worker, the communicator of all workers; the innermost is last.
shared: list[
    tuple[actormpi.Executor, int]
] = []  # That of `python -m mpi4py.futures`, and its size.


def get_comm_workers() -> Any:
    """In a task, return the communicator of all workers."""
    if not _workers:
        raise RuntimeError("get_comm_workers() can be called only in a task.")
    return _workers[-1]


@contextmanager
def serving(
    comm: Any, root: int, kind: type[actormpi.Executor] = actormpi.Executor
) -> Iterator[tuple[actormpi.Executor, int] | None]:
    """Give the root an executor and its number of workers. The other ranks serve it first."""
    executor = kind(comm.actormpi, root)
    works = comm.rank != root or comm.size == 1
    workers = comm.Split(0 if works else MPI.UNDEFINED, comm.rank)
    _workers.extend([workers] * works)
    try:
        with executor as entered:
            if entered:
                yield entered, max(1, comm.size - 1)
    finally:
        if works:
            _workers.pop().Free()
    if not entered:
        yield None


class MPIPoolExecutor(standard.Executor):
    """Runs tasks on the other ranks of `python -m mpi4py.futures`, which all instances share."""

    Future = Future

    def __init__(
        self,
        max_workers: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        **options: Any,
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError(f"max_workers must be 1 or more, not {max_workers}.")
        if initializer is not None and not callable(initializer):
            raise TypeError(f"initializer must be callable, not {initializer!r}.")
        self._max_workers = max_workers
        self._initializer, self._initargs = initializer, tuple(initargs)
        self._options = options
        self._backend: standard.Executor | None = None
        self._size = 0
        self._pending: set[Future[Any]] = set()
        self._maps: set[Map] = set()
        self._closed = False

    @property
    def num_workers(self) -> int:
        return 0 if self._closed else self.bootup()._size

    def bootup(self, wait: bool = True) -> Self:
        """Prepare the workers, unless that has been done."""
        if self._closed:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if self._backend is None:
            self._backend, self._size = self._start()
        return self

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> standard.Future[Any]:
        backend = self.bootup()._backend
        assert backend is not None
        self._pending.add(future := backend.submit(fn, *args, **kwargs))
        future.add_done_callback(self._pending.discard)
        return future

    def map(
        self, fn: Callable[..., Any], *iterables: Iterable[Any], **options: Any
    ) -> Iterator[Any]:
        return self.starmap(fn, zip(*iterables, strict=False), **options)

    def starmap(
        self,
        fn: Callable[..., Any],
        iterable: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        unordered: bool = False,
    ) -> Iterator[Any]:
        """As in mpi4py, all tasks are submitted at once unless `buffersize` limits them."""
        if chunksize < 1 or (buffersize is not None and buffersize < 1):
            raise ValueError("chunksize and buffersize must be 1 or more.")
        mapping = Map(self.submit, fn, iter(iterable), chunksize, self._maps)
        return mapping.start(buffersize or sys.maxsize, timeout, unordered)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        while self._maps and not cancel_futures:
            self._maps.pop().submit_rest()
        self._closed = True
        pending = [each for each in self._pending.copy() if not (cancel_futures and each.cancel())]
        if wait:
            standard.wait(pending)

    def _start(self) -> tuple[standard.Executor, int]:
        if not shared:
            raise NotImplementedError(
                "actormpi does not spawn processes. Start the workers with the program, whose "
                "top level must be under `if __name__ == '__main__':`, as in "
                "`actormpi run -n 5 --mpi4py -m mpi4py.futures app.py`; or use MPICommExecutor."
            )
        return self._prepare(*shared[-1])

    def _prepare(self, backend: standard.Executor, size: int) -> tuple[standard.Executor, int]:
        settings = {name: self._options[name] for name in _SETTINGS if name in self._options}
        # In two steps, since the initializer may be found only on the new path.
        steps: list[Callable[[], object]] = [partial(_apply_settings, **settings)] * bool(settings)
        if self._initializer is not None:
            steps.append(partial(self._initializer, *self._initargs))
        for step in steps:
            try:
                for future in [backend.submit(_on_each_worker, step) for _ in range(size)]:
                    future.result()
            except Exception as error:
                raise BrokenExecutor(f"preparing the workers has raised {error!r}") from error
        return backend, size


class MPICommExecutor:
    """Entered by every rank of `comm`. The root gets an executor, and the others `None`."""

    def __init__(self, comm: Any = None, root: int = 0, **options: Any) -> None:
        self._comm = COMM_WORLD if comm is None else comm
        if not 0 <= root < self._comm.size:
            raise ValueError(f"root is {root}, but the ranks are 0 to {self._comm.size - 1}.")
        self._root = root
        self._options = options
        self._stack = ExitStack()

    def __enter__(self) -> MPIPoolExecutor | None:
        executor = MPIPoolExecutor(**self._options)
        with ExitStack() as stack:
            # Under `python -m mpi4py.futures`, the other ranks are serving already.
            if not (shared and self._comm == COMM_WORLD):
                if (served := stack.enter_context(serving(self._comm, self._root))) is None:
                    return None
                executor._backend, executor._size = executor._prepare(*served)
            stack.push(lambda kind, *_: None if kind else executor.shutdown())
            self._stack = stack.pop_all()
        return executor

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)


class ThreadPoolExecutor(MPIPoolExecutor):
    """The standard library's executor of that name, with mpi4py's further methods."""

    _standard: Any = standard.ThreadPoolExecutor

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait, cancel_futures=cancel_futures)
        if self._backend is not None:
            self._backend.shutdown(wait)

    def _start(self) -> tuple[standard.Executor, int]:
        size = self._max_workers or len(os.sched_getaffinity(0))
        options = {"initializer": self._initializer, "initargs": self._initargs, **self._options}
        return self._standard(size, **options), size


class ProcessPoolExecutor(ThreadPoolExecutor):
    _standard = standard.ProcessPoolExecutor


def _on_each_worker(step: Callable[[], object]) -> None:
    """The barrier keeps a worker from taking two of these tasks."""
    get_comm_workers().Barrier()
    step()


def _apply_settings(
    path: Iterable[str] = (), wdir: str | None = None, env: Any = (), globals: Any = ()
) -> None:
    sys.path.extend(path)
    os.environ.update(env)
    if wdir:
        os.chdir(wdir)
    if globals:
        hasattr(sys.modules["__main__"], "script")  # A missing name makes a worker load the script.
        vars(sys.modules["__main__"]).update(globals)
