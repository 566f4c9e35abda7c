"""A tour across hosts: `ibcast`, `ireduce`, buffered sends with `iflush_buffer`, and a window."""

import socket

import numpy as np

import actormpi as mpi


async def main(comm: mpi.Comm) -> None:
    rank, size = comm.rank, comm.size
    hosts = await comm.allgather(socket.gethostname())

    # Two collectives in flight at once, each pipelined in segments.
    weights = np.arange(1_000_000.0)
    spreading = comm.ibcast(weights if rank == 0 else None)
    summing = comm.ireduce(weights * rank)
    assert np.array_equal(await spreading, weights)
    total = await summing
    assert total is None or np.array_equal(total, weights * sum(range(size)))

    # Buffered sends return at once, and the flush goes on while this rank receives.
    comm.attach_buffer(mpi.BUFFER_AUTOMATIC)
    for step in range(4):
        await comm.bsend(np.full(100_000, step), (rank + 1) % size)
    flushing = comm.iflush_buffer()
    for step in range(4):
        assert (await comm.recv((rank - 1) % size) == step).all()
    await flushing
    await comm.detach_buffer()

    # Every rank draws a ticket from a counter on rank 0.
    window = await comm.win_allocate(1, np.int64)
    async with window.lock_all():
        ticket = await window.fetch_and_op(1, 0)
    await window.free()
    assert sorted(await comm.allgather(int(ticket))) == list(range(size))

    if rank == 0:
        print(f"tour complete: {size} ranks on {len(set(hosts))} hosts")


if __name__ == "__main__":
    mpi.run(main)
