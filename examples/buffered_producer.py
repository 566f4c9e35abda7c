"""A producer sends frames in bursts, and computes the next burst while the last one drains.

Run it with `actormpi run -n 4 examples/buffered_producer.py`.
"""

import asyncio

import numpy as np
from numpy.typing import NDArray

import actormpi as mpi

BURSTS, FRAMES, SAMPLES = 5, 12, 50_000


def compute(burst: int, out: NDArray[np.float64]) -> None:
    out[:] = np.sin(np.arange(SAMPLES) + np.arange(FRAMES)[:, None] + burst * FRAMES)


async def produce(comm: mpi.Comm) -> float:
    frames, energy = np.empty((FRAMES, SAMPLES)), 0.0
    comm.attach_buffer(frames.nbytes + FRAMES * mpi.BSEND_OVERHEAD)  # Room for one burst.
    compute(0, frames)
    for burst in range(1, BURSTS + 1):
        for index, frame in enumerate(frames):
            await comm.bsend(frame, 1 + index % (comm.size - 1))  # Never waits for a consumer.
        energy += float(np.sum(frames**2))
        drained = comm.iflush_buffer()
        await asyncio.to_thread(compute, burst, frames)  # The buffer holds its own copies.
        await drained
    await comm.detach_buffer()
    for consumer in range(1, comm.size):
        await comm.send(None, consumer)
    return energy


async def consume(comm: mpi.Comm) -> float:
    energy = 0.0
    while (frame := await comm.recv(0)) is not None:
        energy += frame @ frame
        await asyncio.sleep(0.002)  # A slow disk, say.
    return energy


async def main(comm: mpi.Comm) -> None:
    if comm.size < 2:
        raise SystemExit("The producer needs a consumer: use `actormpi run -n 4`.")
    energies = await comm.gather(await (consume(comm) if comm.rank else produce(comm)))
    if energies is not None:
        assert np.isclose(energies[0], sum(energies[1:]), rtol=1e-12)
        print(f"{comm.size - 1} consumers received all {BURSTS * FRAMES} frames")


if __name__ == "__main__":
    mpi.run(main)
