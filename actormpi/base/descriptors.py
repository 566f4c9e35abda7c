"""Descriptors for memory and for processes, straight from the kernel.

Pythons that are built against an old libc, such as conda's, have no `os.memfd_create`, no
`os.pidfd_open` and no names for the seals, whatever the machine that they run on.
"""

import ctypes
import fcntl
import os

_SYS_PIDFD_OPEN = 434  # The same on x86-64 and Arm.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SHRINK, _F_SEAL_GROW = 1033, 2, 4
_libc = ctypes.CDLL(None, use_errno=True)


def _checked(fd: int) -> int:
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def memory_file(name: str) -> int:
    """Return an empty file that lives in memory, and vanishes with its last holder."""
    return _checked(_libc.memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING))


def sealed_memory(nbytes: int) -> int:
    """Return a memory file that no holder can shrink under another's mapping."""
    fd = memory_file("actormpi")
    os.ftruncate(fd, nbytes)
    fcntl.fcntl(fd, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW)
    return fd


def process_descriptor(pid: int) -> int:
    """Return a descriptor that turns readable when the process ends."""
    return _checked(_libc.syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0))))
