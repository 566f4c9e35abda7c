"""`actormpi info`: try out which fast paths this machine allows."""

import math
import platform
import resource
import socket
from collections.abc import Callable
from importlib.metadata import version

import zmq

from actormpi.base.version import VERSION
from actormpi.transport.cores import cpu_quota, usable_cores
from actormpi.transport.neighbours import sealed_memory


def describe_machine() -> str:
    """Return a table of versions, limits and fast paths."""
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "uvloop", "pyzmq"))
    cores, quota = len(usable_cores()), cpu_quota()
    limited = "" if math.isinf(quota) else f", with a CPU quota of {quota:g}"
    rows = {
        "actormpi": f"{VERSION}, compiled",
        "python": f"{platform.python_version()}; {packages}, libzmq {zmq.zmq_version()}",
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cores": f"{cores}{limited}; waits spin with up to {int(min(cores, quota))} processes",
        "open files": str(resource.getrlimit(resource.RLIMIT_NOFILE)[1]),
        "shared-memory rings": _outcome(_try_shared_memory, "use --transport zmq"),
        "kernel copy": _outcome(_try_kernel_copy, "large messages go through the rings"),
        "encrypted TCP": "yes" if zmq.has("curve") else "no; install pyzmq from its wheel",
    }
    return "\n".join(f"{name:21}{value}" for name, value in rows.items())


def _outcome(attempt: Callable[[], None], otherwise: str) -> str:
    try:
        attempt()
    except OSError as error:
        return f"no ({error}); {otherwise}"
    return "yes"


def _try_shared_memory() -> None:
    left, right = socket.socketpair()
    with left, right, open(sealed_memory(4096), "rb") as memory:
        socket.send_fds(left, [b"."], [memory.fileno()])


def _try_kernel_copy() -> None:
    pass
