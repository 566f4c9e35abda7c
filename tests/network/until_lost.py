"""Keep all ranks talking to the last one until it is lost."""

import asyncio

import actormpi as mpi


async def main(comm):
    last = comm.size - 1
    await comm.barrier()
    print("running as", comm.rank, flush=True)
    try:
        while True:
            if comm.rank == last:
                await asyncio.sleep(0.05)
                await mpi.waitall([comm.issend("still here", rank) for rank in range(last)])
            else:
                await comm.recv(last)
    except mpi.RankFailedError as error:
        print("lost rank", error.ranks[0], flush=True)
        raise


mpi.run(main)
