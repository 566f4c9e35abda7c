"""Counters, locks and conditions among the ranks of a communicator.

Each keeps its state in a native window, which a rank changes under an exclusive lock. A rank
that must wait joins a queue there, and sleeps until another sends it a message.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar

import numpy as np

from actormpi.MPI import COMM_SELF, INFO_NULL, Info, Intracomm

__all__ = ["Condition", "Counter", "Mutex", "Semaphore", "Sequential"]

T = TypeVar("T")


class Sequential:
    """A block that the ranks run one after another, in rank order."""

    def __init__(self, comm: Intracomm, tag: int = 0) -> None:
        self.comm, self.tag = comm, tag

    def begin(self) -> None:
        if self.comm.rank:
            self.comm.Recv(None, self.comm.rank - 1, self.tag)

    def end(self) -> None:
        if self.comm.rank + 1 < self.comm.size:
            self.comm.Send(None, self.comm.rank + 1, self.tag)

    def __enter__(self) -> Self:
        self.begin()
        return self

    def __exit__(self, *exc: object) -> None:
        self.end()


class _Shared:
    """An array on one rank, whose first element starts as `value`."""

    def __init__(self, comm: Intracomm, count: int, dtype: Any, value: Any, root: int = 0) -> None:
        self._comm, self._root = comm.actormpi.dup().wait(), root
        self._window = self._comm.win_allocate(count * (comm.rank == root), dtype).wait()
        self._window.local[:1] = value
        self._comm.barrier().wait()

    def free(self) -> None:
        """With all ranks: give up the window."""
        if self._window is not None:
            window, self._window = self._window, None
            window.free().wait()
            self._comm.free().wait()

    def _live(self) -> Any:
        if self._window is None:
            raise RuntimeError(f"this {type(self).__name__} has been freed.")
        return self._window


class Counter(_Shared):
    """A number that any rank fetches and advances atomically."""

    def __init__(
        self,
        start: int = 0,
        step: int = 1,
        *,
        typecode: str = "i",
        comm: Intracomm = COMM_SELF,
        info: Info = INFO_NULL,
        root: int = 0,
    ) -> None:
        super().__init__(comm, 1, typecode, start, root)
        self._step = step

    def next(self, incr: int | None = None) -> int:
        window = self._live()
        step = np.array([self._step if incr is None else incr]).astype(window.local.dtype)
        with window.lock(self._root, False):
            return window.fetch_and_op(step, self._root).wait().item()  # type: ignore[no-any-return]

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> int:
        return self.next()


class _Queue(_Shared):
    """A number of permits, and the ranks that wait for one, oldest first."""

    def __init__(self, comm: Intracomm, permits: int) -> None:
        super().__init__(comm, 2 + comm.size, np.int64, permits)

    @contextmanager
    def _state(self) -> Iterator[list[int]]:
        """Lend the permits and then the waiting ranks as a list, and store it again."""
        window = self._live()
        with window.lock(0):
            length, *state = np.roll(window.get(0).wait(), 1).tolist()
            del state[length + 1 :]
            yield state
            window.put(np.array(state), 0)
            window.put(len(state) - 1, 0, 1 + self._comm.size)

    def _take(self, blocking: bool, before_sleeping: Callable[[], None] | None = None) -> bool:
        with self._state() as state:
            if taken := state[0] > 0:
                state[0] -= 1
            elif blocking:
                state.append(self._comm.rank)
        if blocking and not taken:
            if before_sleeping is not None:
                before_sleeping()
            self._comm.recv().wait()
        return taken or blocking

    def _give(self, count: int, limit: int | None = None, keep: bool = True) -> int:
        """Wake up to `count` ranks, and with `keep` store the permits that are left over."""
        with self._state() as state:
            woken = state[1 : 1 + count]
            del state[1 : 1 + count]
            state[0] += keep * (count - len(woken))
            if limit is not None and state[0] > limit:
                raise ValueError("the semaphore has been released too often.")
        for rank in woken:
            self._comm.send(None, rank).wait()
        return len(woken)


class _Acquirable:
    acquire: Callable[..., bool]
    release: Callable[..., None]

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *exc: object) -> None:
        self.release()


class Mutex(_Queue, _Acquirable):
    """A lock that ranks get in the order in which they ask."""

    def __init__(
        self, *, recursive: bool = False, comm: Intracomm = COMM_SELF, info: Info = INFO_NULL
    ) -> None:
        super().__init__(comm, 1)
        self._parent, self._recursive, self._depth = comm, recursive, 0

    def acquire(self, blocking: bool = True) -> bool:
        if self.locked() and not self._recursive:
            raise RuntimeError("this rank holds the mutex already.")
        taken = self._depth > 0 or self._take(blocking)
        self._depth += taken
        return taken

    def release(self) -> None:
        if not self.locked():
            raise RuntimeError("this rank does not hold the mutex.")
        self._depth -= 1
        if not self._depth:
            self._give(1)

    def locked(self) -> bool:
        """Say whether this rank holds the mutex."""
        return self.count() > 0

    def count(self) -> int:
        self._live()
        return self._depth

    def free(self) -> None:
        while self._depth:
            self.release()
        super().free()


class Condition(_Queue, _Acquirable):
    """A condition variable, with its own mutex unless it is given one."""

    def __init__(
        self,
        mutex: Mutex | None = None,
        *,
        recursive: bool = True,
        comm: Intracomm = COMM_SELF,
        info: Info = INFO_NULL,
    ) -> None:
        self._mutex, self._owns = mutex or Mutex(recursive=recursive, comm=comm), mutex is None
        super().__init__(self._mutex._parent, 0)

    def acquire(self, blocking: bool = True) -> bool:
        self._live()
        return self._mutex.acquire(blocking)

    def release(self) -> None:
        self._mutex.release()

    def locked(self) -> bool:
        return self._mutex.locked()

    def wait(self) -> bool:
        depth = self._held()

        def let_go() -> None:
            self._mutex._depth = 1
            self._mutex.release()

        self._take(True, let_go)
        self._mutex.acquire()
        self._mutex._depth = depth
        return True

    def wait_for(self, predicate: Callable[[], T]) -> T:
        while not (result := predicate()):
            self.wait()
        return result

    def notify(self, n: int = 1) -> int:
        self._held()
        return self._give(n, keep=False)

    def notify_all(self) -> int:
        return self.notify(self._comm.size)

    def free(self) -> None:
        while self._mutex._depth:  # Others may need it to get here.
            self._mutex.release()
        if self._owns:
            self._mutex.free()
        super().free()

    def _held(self) -> int:
        if not self.locked():
            raise RuntimeError("this rank does not hold the condition's mutex.")
        return self._mutex.count()


class Semaphore(_Queue, _Acquirable):
    """So many permits. A `bounded` one refuses to get more than it started with."""

    def __init__(
        self,
        value: int = 1,
        *,
        bounded: bool = True,
        comm: Intracomm = COMM_SELF,
        info: Info = INFO_NULL,
    ) -> None:
        if value < 0:
            raise ValueError(f"a semaphore cannot start with {value} permits.")
        super().__init__(comm, value)
        self._limit = value if bounded else None

    def acquire(self, blocking: bool = True) -> bool:
        return self._take(blocking)

    def release(self, n: int = 1) -> None:
        if n < 1:
            raise ValueError(f"n is {n}, but must be 1 or more.")
        self._give(n, self._limit)
