"""Share uneven work without a manager: ranks draw task numbers from one atomic counter.

Run it with `actormpi run -n 4 examples/work_counter.py`.
"""

import asyncio

import numpy as np

import actormpi as mpi

TASKS = 200


async def main(comm: mpi.Comm) -> None:
    counter = await comm.win_allocate(1 if comm.rank == 0 else 0, np.int64)
    done = []
    async with counter.lock_all():
        while (task := await counter.fetch_and_op(1, target=0)) < TASKS:
            await asyncio.sleep(0.001 * (1 + comm.rank))  # Higher ranks are slower, and do less.
            done.append(task)
    await counter.free()

    shares = await comm.gather(done)
    if shares is not None:
        assert sorted(task for share in shares for task in share) == list(range(TASKS))
        print(f"Each of {TASKS} tasks was done once, in shares of {list(map(len, shares))}")


if __name__ == "__main__":
    mpi.run(main)
