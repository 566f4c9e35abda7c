# mypy: ignore-errors
"""Read and write nonblocking sockets by address.

Python's own calls would let go of the GIL each time, and raise an exception at each EAGAIN.
Both return how many bytes have moved, which may be 0, or -1 if the connection has ended.
"""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.actormpi.transport import socket_api as api
from cython.cimports.cpython.buffer import PyBUF_WRITE
from cython.cimports.cpython.memoryview import PyMemoryView_FromMemory
from cython.cimports.libc import errno
from cython.cimports.libc.string import memset
from cython.cimports.posix.uio import iovec


def read_some(
    fd: cython.int, address: cython.size_t, nbytes: cython.Py_ssize_t
) -> cython.Py_ssize_t:
    moved: cython.Py_ssize_t = api.recv(fd, cython.cast(cython.p_void, address), nbytes, 0)
    return _outcome(moved) if moved else -1


def write_some(
    fd: cython.int,
    head: cython.size_t,
    head_bytes: cython.Py_ssize_t,
    body: cython.size_t,
    body_bytes: cython.Py_ssize_t,
) -> cython.Py_ssize_t:
    """Write two runs of bytes in one call."""
    if not body_bytes:
        return _outcome(
            api.send(fd, cython.cast(cython.p_void, head), head_bytes, api.MSG_NOSIGNAL)
        )
    runs = cython.declare(iovec[2])
    runs[0].iov_base, runs[0].iov_len = cython.cast(cython.p_void, head), head_bytes
    runs[1].iov_base, runs[1].iov_len = cython.cast(cython.p_void, body), body_bytes
    message = cython.declare(api.msghdr)
    memset(cython.address(message), 0, cython.sizeof(api.msghdr))
    message.msg_iov, message.msg_iovlen = runs, 2
    return _outcome(api.sendmsg(fd, cython.address(message), api.MSG_NOSIGNAL))


def view_at(address: cython.size_t, nbytes: cython.Py_ssize_t) -> Any:
    """Return a writable memoryview, which must not outlive the memory."""
    return PyMemoryView_FromMemory(cython.cast(cython.p_char, address), nbytes, PyBUF_WRITE)


@cython.cfunc
@cython.exceptval(check=False)
def _outcome(moved: cython.Py_ssize_t) -> cython.Py_ssize_t:
    return 0 if moved < 0 and errno.errno in (errno.EAGAIN, errno.EINTR) else moved
