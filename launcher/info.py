"""`actormpi info`: try out which fast paths this machine allows."""

import asyncio
import math
import os
import platform
import resource
from importlib.metadata import version

import numpy as np
import zmq

from actormpi.api import Comm
from actormpi.base.errors import MPIError
from actormpi.base.native import copy_across
from actormpi.base.version import VERSION
from actormpi.transport.cores import cpu_quota, usable_cores

from . import launch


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
        **_try_one_host(),
        "encrypted TCP": "yes" if zmq.has("curve") else "no; install pyzmq from its wheel",
    }
    return "\n".join(f"{name:21}{value}" for name, value in rows.items())


def _try_one_host() -> dict[str, str]:
    """Run a real job, since what siblings may do to each other can differ from what we may."""
    try:
        copies = all(asyncio.run(launch(_reads_its_peer, 2, transport="shm")))
    except (OSError, MPIError) as error:
        return {"shared-memory rings": f"no ({error}); use --transport zmq"}
    refused = "no (seccomp or Yama forbids it); large messages take two copies"
    return {"shared-memory rings": "yes", "CMA (single copy)": "yes" if copies else refused}


async def _reads_its_peer(comm: Comm) -> bool:
    word, peer = np.zeros(1), 1 - comm.rank
    pid, there = await comm.sendrecv((os.getpid(), word.ctypes.data), peer)
    copied = copy_across(pid, word.ctypes.data, there, word.nbytes, False)
    await comm.sendrecv(None, peer)
    return bool(copied)
