"""Count primes in a farm: rank 0 submits ranges, and the other ranks take them as they fall idle.

Run it with `actormpi run -n 4 examples/task_farm.py`. To see it recover, have rank 2 kill
itself: `actormpi run -n 4 --survive examples/task_farm.py --lose 2`.
"""

import argparse
import math
import os
import signal
from concurrent.futures import BrokenExecutor

import actormpi as mpi

WIDTH = 250
STARTS = range(0, 100_000, WIDTH)
dies_at_its_first_task = False


def count_primes(start: int) -> int:
    if dies_at_its_first_task:
        os.kill(os.getpid(), signal.SIGKILL)
    numbers = range(max(start, 2), start + WIDTH)
    return sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in numbers)


async def main(comm: mpi.Comm, lose: int | None) -> None:
    global dies_at_its_first_task
    dies_at_its_first_task = comm.rank == lose
    # A lost worker's task runs again on another.
    async with mpi.Executor(comm, retries=1) as executor:
        if executor is None:
            return  # This rank has been a worker, and the work is done.
        try:
            primes = sum(executor.map(count_primes, STARTS))
        except BrokenExecutor:  # No worker is left.
            primes = sum(map(count_primes, STARTS))
    for rank in comm.failed:
        print(f"Lost rank {rank} on the way")
    assert primes == 9592
    print(f"There are {primes} primes below 100000")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lose", type=int, metavar="RANK", help="a worker that kills itself")
    mpi.run(main, parser.parse_args().lose)
