"""Decide what `import mpi4py` means in a rank. This runs before numpy may be imported."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec

FLAG = "ACTORMPI_MPI4PY"
_SITE = os.path.join(os.path.dirname(__file__), "site")
_NOTICE = os.path.join(os.path.dirname(__file__), "notice")


def prepare_rank(local_rank: int, local_size: int, command: bool) -> None:
    """Prepare a process that the launcher has forked, and that may go on to exec a `command`."""
    if os.environ.get(FLAG) == "1":
        activate()
        os.environ.update(
            dict.fromkeys(("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK"), str(local_rank))
            | dict.fromkeys(("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"), str(local_size))
        )
        announce(os.environ.get("ACTORMPI_RANK", "0"), os.environ.get("ACTORMPI_SIZE", "1"))
    elif os.environ.get("ACTORMPI_SIZE", "1") != "1" and find_spec("mpi4py") is not None:
        _put_first(_NOTICE, command)


def activate() -> None:
    """Make `import mpi4py` find ours, in this process and in the programs that it starts."""
    os.environ[FLAG] = "1"
    _put_first(_SITE, True)


def announce(rank: str, size: str) -> None:
    """Set the variables by which programs tell that an MPI launcher has started them."""
    os.environ.update(PMI_SIZE=size, OMPI_COMM_WORLD_SIZE=size)
    if rank.isdecimal():  # Otherwise ranks are numbered as they join.
        os.environ.update(PMI_RANK=rank, OMPI_COMM_WORLD_RANK=rank)


def preload() -> None:
    """Import the interface without joining a job, so that forked ranks share it."""
    for module in ("environment", "file", "window"):
        import_module(f"actormpi.compat.{module}")


def _put_first(folder: str, export: bool) -> None:
    sys.path.insert(0, folder)
    others = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    if export and others[:1] != [folder]:
        os.environ["PYTHONPATH"] = os.pathsep.join([folder, *others])
