"""Read a process's place in a job from the variables of whatever started it.

Launchers nest (torchrun under srun, say) and the outer one's variables are inherited, so
the innermost launcher is asked first.
"""

import re
import socket
import zlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

from actormpi.base.credentials import peer_credentials
from actormpi.base.errors import ArgumentError

# Below Linux's ephemeral ports, so that no outgoing connection holds one.
SLURM_PORTS = range(20000, 30000)


class Placement(NamedTuple):
    """What a scheduler says of this process."""

    scheduler: str
    process: int
    processes: int | None = None
    run: str = ""  # The same in all processes of this run, and in no other run.
    host_key: str = ""  # Set only when all processes share a host: names the run on that host.
    coordinator: str = ""  # Where the first process can listen, if the scheduler tells.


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


def _torchrun(environ: Mapping[str, str]) -> Placement:
    processes = whole_number(environ, "WORLD_SIZE", 1)
    names = ("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_PORT")
    run = ".".join(environ.get(name, "") for name in names)
    together = environ.get("LOCAL_WORLD_SIZE") == str(processes)
    coordinator = ""
    if "MASTER_ADDR" in environ and "MASTER_PORT" in environ:
        # torchrun's own store listens on MASTER_PORT.
        port = whole_number(environ, "MASTER_PORT", 1) + 1
        coordinator = join_address(environ["MASTER_ADDR"], port)
    index = whole_number(environ, "RANK")
    return Placement("torchrun", index, processes, run, run if together else "", coordinator)


def _open_mpi(environ: Mapping[str, str]) -> Placement:
    processes = whole_number(environ, "OMPI_COMM_WORLD_SIZE", 1)
    run = environ.get("PMIX_NAMESPACE", "")
    together = environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") == str(processes)
    index = whole_number(environ, "OMPI_COMM_WORLD_RANK")
    return Placement("Open MPI's mpiexec", index, processes, run, run if together else "")


def _hydra(environ: Mapping[str, str]) -> Placement:
    scheduler = "MPICH's mpiexec"
    if "PMI_RANK" not in environ:  # With -pmi-port, the size is not in the environment.
        return Placement(scheduler, whole_number(environ, "PMI_ID"))
    processes = whole_number(environ, "PMI_SIZE", 1)
    together = environ["MPI_LOCALNRANKS"] == str(processes)
    host_key = _hydra_proxy(whole_number(environ, "PMI_FD")) if together else ""
    return Placement(scheduler, whole_number(environ, "PMI_RANK"), processes, "", host_key)


def _hydra_proxy(descriptor: int) -> str:
    """Return the pid of the proxy that started this host's processes: Hydra names no run."""
    try:
        with socket.fromfd(descriptor, socket.AF_UNIX, socket.SOCK_STREAM) as connection:
            return str(peer_credentials(connection).pid or "")
    except OSError:  # A wrapper closed it, so the user has to name a coordinator.
        return ""


def _slurm(environ: Mapping[str, str]) -> Placement:
    processes = whole_number(environ, "SLURM_STEP_NUM_TASKS", 1)
    run = f"{environ.get('SLURM_JOB_ID')}.{environ.get('SLURM_STEP_ID')}"
    together = environ.get("SLURM_STEP_NUM_NODES") == "1"
    host = first_host(environ.get("SLURM_STEP_NODELIST", ""))
    port = SLURM_PORTS[zlib.crc32(run.encode()) % len(SLURM_PORTS)]
    coordinator = join_address(host, port) if host else ""
    index = whole_number(environ, "SLURM_PROCID")
    return Placement("srun", index, processes, run, run if together else "", coordinator)


def _kubernetes(environ: Mapping[str, str]) -> Placement:
    return Placement("a Kubernetes Indexed Job", whole_number(environ, "JOB_COMPLETION_INDEX"))


# Innermost first, each with the variables that give it away. A batch script has SLURM_PROCID
# too, and `srun --mpi=pmi2` has PMI_RANK, so neither of those would do.
_SCHEDULERS: list[tuple[set[str], Callable[[Mapping[str, str]], Placement]]] = [
    ({"RANK", "WORLD_SIZE"}, _torchrun),
    ({"OMPI_COMM_WORLD_SIZE"}, _open_mpi),
    ({"MPI_LOCALNRANKS"}, _hydra),
    ({"SLURM_STEP_NUM_TASKS"}, _slurm),
    ({"JOB_COMPLETION_INDEX"}, _kubernetes),
]


def read_placement(environ: Mapping[str, str]) -> Placement | None:
    """Return what the innermost scheduler says, or `None` if none started this process."""
    for signs, read in _SCHEDULERS:
        if all(name in environ for name in signs):
            return read(environ)
    return None
