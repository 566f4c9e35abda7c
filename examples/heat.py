"""Let heat spread through a plate with one hot edge, each rank holding a strip of its rows.

Run it with `actormpi run -n 4 examples/heat.py`; `--picture heat.png` also draws the plate.
"""

import argparse

import numpy as np
from numpy.typing import NDArray

import actormpi as mpi

Grid = NDArray[np.float64]
TOLERANCE = 1e-6


def strip(rows: int, columns: int, top: bool) -> Grid:
    """Return cold rows inside a border: the plate's edge, or a halo of the neighbours' rows."""
    grid = np.zeros((rows + 2, columns + 2))
    grid[0] = 100 * top
    return grid


def relax(grid: Grid) -> float:
    """Set each cell to the mean of its four neighbours, and return the largest change."""
    mean = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4
    change = float(np.abs(mean - grid[1:-1, 1:-1]).max())
    grid[1:-1, 1:-1] = mean
    return change


async def solve(comm: mpi.Comm, rows: int, columns: int, steps: int) -> tuple[Grid, float]:
    """Return this rank's rows and the last residual."""
    above = comm.rank - 1 if comm.rank > 0 else mpi.PROC_NULL
    below = comm.rank + 1 if comm.rank < comm.size - 1 else mpi.PROC_NULL
    grid = strip(len(range(comm.rank, rows, comm.size)), columns, top=comm.rank == 0)
    residual = float("inf")
    for _ in range(steps):
        await comm.sendrecv(grid[1], above, source=below, out=grid[-1])
        await comm.sendrecv(grid[-2], below, source=above, out=grid[0])
        residual = await comm.allreduce(relax(grid), mpi.MAX)
        if residual < TOLERANCE:
            break
    return grid[1:-1, 1:-1], residual


def solve_serially(rows: int, columns: int, steps: int) -> Grid:
    grid = strip(rows, columns, top=True)
    for _ in range(steps):
        if relax(grid) < TOLERANCE:
            break
    return grid[1:-1, 1:-1]


async def main(comm: mpi.Comm, options: argparse.Namespace) -> None:
    side = max(options.side, comm.size)  # Every rank needs a row.
    mine, residual = await solve(comm, side, side, options.steps)
    strips = await comm.gather(mine)
    if strips is None:
        return
    plate = np.vstack(strips)
    assert np.array_equal(plate, solve_serially(side, side, options.steps))
    print(f"Heat on a {side} x {side} plate over {comm.size} ranks: residual {residual:.4f}")
    print("The result matches the serial solve.")
    if options.picture:
        from matplotlib.image import imsave

        imsave(options.picture, plate, cmap="inferno")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=128, help="cells along an edge")
    parser.add_argument("--steps", type=int, default=1000, help="the most steps to take")
    parser.add_argument("--picture", metavar="FILE", help="save a picture (needs matplotlib)")
    mpi.run(main, parser.parse_args())
