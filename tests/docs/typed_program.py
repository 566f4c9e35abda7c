"""A user's program, which test_types.py both checks and runs."""

import asyncio
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import actormpi as mpi
from actormpi.launcher import launch

Vector = NDArray[np.float64]


async def main(comm: mpi.Comm, length: int) -> float:
    assert_type(comm.rank, int)
    assert_type(comm.size, int)
    array: Vector = np.ones(length)
    request = assert_type(comm.iallreduce(array), mpi.Request[Vector])
    assert_type(await request, Vector)
    assert_type(await comm.allreduce(array, np.maximum, out=array), Vector)
    assert_type(await comm.reduce(1.5, mpi.MAX), float | None)
    assert_type(await comm.allgather("name"), list[str])
    assert_type(await mpi.waitall([request]), list[Vector])
    assert_type(await asyncio.create_task(comm.iscan(array)), Vector)

    await comm.send({"array": array}, np.int64(comm.rank), tag=3)
    assert_type((await comm.probe(tag=3)).source, int)
    async for _, status in comm.messages(tag=3):
        assert_type(status, mpi.Status)
        break

    grid = await comm.cart(mpi.dims_create(comm.size, 2))
    assert grid is not None
    assert_type(grid.shift(0), tuple[int, int])
    assert_type(await grid.dup(), mpi.CartComm)
    assert_type(comm.group.incl([0]), mpi.Group)

    win = await comm.win_allocate(1, np.int64)
    assert_type(win.rank, int)
    async with win.lock(0):
        await win.accumulate(1, 0, op=mpi.SUM)
    await win.free()

    async with mpi.Session() as session:
        assert_type(session.world, mpi.Comm)
    return float(request.result()[0])


def blocking(array: Vector) -> None:
    with mpi.Session() as session:
        comm = session.world
        assert_type(comm.allreduce(array).wait(), Vector)
        assert_type(comm.iallgather("name").wait(timeout=5), list[str])
        assert_type(mpi.waitall([comm.iscan(array)]).wait(), list[Vector])
        win = assert_type(comm.dup().wait().win_allocate(1, np.int64).wait(), mpi.Window)
        with win.lock(0):
            win.put(1, 0).wait()
        win.free().wait()


async def both_ways() -> None:
    assert assert_type(await mpi.run_inprocess(main, 2, 10), list[float]) == [2.0, 2.0]
    assert assert_type(await launch(main, 2, 10, transport="shm"), list[float]) == [2.0, 2.0]


if __name__ == "__main__":
    asyncio.run(both_ways())
    assert assert_type(mpi.run(main, 10), float) == 1.0
    assert assert_type(mpi.run_inprocess(main, 2, 10).wait(), list[float]) == [2.0, 2.0]
    blocking(np.ones(3))
