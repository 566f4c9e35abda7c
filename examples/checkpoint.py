"""Survive preemption: stop all ranks at one step, save their array into one file, and resume.

Run it with `actormpi run -n 4 examples/checkpoint.py --steps 100000`, and press Ctrl-C or send
SIGTERM. The same command, with any number of ranks, then goes on where it stopped.

A signal reaches the ranks at different moments. If it cancelled them, they would stop in
different collectives, and a `gather` in `finally` would not match. So the handler only sets a
flag, and the ranks agree on it once per step.
"""

import argparse
import os
import signal
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import actormpi as mpi

CELLS = 1000
Cells = NDArray[np.int64]
stop_requested = False


def request_stop(*_: object) -> None:
    """A scheduler and the launcher may both send the signal, so this must be safe to repeat."""
    global stop_requested
    stop_requested = True


def load(path: Path) -> tuple[int, Cells]:
    if not path.exists():
        return 0, np.arange(CELLS)
    with np.load(path) as saved:
        return int(saved["step"]), saved["cells"]


def save(path: Path, step: int, cells: Cells) -> None:
    """Replace the file in one step, so that a kill meanwhile leaves the last checkpoint whole."""
    draft = path.with_name(f"{path.name}.partial")
    with draft.open("wb") as file:
        np.savez(file, step=step, cells=cells)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


async def advance(comm: mpi.Comm, mine: Cells) -> Cells:
    """Move every cell one place along the ring, and add one to it."""
    right, left = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    arrived = await comm.sendrecv(mine[-1:], right, source=left)
    return np.concatenate([arrived, mine[:-1]]) + 1


async def main(comm: mpi.Comm, path: Path, steps: int) -> bool:
    """Return whether the work is done."""
    shares = None
    if comm.rank == 0:
        step, cells = load(path)
        shares = [(step, share) for share in np.array_split(cells, comm.size)]
        print(f"Starting at step {step}")
    step, mine = await comm.scatter(shares)
    while step < steps and not await comm.allreduce(stop_requested, mpi.LOR):
        mine = await advance(comm, mine)
        step += 1
    if parts := await comm.gather(mine):
        cells = np.concatenate(parts)
        if step < steps:
            save(path, step, cells)
            print(f"Saved step {step} in {path}")
        else:
            assert np.array_equal(cells, np.roll(np.arange(CELLS), step) + step)
            print(f"All cells are right after {step} steps")
    # Nobody exits until the file is safe: a rank's exit status would end the job.
    await comm.barrier()
    return bool(step >= steps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--file", type=Path, default=Path("checkpoint.npz"))
    options = parser.parse_args()
    # SIGUSR1 is the early warning that `sbatch --signal=USR1@60` asks for.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, request_stop)
    if not mpi.run(main, options.file, options.steps):
        raise SystemExit(os.EX_TEMPFAIL)
