"""Build a histogram whose bins are spread over the ranks, with one-sided updates.

Run it with `actormpi run -n 4 examples/histogram.py`.
"""

import numpy as np
from numpy.typing import NDArray

import actormpi as mpi

BINS_PER_RANK, SAMPLES = 4, 5000


def draw(rank: int, bins: int) -> NDArray[np.int64]:
    return np.random.default_rng(rank).binomial(bins - 1, 0.5, SAMPLES)


async def main(comm: mpi.Comm) -> None:
    bins = BINS_PER_RANK * comm.size
    # Counts add up in any order. Saying so lets updates to one bin be merged on the way.
    window = await comm.win_allocate(BINS_PER_RANK, np.int64, {"accumulate_ordering": "none"})
    await window.fence()
    for sample in draw(comm.rank, bins).tolist():
        owner, offset = divmod(sample, BINS_PER_RANK)
        window.accumulate(1, owner, offset)
    await window.fence()
    await window.free()

    parts = await comm.gather(window.local)
    if parts is not None:
        counts = np.concatenate(parts)
        samples = np.concatenate([draw(rank, bins) for rank in range(comm.size)])
        assert np.array_equal(counts, np.bincount(samples, minlength=bins))
        for index, count in enumerate(counts):
            print(f"{index:3} {count:6} {'#' * (50 * count // counts.max())}")
        print(f"Counted all {counts.sum()} samples")


if __name__ == "__main__":
    mpi.run(main)
