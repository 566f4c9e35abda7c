# cython: linetrace=False
"""The calls into libc, the compiler's atomics and CPython's coroutine slots.

Everything above this module handles memory as integer addresses. Whoever passes an
address keeps its memory alive for the length of the call.
"""

from __future__ import annotations

import os

import cython
from cython.cimports.actormpi.base.c_api import (
    ACQUIRE,
    PYGEN_ERROR,
    PYGEN_NEXT,
    PYGEN_RETURN,
    RELEASE,
    SEQUENTIAL,
    PyErr_SetObject,
    PyEval_RestoreThread,
    PyEval_SaveThread,
    PyExc_StopIteration,
    PyIter_Send,
    PyObject_CallOneArg,
    PySendResult,
    RawObject,
    RawType,
    atomic_add,
    atomic_compare_swap,
    atomic_fence,
    atomic_load,
    atomic_load32,
    atomic_store,
    atomic_store32,
    atomic_swap,
    builtin_prefetch,
    iovec,
    process_vm_readv,
    process_vm_writev,
    pthread_self,
    release_reference,
    retain_reference,
    sched_getcpu,
    sched_yield,
    sendfunc,
    stepfunc,
)
from cython.cimports.cpython.bytes import PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cython.cimports.cpython.exc import PyErr_CheckSignals
from cython.cimports.cpython.long import PyLong_AsLongAndOverflow, PyLong_CheckExact
from cython.cimports.cpython.number import PyNumber_Index
from cython.cimports.libc import errno
from cython.cimports.libc.limits import LONG_MAX
from cython.cimports.libc.stdint import uint32_t, uint64_t
from cython.cimports.libc.string import memmove
from cython.cimports.posix.mman import MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap
from cython.cimports.posix.time import CLOCK_MONOTONIC, clock_gettime, timespec

from actormpi.base.errors import ArgumentTypeError

NO_GIL_MIN_BYTES = cython.declare(cython.Py_ssize_t, 32 << 10)
SHORT_COPY_BYTES = cython.declare(cython.Py_ssize_t, 2048)
GIL_WAIT_MAX_NS = cython.declare(cython.long, 1_000_000)


def load32(address: cython.size_t) -> cython.uint:
    """Read a 32-bit word, with acquire ordering."""
    return atomic_load32(cython.cast(cython.pointer[uint32_t], address), ACQUIRE)


def store32(address: cython.size_t, value: cython.uint) -> None:
    """Write a 32-bit word, with release ordering."""
    atomic_store32(cython.cast(cython.pointer[uint32_t], address), value, RELEASE)


def load(address: cython.size_t) -> cython.size_t:
    """Read a 64-bit word, with acquire ordering."""
    return atomic_load(cython.cast(cython.pointer[uint64_t], address), ACQUIRE)


def store(address: cython.size_t, value: cython.size_t) -> None:
    """Write a 64-bit word, with release ordering."""
    atomic_store(cython.cast(cython.pointer[uint64_t], address), value, RELEASE)


def add(address: cython.size_t, delta: cython.size_t) -> cython.size_t:
    """Add to a 64-bit word atomically, and return its old value."""
    return atomic_add(cython.cast(cython.pointer[uint64_t], address), delta, SEQUENTIAL)


def swap(address: cython.size_t, value: cython.size_t) -> cython.size_t:
    """Replace a 64-bit word atomically, and return its old value."""
    return atomic_swap(cython.cast(cython.pointer[uint64_t], address), value, SEQUENTIAL)


def compare_swap(
    address: cython.size_t, expected: cython.size_t, value: cython.size_t
) -> cython.bint:
    """Replace a 64-bit word if it holds `expected`, and say whether it did."""
    seen: uint64_t = expected
    word = cython.cast(cython.pointer[uint64_t], address)
    return atomic_compare_swap(word, cython.address(seen), value, False, SEQUENTIAL, SEQUENTIAL)


def fence() -> None:
    """Order every earlier store before every later load."""
    atomic_fence(SEQUENTIAL)


