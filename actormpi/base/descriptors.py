"""Descriptors for memory and for processes, and errors that name the limit that they hit.

Pythons that are built against an old libc, such as conda's, have no `os.memfd_create`, no
`os.pidfd_open` and no names for the seals, whatever the machine that they run on.
"""

import ctypes
import errno
import fcntl
import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager

_SYS_PIDFD_OPEN = 434  # The same on x86-64 and Arm.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SHRINK, _F_SEAL_WRITE = 1033, 2, 8
_libc = ctypes.CDLL(None, use_errno=True)

# By errno: the resource limit that causes it, what that counts, and how a shell sets it.
_LIMITS = {
    errno.ENOMEM: (resource.RLIMIT_AS, "bytes of address space", "ulimit -v"),
    errno.EFBIG: (resource.RLIMIT_FSIZE, "bytes in a file, shared memory included", "ulimit -f"),
    errno.EMFILE: (resource.RLIMIT_NOFILE, "open files", "ulimit -n"),
    errno.ETOOMANYREFS: (resource.RLIMIT_NOFILE, "descriptors in flight per user", "ulimit -n"),
}


@contextmanager
def limits_named(action: str) -> Iterator[None]:
    """Reword an `OSError` that a resource limit has caused, so that it names the limit."""
    try:
        yield
    except OSError as error:
        if error.errno not in _LIMITS:
            raise
        kind, unit, command = _LIMITS[error.errno]
        limit, _ = resource.getrlimit(kind)
        if limit == resource.RLIM_INFINITY:
            raise
        message = f"cannot {action} within the limit of {limit} {unit}. Raise it with `{command}`."
        raise OSError(error.errno, message) from None


def _checked(fd: int, call: str) -> int:
    if fd >= 0:
        return fd
    code = ctypes.get_errno()
    if code in (errno.ENOSYS, errno.EPERM):
        raise OSError(
            code,
            f"actormpi needs Linux 5.3 or later, and a seccomp profile that allows {call}. This "
            f"kernel is {os.uname().release}, and has refused it: {os.strerror(code)}.",
        )
    with limits_named(f"call {call}"):
        raise OSError(code, os.strerror(code))


def memory_file(name: str) -> int:
    """Return an empty file that lives in memory, and vanishes with its last holder."""
    fd = _libc.memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    return _checked(fd, "memfd_create")


def sealed_memory(nbytes: int) -> int:
    """Return a memory file that no holder can shrink under another's mapping."""
    fd = memory_file("actormpi")
    try:
        os.ftruncate(fd, nbytes)
    except OSError:
        os.close(fd)
        raise
    fcntl.fcntl(fd, _F_ADD_SEALS, _F_SEAL_SHRINK)
    return fd


def is_mapped(fd: int) -> bool:
    """Say whether any process has a memory file mapped for writing. If not, none can again."""
    try:
        fcntl.fcntl(fd, _F_ADD_SEALS, _F_SEAL_WRITE)
    except OSError:  # EBUSY.
        return True
    return False


def process_descriptor(pid: int) -> int:
    """Return a descriptor that turns readable when the process ends."""
    return _checked(_libc.syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0))), "pidfd_open")
