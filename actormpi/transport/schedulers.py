"""Read a process's place in a job from the variables of whatever started it.

Launchers nest (torchrun under srun, say) and the outer one's variables are inherited. The
innermost counts: the one whose variables the fewest ancestors of this process have too.
"""

import os
import re
import socket
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from actormpi.base.credentials import peer_credentials
from actormpi.base.errors import ArgumentError

# Below Linux's ephemeral ports, so that no outgoing connection holds one.
SLURM_PORTS = range(20000, 30000)
# Launchers' variables that this process has set itself, for an mpi4py program that looks for them.
imitated: set[str] = set()


class Assignment(NamedTuple):
    """What a scheduler says of this process."""

    scheduler: str
    process: int
    processes: int | None = None
    run: str = ""  # The same in all processes of this run, and in no other run.
    host_key: str = ""  # Set only when all processes share a host: names the run on that host.
    coordinator: str = ""  # Where the first process can listen, if the scheduler tells.
    on_coordinator_host: bool | None = None  # None: rank 0 is there.


def whole_number(environ: Mapping[str, str], name: str, least: int = 0) -> int:
    """Return a variable that must hold a whole number."""
    text = environ.get(name, "").strip()
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < least:
        raise ArgumentError(f"{name} is {text!r}. Set it to a whole number, {least} or more.")
    return int(text)


def first_host(nodelist: str) -> str:
    """Return the first name in one of Slurm's compressed lists, such as `n[07-09,12],m1`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodelist).partition(",")[0]


def join_address(host: str, port: int | str) -> str:
    """Return `host:port`, with an IPv6 address in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _torchrun(environ: Mapping[str, str]) -> Assignment:
    processes = whole_number(environ, "WORLD_SIZE", 1)
    # Not TORCHELASTIC_RESTART_COUNT: each node counts only the restarts that it has caused.
    run = ".".join(environ.get(name, "") for name in ("TORCHELASTIC_RUN_ID", "MASTER_PORT"))
    together = environ.get("LOCAL_WORLD_SIZE") == str(processes)
    coordinator = ""
    if "MASTER_ADDR" in environ and "MASTER_PORT" in environ:
        # torchrun's own store listens on MASTER_PORT.
        port = whole_number(environ, "MASTER_PORT", 1) + 1
        coordinator = join_address(environ["MASTER_ADDR"], port)
    index = whole_number(environ, "RANK")
    return Assignment("torchrun", index, processes, run, run if together else "", coordinator)


def _open_mpi(environ: Mapping[str, str]) -> Assignment:
    processes = whole_number(environ, "OMPI_COMM_WORLD_SIZE", 1)
    run = environ.get("PMIX_NAMESPACE", "")
    together = environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") == str(processes)
    index = whole_number(environ, "OMPI_COMM_WORLD_RANK")
    return Assignment("Open MPI's mpiexec", index, processes, run, run if together else "")


def _hydra(environ: Mapping[str, str]) -> Assignment:
    scheduler = "MPICH's mpiexec"
    if "PMI_RANK" not in environ:  # With -pmi-port, the size is not in the environment.
        return Assignment(scheduler, whole_number(environ, "PMI_ID"))
    processes = whole_number(environ, "PMI_SIZE", 1)
    together = environ["MPI_LOCALNRANKS"] == str(processes)
    host_key = _hydra_proxy(whole_number(environ, "PMI_FD")) if together else ""
    return Assignment(scheduler, whole_number(environ, "PMI_RANK"), processes, "", host_key)


def _hydra_proxy(descriptor: int) -> str:
    """Return the pid of the proxy that started this host's processes: Hydra names no run."""
    try:
        with socket.fromfd(descriptor, socket.AF_UNIX, socket.SOCK_STREAM) as connection:
            return str(peer_credentials(connection).pid or "")
    except OSError:  # A wrapper closed it, so the user has to name a coordinator.
        return ""