def prefetch(address: cython.size_t) -> None:
    """Start fetching a cache line that is about to be written."""
    builtin_prefetch(cython.cast(cython.p_void, address), 1)


def preload(address: cython.size_t) -> None:
    """Start fetching a cache line that is about to be read."""
    builtin_prefetch(cython.cast(cython.p_void, address), 0)


def copy(target: cython.size_t, source: cython.size_t, nbytes: cython.Py_ssize_t) -> None:
    """Copy bytes. The two ranges may overlap."""
    state: cython.size_t = release_gil(nbytes) if nbytes >= NO_GIL_MIN_BYTES else 0
    # On AMD's Zen 3, `rep movsb` is 15 times slower if the target lies a few bytes further into its
    # page than the source, as of two arrays made in a row. libc copies short pieces another way.
    if 0 < (target - source) & 4095 < 32 and target - source >= cython.cast(cython.size_t, nbytes):
        piece: cython.Py_ssize_t = SHORT_COPY_BYTES
        while nbytes > piece:
            memmove(cython.cast(cython.p_void, target), cython.cast(cython.p_void, source), piece)
            target, source, nbytes = target + piece, source + piece, nbytes - piece
    memmove(cython.cast(cython.p_void, target), cython.cast(cython.p_void, source), nbytes)
    if state:
        restore_gil(state)


def copy_across(
    pid: cython.int,
    here: cython.size_t,
    there: cython.size_t,
    nbytes: cython.Py_ssize_t,
    outward: cython.bint,
) -> cython.bint:
    """Copy to or from another process by CMA. Say whether all of it was copied."""
    local: iovec = iovec(cython.cast(cython.p_void, here), nbytes)
    remote: iovec = iovec(cython.cast(cython.p_void, there), nbytes)
    copied: cython.Py_ssize_t
    state: cython.size_t = release_gil(nbytes)
    if outward:
        copied = process_vm_writev(pid, cython.address(local), 1, cython.address(remote), 1, 0)
    else:
        copied = process_vm_readv(pid, cython.address(local), 1, cython.address(remote), 1, 0)
    restore_gil(state)
    return copied == nbytes


def share_gil(shared: cython.bint) -> None:
    """Have `release_gil` take effect in the calling thread, which is the progress thread."""
    global _background_thread
    _background_thread = pthread_self() if shared else 0


def release_gil(nbytes: cython.Py_ssize_t) -> cython.size_t:
    """In the progress thread, let the user's threads run during work on so many bytes.

    Touch no Python object until the result has been passed to `restore_gil`. Tracing lines for
    coverage would, so every function in between has `linetrace` off.
    """
    if nbytes < NO_GIL_MIN_BYTES or _background_thread != pthread_self():
        return 0
    return cython.cast(cython.size_t, PyEval_SaveThread())


def restore_gil(state: cython.size_t) -> None:
    if state:
        start: cython.long = now()
        PyEval_RestoreThread(cython.cast(cython.p_void, state))
        # A thread that computes in Python gives the GIL back only after a switch interval. Paying
        # that for every chunk would stall the transfer, so keep the GIL from now on.
        if now() > start + GIL_WAIT_MAX_NS:
            share_gil(False)


def check_signals() -> cython.int:
    """Run the handlers of signals that have come, which may raise."""
    return PyErr_CheckSignals()


def now() -> cython.long:
    """Return the monotonic clock in nanoseconds, as `time.monotonic_ns` does."""
    time = cython.declare(timespec)
    clock_gettime(CLOCK_MONOTONIC, cython.address(time))
    return time.tv_sec * 1_000_000_000 + time.tv_nsec


def relinquish() -> None:
    """Offer this core to another process."""
    sched_yield()


def current_core() -> cython.int:
    return sched_getcpu()


def current_thread() -> cython.size_t:
    return pthread_self()


