"""Restrict the calling process, as a container, an old kernel or an ordinary account would."""

import ctypes
import os
import platform
import struct

_ARM = platform.machine() == "aarch64"
_CALLS = {
    "process_vm_readv": 270 if _ARM else 310,
    "process_vm_writev": 271 if _ARM else 311,
    "memfd_create": 279 if _ARM else 319,
    "pidfd_open": 434,
}
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 22, 38


def _prctl(option, first, second=None):
    zero = ctypes.c_ulong(0)
    assert ctypes.CDLL(None).prctl(option, ctypes.c_ulong(first), second or zero, zero, zero) == 0


def refuse_calls(code, *names):
    """Install a seccomp filter under which these system calls fail with the errno `code`."""
    load_number, jump_if_equal, give, allow, refuse = 0x20, 0x15, 0x06, 0x7FFF0000, 0x50000
    steps = [
        (load_number, 0, 0, 0),
        *((jump_if_equal, len(names) - at, 0, _CALLS[name]) for at, name in enumerate(names)),
        (give, 0, 0, allow),
        (give, 0, 0, refuse | code),
    ]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _prctl(_PR_SET_SECCOMP, 2, struct.pack("HP", len(steps), ctypes.addressof(program)))


def drop_capabilities():
    """Give up all capabilities, also for the programs that this process starts."""
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    version_3 = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, os.getpid()))
    assert ctypes.CDLL(None).capset(version_3, bytes(24)) == 0
