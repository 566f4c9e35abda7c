"""The reentrant lock that admits one thread at a time into a process's communication.

Compiled code keeps the GIL between two lines, so testing and setting `owner` is atomic. Only a
thread that finds the lock taken calls the kernel.
"""

from __future__ import annotations

import os
from weakref import WeakSet

import cython
from cython.cimports.actormpi.base.c_api import PyErr_SetInterruptEx, pthread_self
from cython.cimports.cpython import pythread

from actormpi.base.errors import MPIError

# The owner in a forked child, which no thread can be.
PARENT_PROCESS = cython.declare(cython.size_t, 1)

_locks: WeakSet[Lock] = WeakSet()


class Lock:
    owner: cython.size_t  # A thread, or 0.
    depth: cython.long
    waiting: cython.long  # How many threads want it.
    _gate_open: cython.bint  # One of those has been woken, and has yet to get the GIL.
    _signal: cython.int  # To be raised again at the release, or 0.

    def __cinit__(self) -> None:
        self._gate = pythread.PyThread_allocate_lock()
        pythread.PyThread_acquire_lock(self._gate, 1)
        _locks.add(self)

    def __dealloc__(self) -> None:
        pythread.PyThread_free_lock(self._gate)

    def acquire(self) -> cython.int:
        thread: cython.size_t = pthread_self()
        if self.owner and self.owner != thread:
            self._wait()
        self.owner = thread
        self.depth += 1
        return 0

    def release(self) -> None:
        self.depth -= 1
        if self.depth:
            return
        self.owner = 0
        if self.waiting and not self._gate_open:
            self._gate_open = True
            pythread.PyThread_release_lock(self._gate)
        if self._signal:
            PyErr_SetInterruptEx(self._signal)
            self._signal = 0

    def is_inherited(self) -> cython.bint:
        """Say whether this is a forked child's copy, which `acquire` refuses."""
        return self.owner == PARENT_PROCESS

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.release()

    def _wait(self) -> cython.int:
        if self.is_inherited():
            raise MPIError(
                "actormpi was called from a forked child. A rank belongs to the process that "
                "joined the job: return the data to that process, and make the call there."
            )
        self.waiting += 1
        while self.owner:
            with cython.nogil:
                pythread.PyThread_acquire_lock(self._gate, 1)
            self._gate_open = False
        self.waiting -= 1
        return 0


def defer_signal(number: int) -> bool:
    """For a signal's handler: if this thread is inside the library, say so, and come again later.

    The signal is raised anew as soon as the thread has left the library.
    """
    lock: Lock
    for lock in _locks:
        if lock.owner == pthread_self():
            lock._signal = number
            return True
    return False


def _disown_all() -> None:
    lock: Lock
    for lock in _locks:
        # The extra level keeps a fork from inside the library from releasing it.
        lock.owner, lock.depth = PARENT_PROCESS, lock.depth + 1


os.register_at_fork(after_in_child=_disown_all)
