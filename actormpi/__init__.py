"""MPI for asyncio: each rank is an actor, and ranks talk over shared memory or ZeroMQ.

import actormpi as mpi

async def main(comm: mpi.Comm) -> None:
    print(comm.rank, await comm.allreduce(comm.rank))

mpi.run(main)
"""

import atexit
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from actormpi.base.build_check import refuse_stale_build
from actormpi.base.shutdown import release_program
from actormpi.base.version import VERSION

refuse_stale_build(Path(__file__).parent)
atexit.register(release_program)
__version__ = VERSION

if TYPE_CHECKING:
    from actormpi.api import *  # noqa: F403
else:
    # The public names load on first use: the launcher must set thread counts before numpy loads.

    def __getattr__(name: str) -> object:
        if name in ("actor", "api", "base", "launcher", "runtime", "services", "transport"):
            return import_module(f"actormpi.{name}")
        api = import_module("actormpi.api")
        globals().update({public: getattr(api, public) for public in ("__all__", *api.__all__)})
        if name not in globals():
            raise AttributeError(f"module 'actormpi' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__", "launcher"]
