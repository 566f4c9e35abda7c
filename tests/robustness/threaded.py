"""Run a rank's work on several threads at once, with every way of waiting mixed in."""

import asyncio
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

USUAL_SWITCH_INTERVAL = sys.getswitchinterval()
_chance = random.Random()  # The threads' interleaving is not repeatable either.


async def in_threads(comm, works):
    """Run each `work(comm)` on a thread, a loop and a `dup` of its own, and return the results."""
    comms, loop = [await comm.dup() for _ in works], asyncio.get_running_loop()
    sys.setswitchinterval(1e-6)
    pool = ThreadPoolExecutor(len(works))
    try:
        return await asyncio.gather(
            *(
                loop.run_in_executor(pool, copy_context().run, asyncio.run, work(own))
                for work, own in zip(works, comms, strict=True)
            )
        )
    finally:
        pool.shutdown(wait=False)
        sys.setswitchinterval(USUAL_SWITCH_INTERVAL)


async def settle(awaitable):
    """Stand in for `await`: await, or block this thread or another, at times after a stall."""
    if not hasattr(awaitable, "wait"):
        return await awaitable
    if _chance.random() < 0.03:
        time.sleep(0.003)  # The progress thread takes over.
    way = _chance.random()
    if way < 0.5:
        return awaitable.wait()
    return await (asyncio.to_thread(awaitable.wait) if way < 0.6 else awaitable)
