"""What a rank has started goes on while it computes, and the user's code stays in their threads.

A computing rank here makes no call until its peer, having finished, creates a file.
"""

import os
import threading
import time
import warnings

import numpy as np
import pytest

import actormpi as mpi
from actormpi.launcher import launch

LARGE = 1_000_000  # Elements.
processes = pytest.mark.ranks(2, transport=["shm", "zmq", "tcp"])


def compute_until(path, seconds=60):
    deadline = time.monotonic() + seconds
    while not path.exists() and time.monotonic() < deadline:
        sum(range(10_000))
    return path.exists()


STARTS = {
    "irecv": lambda comm, data: comm.isend(data, 0) if comm.rank else comm.irecv(1, out=data),
    "issend": lambda comm, data: comm.irecv(0) if comm.rank else comm.issend(data, 1),
    "iallreduce": lambda comm, data: comm.iallreduce(data),
    "ibcast": lambda comm, data: comm.ibcast(None if comm.rank else data),
    "ireduce": lambda comm, data: comm.ireduce(data, root=1),
    "ialltoall": lambda comm, data: comm.ialltoall(data.reshape(2, -1)),
    "ibsend": lambda comm, data: comm.irecv(0) if comm.rank else comm.ibsend(data, 1),
}


@processes
async def test_a_computing_rank_holds_up_no_peer(comm, tmp_path):
    comm.attach_buffer(mpi.BUFFER_AUTOMATIC)
    for name, start in STARTS.items():
        await comm.barrier()
        # Rank 1 starts once rank 0 has gone away, so nothing can finish inside rank 0's call.
        assert comm.rank == 0 or compute_until(tmp_path / f"{name} started")
        request = start(comm, np.ones(LARGE))
        if comm.rank == 0:
            (tmp_path / f"{name} started").touch()
            assert compute_until(tmp_path / name), name
        result = await request
        (tmp_path / name).touch()
        assert result is None or np.all(np.asarray(result) == 1 + ("reduce" in name))


@pytest.mark.ranks(3, transport=["shm", "zmq"])
async def test_a_computing_rank_forwards_for_others(comm, tmp_path):
    chain = await comm.dup({"bcast_algorithm": "pipeline"})
    for number, value in enumerate([np.arange(LARGE), {"pickled": (1, 2)}]):
        assert comm.rank or compute_until(tmp_path / f"{number} started")
        request = chain.ibcast(None if comm.rank else value)
        if comm.rank == 1:
            (tmp_path / f"{number} started").touch()
            assert compute_until(tmp_path / f"{number} done")
        np.testing.assert_equal(await request, value)
        if comm.rank == 2:
            (tmp_path / f"{number} done").touch()


def note_thread():
    return threading.current_thread().name


class Witness:
    """Unpickles as the name of the thread that unpickled it."""

    def __reduce__(self):
        return note_thread, ()


@processes
async def test_the_users_code_never_runs_in_the_progress_thread(comm, tmp_path):
    threads = set()

    def add(a, b):
        threads.add(note_thread())
        return a + b

    def start():
        each = mpi.Op(add, commute=True, elementwise=True)
        return [
            comm.isendrecv(Witness(), 1 - comm.rank, sendtag=1, recvtag=1),
            comm.ibcast(Witness() if comm.rank else None, 1),
            comm.iallgather(Witness()),
            comm.iallreduce([1], add),
            comm.iallreduce(np.ones(2), each),
            comm.iallreduce(np.ones(LARGE), each),
            comm.iscan(np.ones(2), each),
            comm.ireduce(np.ones(LARGE), each),
        ]

    assert comm.rank == 0 or compute_until(tmp_path / "started")
    requests = start()
    if comm.rank == 0:
        last = comm.irecv(1, tag=2)
        (tmp_path / "started").touch()
        assert compute_until(tmp_path / "sent")
    else:
        await comm.ssend("taken in the background, after all of the above", 0, 2)
        (tmp_path / "sent").touch()
    received, broadcast, gathered, *sums = await mpi.waitall(requests)
    assert comm.rank or await last
    assert sums[0] == [1, 1] and (sums[2] == 2).all()
    assert {received, *gathered, *threads} == {"MainThread"}
    assert comm.rank or broadcast == "MainThread"


@processes
async def test_progress_goes_on_after_a_fork_which_sees_no_thread(comm, tmp_path):
    if comm.rank == 1:
        assert compute_until(tmp_path / "forked")
        await comm.ssend(np.ones(LARGE), 0)
        (tmp_path / "sent").touch()
        return
    request = comm.irecv(1)
    assert "actormpi progress" in [thread.name for thread in threading.enumerate()]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # ZeroMQ has threads of its own.
        if not (child := os.fork()):
            try:
                request.wait()
            except mpi.MPIError as error:
                os._exit(7 if "forked child" in str(error) else 1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    (tmp_path / "forked").touch()
    assert compute_until(tmp_path / "sent")
    assert (await request).all()


async def test_the_progress_thread_can_be_turned_off(tmp_path, monkeypatch):
    async def main(comm):
        await comm.barrier()
        if comm.rank == 1:
            assert compute_until(tmp_path / "started")
            await comm.ssend(1, 0)
            return (tmp_path / "sent").touch()
        request = comm.irecv(1)
        (tmp_path / "started").touch()
        return compute_until(tmp_path / "sent", 0.3), threading.active_count(), await request

    monkeypatch.setenv("ACTORMPI_PROGRESS_THREAD", "0")
    assert await launch(main, 2) == [(False, 1, 1), None]


@processes
async def test_a_deferred_step_wakes_a_thread_that_is_blocked(comm, tmp_path):
    if comm.rank == 1:
        assert compute_until(tmp_path / "blocked")
        return await comm.allreduce([1], lambda a, b: a + b)
    engine, results = comm._actor.engine, []
    thread = threading.Thread(
        target=lambda: results.append(comm.allreduce([0], lambda a, b: a + b).wait())
    )
    thread.start()
    while not engine.waiters:
        time.sleep(0.001)
    (tmp_path / "blocked").touch()
    while thread.is_alive():  # Holding the GIL delays that thread, so the progress thread steps in.
        sum(range(1_000_000))
    assert results == [[0, 1]]
