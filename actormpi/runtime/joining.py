"""Join the job that the environment describes, once. The links last as long as the process."""

import asyncio
import atexit
import threading
from concurrent.futures import Future
from contextvars import ContextVar

from actormpi.base.errors import MPIError
from actormpi.runtime import diagnosis
from actormpi.runtime.blocking import LoopThread
from actormpi.runtime.interrupts import guard_ctrl_c
from actormpi.runtime.rank import Process, Rank
from actormpi.runtime.supervision import tell, tell_joining
from actormpi.transport.environment import Job, read_job
from actormpi.transport.join import join
from actormpi.transport.progress import ProgressEngine
from actormpi.transport.progress_thread import ProgressThread

current_rank: ContextVar[Rank] = ContextVar("actormpi.rank")
_joining: Future[Process] | None = None
_lock = threading.Lock()


def start_joining() -> Future[Process]:
    """Return this process's part of the job. After a failure, the next call tries again."""
    global _joining
    with _lock:
        if _joining is None or (_joining.done() and _joining.exception()):
            job = read_job()
            tell_joining()
            # In a thread of its own, joining serves callers with and without an event loop.
            _joining = LoopThread(_join(job), "actormpi bootstrap").future
        return _joining


async def job_process() -> Process:
    joining = start_joining()
    return joining.result() if joining.done() else await asyncio.wrap_future(joining)


def calling_rank() -> Rank:
    """Return the rank on whose behalf the running task or thread acts."""
    if (rank := current_rank.get(None)) is not None:
        return rank
    if _joining is None or not _joining.done():
        raise MPIError("no rank is running here. Use mpi.run, or open a Session.", "ERR_SESSION")
    rank, *others = _joining.result().ranks
    if others:
        raise MPIError(
            f"this process hosts {len(others) + 1} ranks, and this task belongs to none of them. "
            "Start them with mpi.run, or give each rank a process of its own.",
            "ERR_SESSION",
        )
    return rank


async def _join(job: Job | None) -> Process:
    if job is None:
        process = Process(1, range(1))
    else:
        engine = ProgressEngine()
        placement, ranks, links = await join(job, engine)
        process = Process(job.size, ranks, engine, placement)
        for link in links:
            process.node.add_link(link)
        if links and process.ranks[0].actor.settings.progress_thread:
            engine.background = ProgressThread(engine)
    atexit.register(process.engine.close)
    tell("joined", process.node.ranks.start)
    guard_ctrl_c(process)
    # The deadlock detector holds tasks, whose errors must not live into Python's shutdown.
    process.on_stop.append(process.node.on_tick.clear)
    diagnosis.observe(process, job)
    return process
