"""Time an in-place allreduce of a torch tensor, beside gloo's and beside ours of a numpy array.

It needs torch, which the other benchmarks do not: `python -m benchmarks.tensors [RANKS]`.
It fails if a tensor is less than five times as fast as under gloo, or if from 1 MiB on it takes
a tenth longer than an array.
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable

import torch
import torch.distributed as gloo

import actormpi as mpi
from actormpi.launcher import launch
from benchmarks.rows import KIB, MIB

SIZES_BYTES = [16, 4 * KIB, 64 * KIB, MIB, 16 * MIB]
ROUNDS, ROUND_SECONDS = 9, 0.03
GLOO_GATE, NUMPY_GATE = 5, 1 / 1.1
Step = Callable[[], Awaitable[object]]


async def seconds_per_step(comm: mpi.Comm, step: Step, count: int) -> float:
    await comm.barrier()
    start = time.perf_counter()
    for _ in range(count):
        await step()
    return await comm.allreduce((time.perf_counter() - start) / count, mpi.MAX)


async def compare(comm: mpi.Comm, nbytes: int) -> list[float]:
    """Return the median times of the tensor, the array and gloo, taken in turns."""
    tensor = torch.zeros(nbytes // 4)
    array = tensor.numpy()  # The same memory, so that its pages and alignment are no factor.

    async def with_gloo() -> None:
        gloo.all_reduce(tensor)

    steps: list[Step] = [
        lambda: comm.allreduce(tensor, out=tensor),
        lambda: comm.allreduce(array, out=array),
        with_gloo,
    ]
    counts = []
    for step in steps:
        tensor.fill_(1)
        await step()
        assert (tensor == comm.size).all()
        tensor.zero_()
        counts.append(1 + int(ROUND_SECONDS / await seconds_per_step(comm, step, 3)))
    rounds = [
        [await seconds_per_step(comm, *pair) for pair in zip(steps, counts, strict=True)]
        for _ in range(ROUNDS)
    ]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


async def measure(comm: mpi.Comm, folder: str) -> list[list[float]]:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    gloo.init_process_group("gloo", f"file://{folder}/store", rank=comm.rank, world_size=comm.size)
    try:
        return [await compare(comm, nbytes) for nbytes in SIZES_BYTES]
    finally:
        gloo.destroy_process_group()


def main(ranks: int = 2) -> int:
    with tempfile.TemporaryDirectory() as folder:
        table = asyncio.run(launch(measure, ranks, folder))[0]
    print("| Bytes | Tensor, µs | Array, µs | gloo, µs | Array / tensor | gloo / tensor |")
    print("|---|---|---|---|---|---|")
    passed = True
    for nbytes, (tensor, array, rival) in zip(SIZES_BYTES, table, strict=True):
        times = " | ".join(f"{1e6 * seconds:.1f}" for seconds in (tensor, array, rival))
        print(f"| {nbytes} | {times} | {array / tensor:.2f} | {rival / tensor:.1f} |")
        passed &= rival / tensor >= GLOO_GATE and (nbytes < MIB or array / tensor >= NUMPY_GATE)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
