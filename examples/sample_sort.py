"""Sort keys that are spread over the ranks, so that rank 0 ends with the smallest.

Run it with `actormpi run -n 4 examples/sample_sort.py`.
"""

import numpy as np
from numpy.typing import NDArray

import actormpi as mpi

Keys = NDArray[np.int64]
SAMPLES = 64


def draw(rank: int, count: int) -> Keys:
    return np.random.default_rng(rank).integers(1 << 40, size=count)


async def sort(comm: mpi.Comm, keys: Keys) -> Keys:
    keys = np.sort(keys)
    sample = keys[np.arange(SAMPLES) * len(keys) // SAMPLES]
    splitters = np.sort(np.concatenate(await comm.allgather(sample)))[SAMPLES::SAMPLES]
    # The pieces differ in length, and nobody has to exchange their lengths first.
    pieces = await comm.alltoall(np.split(keys, np.searchsorted(keys, splitters)))
    mine: Keys = np.concatenate(pieces)
    mine.sort()
    return mine


async def main(comm: mpi.Comm, count: int = 100_000) -> None:
    runs = await comm.gather(await sort(comm, draw(comm.rank, count)))
    if runs is not None:
        everything = np.concatenate([draw(rank, count) for rank in range(comm.size)])
        assert np.array_equal(np.concatenate(runs), np.sort(everything))
        print(f"Sorted {len(everything)} keys into runs of {[len(run) for run in runs]}")


if __name__ == "__main__":
    mpi.run(main)