def _slurm(environ: Mapping[str, str]) -> Assignment | None:
    if "SLURM_PTY_PORT" in environ and _started_at_a_prompt():
        return None  # Of the tasks of `srun --pty bash`, only the one with the terminal runs this.
    processes = whole_number(environ, "SLURM_STEP_NUM_TASKS", 1)
    run = f"{environ.get('SLURM_JOB_ID')}.{environ.get('SLURM_STEP_ID')}"
    together = environ.get("SLURM_STEP_NUM_NODES") == "1"
    host = first_host(environ.get("SLURM_STEP_NODELIST", ""))
    port = SLURM_PORTS[zlib.crc32(run.encode()) % len(SLURM_PORTS)]
    coordinator = join_address(host, port) if host else ""
    index = whole_number(environ, "SLURM_PROCID")
    # Rank 0 need not be on the first node, as with `--distribution=arbitrary`.
    here = environ["SLURMD_NODENAME"] == host if "SLURMD_NODENAME" in environ else None
    return Assignment("srun", index, processes, run, run if together else "", coordinator, here)


def _started_at_a_prompt() -> bool:
    """Return whether a shell with job control has put this process into a group of its own."""
    _, _, group, session, terminal, *_ = _process_status("self")
    return terminal != "0" and group != session


def _process_status(pid: str) -> list[str]:
    """Return the fields of `/proc/PID/stat` that follow the program's name."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()


def _pmi(environ: Mapping[str, str]) -> Assignment:
    index, processes = whole_number(environ, "PMI_RANK"), whole_number(environ, "PMI_SIZE", 1)
    return Assignment("a PMI launcher", index, processes)


def _pmix(environ: Mapping[str, str]) -> Assignment:
    """PMIx tells the size of the job only through its own library."""
    index, run = whole_number(environ, "PMIX_RANK"), environ.get("PMIX_NAMESPACE", "")
    return Assignment("a PMIx launcher such as prterun", index, None, run)


def _kubernetes(environ: Mapping[str, str]) -> Assignment:
    return Assignment("a Kubernetes Indexed Job", whole_number(environ, "JOB_COMPLETION_INDEX"))


# Each with the variables that give it away. (A batch script has SLURM_PROCID too, so that would not
# do.) The order settles ties: those before `_pmi` may set PMI's or PMIx's variables as well.
_SCHEDULERS: list[tuple[list[str], Callable[[Mapping[str, str]], Assignment | None]]] = [
    (["RANK", "WORLD_SIZE"], _torchrun),
    (["OMPI_COMM_WORLD_SIZE"], _open_mpi),
    (["MPI_LOCALNRANKS"], _hydra),
    (["SLURM_STEP_NUM_TASKS"], _slurm),
    (["PMI_RANK", "PMI_SIZE"], _pmi),
    (["PMIX_RANK"], _pmix),
    (["JOB_COMPLETION_INDEX"], _kubernetes),
]


def read_assignment(environ: Mapping[str, str]) -> Assignment | None:
    """Return what the innermost scheduler says, or `None` if none started this process."""
    environ = {name: value for name, value in environ.items() if name not in imitated}
    found = {read: names for names, read in _SCHEDULERS if all(name in environ for name in names)}
    # People set RANK=0 WORLD_SIZE=1 themselves, to satisfy torch. No launcher is behind that.
    by_hand = environ.get("WORLD_SIZE") == "1" and "TORCHELASTIC_RUN_ID" not in environ
    if by_hand and len(found) > 1:
        found.pop(_torchrun, None)
    if not found:
        return None
    return min(found, key=lambda read: _ancestors_with(found[read], environ))(environ)


def _ancestors_with(names: list[str], environ: Mapping[str, str]) -> int:
    """Count the ancestors, from the parent up, that were started with the same variables."""
    wanted = {os.fsencode(f"{name}={environ[name]}") for name in names}
    pid, count = str(os.getppid()), 0
    with suppress(OSError):  # Such as another user's process, or the end of the line.
        while wanted.issubset(Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")):
            pid, count = _process_status(pid)[1], count + 1
    return count
