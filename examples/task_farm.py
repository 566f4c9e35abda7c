"""Count primes in a farm: rank 0 hands out ranges, and hands a lost worker's range out again.

Run it with `actormpi run -n 4 examples/task_farm.py`. To see it recover, have rank 2 kill
itself: `actormpi run -n 4 --survive examples/task_farm.py --lose 2`.
"""

import argparse
import asyncio
import contextlib
import math
import os
import signal

import actormpi as mpi

WIDTH = 250


def count_primes(start: int) -> int:
    numbers = range(max(start, 2), start + WIDTH)
    return sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in numbers)


async def manage(comm: mpi.Comm, tasks: list[int]) -> int:
    """Feed each worker from two coroutines, so that its next task is always waiting."""
    results: list[int] = []
    workers = set(range(1, comm.size))

    async def feed(worker: int) -> None:
        while tasks:
            task = tasks.pop()
            try:
                results.append(await comm.sendrecv(task, worker, source=worker))
            except mpi.RankFailedError:
                print(f"Lost rank {worker}; task {task} goes back in the queue")
                tasks.append(task)
                workers.discard(worker)
                return

    while tasks and workers:
        await asyncio.gather(*map(feed, 2 * list(workers)))
    for worker in workers:
        with contextlib.suppress(mpi.RankFailedError):
            await comm.send(None, worker)
    return sum(results) + sum(map(count_primes, tasks))  # With no worker left, do it ourselves.


async def work(comm: mpi.Comm, doomed: bool = False) -> None:
    while (task := await comm.recv(0)) is not None:
        if doomed:
            os.kill(os.getpid(), signal.SIGKILL)
        await comm.send(count_primes(task), 0)


async def main(comm: mpi.Comm, lose: int | None) -> None:
    if comm.rank == 0:
        primes = await manage(comm, list(range(0, 100_000, WIDTH)))
        assert primes == 9592
        print(f"There are {primes} primes below 100000")
    else:
        await work(comm, doomed=comm.rank == lose)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lose", type=int, metavar="RANK", help="a worker that kills itself")
    mpi.run(main, parser.parse_args().lose)
