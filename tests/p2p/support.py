"""What the point-to-point rules share."""

import asyncio
from contextlib import contextmanager
from functools import wraps

import numpy as np
import pytest

import actormpi as mpi

# Bytes that travel in one frame, as an eager stream, and by rendezvous, on every transport.
SIZES = (0, 8, 40_000, 3_000_000)
SIGNAL = 30_000  # The tag by which ranks keep in step.


def rule(size):
    """Mark a test that holds on any communicator of `size` ranks, over any transport."""

    def mark(test):
        @wraps(test)
        async def then_meet(comm):
            await test(comm)
            await comm.barrier()  # An early close would be reported to a waiting wildcard.

        then_meet.rule_size = size
        return pytest.mark.ranks(size, transport="inprocess")(then_meet)

    return mark


def pattern(nbytes, seed=0):
    """Return bytes in which a piece that is misplaced, or from another seed, shows."""
    return np.frombuffer(np.random.default_rng(seed).bytes(nbytes), np.uint8).copy()


def intact(array, nbytes, seed=0):
    return array.dtype == np.uint8 and np.array_equal(array, pattern(nbytes, seed))


async def meet(comm, peer=None):
    """Wait for the peer to get here. The envelopes that it sent earlier have then arrived."""
    peer = 1 - comm.rank if peer is None else peer
    await comm.sendrecv(None, peer, source=peer, sendtag=SIGNAL, recvtag=SIGNAL)


async def wait_until_idle(comm):
    """Wait until a tick has come and gone in which no frame arrived, and nothing is queued."""
    engine, ticks = comm._actor.engine, []
    comm._actor.on_tick.append(note := lambda: ticks.append(engine.frames))
    while len(ticks) < 3 or len(set(ticks[-3:])) > 1 or engine.has_backlog():
        with engine.lock:
            engine.schedule_tick(2_000_000)  # Longer than an RTS waits until it is pulled.
        await asyncio.sleep(0.001)
    comm._actor.on_tick.remove(note)


async def settle(comm):
    """Meet, and return once all that could finish by itself on either rank has finished."""
    await meet(comm)
    await wait_until_idle(comm)
    await meet(comm)


async def interrupt(awaitable, turns=1):
    """Wait in a task, cancel it after some turns of the loop, and return the ended task."""
    task = asyncio.ensure_future(awaitable)
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    return task


@contextmanager
def raises(error_class, kind=mpi.MPIError, match=None):
    with pytest.raises(kind, match=match) as caught:
        yield caught
    assert isinstance(caught.value, mpi.MPIError)
    assert caught.value.error_class == error_class, caught.value


def starters(comm, synchronous):
    """Return a mode's blocking, nonblocking and persistent calls, each giving an awaitable."""
    prefixes = ["s"] if synchronous else ["", "r"]
    calls = [getattr(comm, f"{i}{prefix}send") for prefix in prefixes for i in ("", "i")]
    inits = [getattr(comm, f"{prefix}send_init") for prefix in prefixes]
    return calls + [lambda *args, init=init: init(*args).start() for init in inits]