def as_integer(value: object, name: str, error_class: str) -> cython.long:
    """Return an integer argument. One too large for a C long comes back as the largest."""
    if not PyLong_CheckExact(value):
        try:
            value = PyNumber_Index(value)
        except TypeError:
            message = f"{name} must be an integer, not {value!r}."
            raise ArgumentTypeError(message, error_class) from None
    overflow: cython.int = 0
    number: cython.long = PyLong_AsLongAndOverflow(value, cython.address(overflow))
    return LONG_MAX if overflow else number


def bytes_address(value: bytes) -> cython.size_t:
    return cython.cast(cython.size_t, PyBytes_AS_STRING(value))


def bytes_at(address: cython.size_t, nbytes: cython.Py_ssize_t) -> bytes:
    return PyBytes_FromStringAndSize(cython.cast(cython.p_char, address), nbytes)


def blank_bytes(nbytes: cython.Py_ssize_t) -> bytes:
    """Return bytes that the caller must fill before anyone else sees them."""
    return PyBytes_FromStringAndSize(cython.NULL, nbytes)


class Mapping:
    """A shared mapping of a file. Unlike `mmap.mmap` it holds no descriptor."""

    address: cython.size_t
    nbytes: cython.Py_ssize_t

    def __init__(self, fd: int, nbytes: int, offset: int = 0) -> None:
        start = mmap(cython.NULL, nbytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset)
        if start == MAP_FAILED:
            raise OSError(errno.errno, os.strerror(errno.errno))
        self.address = cython.cast(cython.size_t, start)
        self.nbytes = nbytes

    def __dealloc__(self) -> None:
        if self.address:
            munmap(cython.cast(cython.p_void, self.address), self.nbytes)


# A step of a coroutine gives either what it yields or what it returns, and `returned` says
# which. The usual way, raising `StopIteration`, builds a traceback that costs more than a
# whole message.


def resume(coroutine: object) -> object:
    """Run `coroutine` for one step."""
    global _returned
    raw = cython.declare(cython.pointer[RawObject])
    _returned = PyIter_Send(coroutine, None, cython.address(raw)) == PYGEN_RETURN
    value = cython.cast(object, raw)
    release_reference(raw)
    return value


def returned() -> cython.bint:
    """Say whether the `resume` just made has ended its coroutine."""
    return _returned


@cython.cfunc
@cython.exceptval(PYGEN_ERROR, check=False)
def _send(
    stepper: cython.pointer[RawObject],
    _: cython.pointer[RawObject],
    result: cython.pointer[cython.pointer[RawObject]],
) -> PySendResult:
    result[0] = cython.NULL
    value = _step(cython.cast(object, stepper))
    ended: cython.bint = value is ...
    if ended:
        value = _collect(cython.cast(object, stepper))
    result[0] = cython.cast(cython.pointer[RawObject], value)
    retain_reference(result[0])
    return PYGEN_RETURN if ended else PYGEN_NEXT


@cython.cfunc
@cython.exceptval(check=False)
def _next(stepper: cython.pointer[RawObject]) -> cython.pointer[RawObject]:
    value = cython.declare(cython.pointer[RawObject])
    send = cython.cast(sendfunc, _send)
    if send(stepper, cython.NULL, cython.address(value)) != PYGEN_RETURN:
        return value
    stop = PyObject_CallOneArg(PyExc_StopIteration, value)
    if stop:
        PyErr_SetObject(PyExc_StopIteration, stop)
    release_reference(stop)
    release_reference(value)
    return cython.NULL


def install_slots(kind: object, step: stepfunc, collect: stepfunc) -> None:
    """Have `await` drive the one class `kind`, which defines `__await__`, through two functions.

    `step` returns what to yield, or `...` when it is time for `collect` to return the result.
    """
    global _step, _collect
    _step, _collect = step, collect
    raw = cython.cast(cython.pointer[RawType], kind)
    if not raw.tp_as_async:
        raise ImportError(f"this Python gives {kind!r} no slots for `await`.")
    raw.tp_as_async.am_send = cython.cast(sendfunc, _send)
    raw.tp_iternext = _next
