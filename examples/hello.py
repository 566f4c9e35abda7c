"""Pass a greeting round a ring while a sum is under way.

Run it with `actormpi run -n 4 examples/hello.py`.
"""

import numpy as np

import actormpi as mpi


async def main(comm: mpi.Comm) -> None:
    total = comm.iallreduce(np.full(1000, comm.rank))
    greeting = await comm.sendrecv({"from": comm.rank}, (comm.rank + 1) % comm.size)
    assert greeting == {"from": (comm.rank - 1) % comm.size}
    assert (await total)[0] == sum(range(comm.size))
    print(f"Rank {comm.rank} of {comm.size} was greeted by rank {greeting['from']}")


if __name__ == "__main__":
    mpi.run(main)
