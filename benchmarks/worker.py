"""One rank of a benchmark job, on actormpi or on mpi4py.

It obeys lines of JSON from the driver's Unix socket, and sleeps between them. So several
jobs stay up together and take turns, a few milliseconds each, on an otherwise idle machine.
"""

import asyncio
import gc
import json
import sys
import time
from typing import Any

import numpy as np
import uvloop

from benchmarks import data


async def serve(comm: Any, address: str, names: dict[str, Any]) -> None:
    """Load the case that an order brings, or resume the loaded one, and answer."""
    names = {**vars(data), "asyncio": asyncio, "gc": gc, "np": np, "time": time, **names}
    reader, writer = await asyncio.open_unix_connection(address)
    async for line in reader:
        order = json.loads(line)
        if isinstance(order, str):
            exec(order, names)
            case, order = names["case"](comm), None
        writer.write(json.dumps(await resume(case, order)).encode() + b"\n")
    writer.close()


async def resume(case: Any, order: Any) -> Any:
    try:
        return await case.asend(order)
    except StopAsyncIteration:
        return None


def run_actormpi(address: str, loop: str) -> None:
    import actormpi as mpi

    async def join() -> None:
        async with mpi.Session() as session:
            await serve(session.world, address, {"mpi": mpi})

    if loop == "uvloop":
        mpi.run(serve, address, {"mpi": mpi})
    else:
        asyncio.run(join())


def run_mpi4py(address: str, loop: str) -> None:
    from mpi4py import MPI
    from mpi4py.util import pkl5

    main = serve(MPI.COMM_WORLD, address, {"MPI": MPI, "pkl5": pkl5})
    if loop == "uvloop":
        uvloop.run(main)
    else:
        asyncio.run(main)


if __name__ == "__main__":
    library, *arguments = sys.argv[1:]
    (run_actormpi if library in ("actormpi", "no thread") else run_mpi4py)(*arguments)
