"""Get a communicator to use its shared segment."""

import functools


async def make_busy(comm):
    """Return `comm`, once its small collectives go through the segment if it can have one."""
    for _ in range(17):
        await comm.barrier()
    segment = comm._coll.segment
    while segment is not None and not await comm.allreduce(int(segment.records_written > 0), min):
        await comm.barrier()
    return comm


def new_and_busy(rule):
    """Run a rule on a new communicator, and on a busy one."""

    @functools.wraps(rule)
    async def both(comm, *args):
        await rule(await comm.dup(), *args)
        return await rule(await make_busy(await comm.dup()), *args)

    both.__qualname__ = f"{rule.__name__}.<locals>.both"  # So that it is pickled by value.
    return both
