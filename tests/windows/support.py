"""What the window rules share."""

import asyncio
from contextlib import contextmanager

import numpy as np
import pytest

import actormpi as mpi

BULK = 700_000  # Elements of 8 bytes: several steps of a direct queue, many pieces of a remote one.
WAITING = 30_000  # The tag by which a rank says that it has begun to wait.


async def allocated(comm, shape, dtype=np.int64, info=None):
    return await comm.win_allocate(shape, dtype, info)


async def created(comm, shape, dtype=np.int64, info=None):
    return await comm.win_create(np.zeros(shape, dtype), info)


MAKERS = (allocated, created)


def rule(size):
    """Mark a test of `(comm, make)` that holds for both kinds of window, over any transport."""

    def mark(test):
        test.rule_size = size
        test = pytest.mark.parametrize("make", MAKERS)(test)
        return pytest.mark.ranks(size, transport="inprocess")(test)

    return mark


@contextmanager
def raises(error_class, kind=mpi.MPIError, match=None):
    with pytest.raises(kind, match=match) as caught:
        yield caught
    assert caught.value.error_class == error_class, caught.value


async def cancel_after(turns, awaitable):
    """Wait in a task, cancel it after some turns of the loop, and say whether that ended it."""
    task = asyncio.ensure_future(awaitable)
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
    return task.cancelled()


async def after_peers_wait(comm, late):
    """Hold the rank `late` until each other rank has entered its next wait, or has run on."""
    if comm.rank == late:
        for _ in range(comm.size - 1):
            await comm.recv(tag=WAITING)
    else:
        asyncio.get_running_loop().call_soon(comm.isend, None, late, WAITING)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


async def hold(block, event=None):
    async with block:
        if event is not None:
            await event.wait()
