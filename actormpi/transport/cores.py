"""How much processor this process may use, which decides whether a wait may spin."""

import math
import os
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0))


def leave_core(core: int) -> None:
    """Have the kernel move this thread to another of its cores, if it has one."""
    cores = usable_cores()
    if cores - {core}:
        os.sched_setaffinity(0, cores - {core})
        os.sched_setaffinity(0, cores)


def cpu_quota(root: Path = _CGROUPS, membership: Path = Path("/proc/self/cgroup")) -> float:
    """Return the tightest CPU quota of this process's control groups, in cores."""
    quota = math.inf
    lines = membership.read_text().splitlines() if membership.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 has one file and names no controllers; version 1 has two files.
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        group = Path(path.lstrip("/"))
        for folder in (root / controllers / level for level in (group, *group.parents)):
            if (folder / names[0]).exists():
                limit, period = " ".join((folder / name).read_text() for name in names).split()
                if limit not in ("max", "-1"):
                    quota = min(quota, int(limit) / int(period))
    return quota
