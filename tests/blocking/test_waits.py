"""`wait` and `with` run the same operations as `await`, from any thread, with or without a loop."""

import asyncio
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import actormpi as mpi

SIZES = (0, 1, 5_000, 400_000)


def exchange(comm):
    peer = 1 - comm.rank
    for size in SIZES:
        send = comm.isend(np.full(size, comm.rank), peer)
        assert comm.recv(peer).wait().tolist() == [peer] * size
        assert send.wait() is None and send.wait() is None
        assert (comm.allreduce(np.ones(size)).wait() == 2).all()
    assert mpi.waitall([comm.ibcast("root"), comm.iallgather(comm.rank)]).wait() == ["root", [0, 1]]
    twin = comm.dup().wait()
    twin.barrier().wait()
    twin.free().wait()
    return True


@pytest.mark.ranks(2)
async def test_a_thread_waits_beside_the_loop(comm):
    assert await asyncio.to_thread(exchange, comm)


@pytest.mark.ranks(2, transport=["shm", "zmq"])
async def test_synchronous_code_waits_inside_the_running_loop(comm):
    other = asyncio.create_task(comm.recv(tag=9))
    await comm.barrier()
    await comm.send("for the task", 1 - comm.rank, 9)
    assert exchange(comm)
    assert await other == "for the task"


@pytest.mark.ranks(2)
async def test_a_thread_runs_a_loop_of_its_own(comm):
    async def elsewhere():
        await asyncio.sleep(0.01 * comm.rank)
        return await comm.allreduce(1)

    for _ in range(2):
        assert await asyncio.to_thread(asyncio.run, elsewhere()) == 2


@pytest.mark.ranks(2)
async def test_a_timeout_leaves_a_request_pending_and_cancels_a_plain_call(comm):
    def body():
        peer, outs = 1 - comm.rank, np.zeros((2, 3))
        request = comm.irecv(peer, tag=1, out=outs[0])
        for call in (request, comm.recv(peer, tag=2, out=outs[1])):
            with pytest.raises(TimeoutError, match="receive from rank"):
                call.wait(0.01)
        data = np.ones(400_000)
        with pytest.raises(TimeoutError):
            comm.ssend(data, peer, 3).wait(timeout=0)
        data[:] = 0
        for bad, kind in (("soon", TypeError), (float("nan"), ValueError)):
            with pytest.raises(kind, match="timeout"):
                request.wait(bad)
        comm.barrier().wait()
        for tag in (1, 2):
            comm.send(np.full(3, tag, float), peer, tag).wait()
        assert request.wait(60).tolist() == [1, 1, 1]
        assert comm.recv(peer, tag=2).wait().tolist() == [2, 2, 2]
        assert comm.recv(peer, tag=3).wait().all()
        assert not outs[1].any()

    await asyncio.to_thread(body)


@pytest.mark.ranks(2)
async def test_threads_and_tasks_share_a_communicator_and_each_keeps_its_order(comm):
    peer, count = 1 - comm.rank, 60

    def talk(tag, twin):
        for number in range(count):
            send = comm.isend(np.full(SIZES[1 + number % 3], number), peer, tag)
            assert (comm.recv(peer, tag=tag).wait() == number).all()
            assert twin.allreduce(number + tag).wait() == 2 * (number + tag)
            send.wait()

    async def talk_in_a_task(tag):
        for number in range(count):
            assert await comm.sendrecv(number, peer, sendtag=tag, recvtag=tag) == number

    twins = [await comm.dup() for _ in range(4)]
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            threads = [pool.submit(talk, *pair) for pair in enumerate(twins)]
            await asyncio.gather(*map(asyncio.wrap_future, threads), *map(talk_in_a_task, (8, 9)))
    finally:
        sys.setswitchinterval(0.005)


@pytest.mark.ranks(1)
async def test_a_blocked_thread_sleeps_and_stalls_no_other(comm):
    spent = {}

    def block(tag):
        start = time.thread_time()
        value = comm.recv(tag=tag).wait()
        spent[tag] = time.thread_time() - start
        return value

    with ThreadPoolExecutor(3) as pool:
        blocked = [asyncio.wrap_future(pool.submit(block, tag)) for tag in range(3)]
        while len(comm._actor.engine.waiters) < 3:
            await asyncio.sleep(0.001)
        await asyncio.sleep(0.3)
        for tag in (1, 2, 0):
            await comm.send(f"for {tag}", 0, tag)
            assert await blocked[tag] == f"for {tag}"
    assert max(spent.values()) < 0.1


@pytest.mark.ranks(2)
async def test_a_thread_iterates_over_messages(comm):
    def body():
        with mpi.Session() as session:
            if comm.rank == 0:
                return [data for data, _ in session.world.messages()]
            for number in range(3):
                session.world.send(number, 0).wait()
        return [0, 1, 2]

    assert await asyncio.to_thread(body) == [0, 1, 2]


@pytest.mark.ranks(2)
async def test_a_wait_inside_an_operation_is_refused(comm):
    def waiting(a, b):
        return comm.recv(tag=5).wait()

    with pytest.raises(mpi.MPIError, match="inside a reduction"):
        await comm.allreduce(1, waiting)


@pytest.mark.ranks(3, transport=["inprocess", "shm"], ranks_per_process=3)
async def test_a_wait_for_a_sibling_on_the_blocked_loop_says_what_to_do(comm):
    await comm.barrier()
    if comm.rank == 0:
        with pytest.raises(mpi.DeadlockError, match=r"only rank 1 could.*asyncio\.to_thread"):
            comm.recv(1).wait()
        await comm.send("now", 1)
        assert await comm.recv(1) == "later"
    elif comm.rank == 1:
        await comm.recv(0)
        await comm.send("later", 0)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("form", ["await", "gather", "waitany"])
async def test_a_receive_raises_once_nobody_is_left_to_send(comm, form):
    if comm.rank == 0:
        with pytest.raises(mpi.DeadlockError, match="no other rank, task or thread is left"):
            if form == "await":
                await comm.recv()
            elif form == "gather":
                await asyncio.gather(comm.probe(tag=1))
            else:
                await mpi.waitany([comm.irecv(tag=1), comm.irecv(tag=2)])


@pytest.mark.ranks(2, transport=["inprocess", "shm"])
@pytest.mark.parametrize("sender", ["task", "thread"])
async def test_a_receive_waits_on_while_its_own_rank_could_still_send(comm, sender):
    if comm.rank == 1:
        return
    with pytest.warns(mpi.MPIWarning, match="It waits on") as seen:

        async def send_after_the_warning():
            while not seen:
                await asyncio.sleep(0.01)
            await comm.send("mine", 0)

        if sender == "task":
            running = asyncio.create_task(send_after_the_warning())
        else:
            running = threading.Thread(target=asyncio.run, args=[send_after_the_warning()])
            running.start()
        assert await comm.recv() == "mine"
        await (running if sender == "task" else asyncio.to_thread(running.join))


@pytest.mark.ranks(1, transport="inprocess")
async def test_a_task_that_runs_a_call_has_a_repr(comm):
    task = asyncio.create_task(call := comm.recv())
    assert "Task" in repr(task)
    with pytest.raises(TypeError, match="no truth value"):
        bool(call)
    await comm.send(1, 0)
    assert await task == 1
