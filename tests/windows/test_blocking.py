"""Windows and buffers with no event loop: from threads, and while a rank computes."""

import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import actormpi as mpi
from actormpi.launcher import launch

from .support import BULK
from .test_failures import processes


def allocated(comm, count):
    return comm.win_allocate(count, np.int64).wait()


def created(comm, count):
    return comm.win_create(np.zeros(count, np.int64)).wait()


makers = pytest.mark.parametrize("make", [allocated, created])


async def in_thread(comm, body, *args):
    return await asyncio.to_thread(body, comm, *args)


def compute_until(condition):
    """Stay out of the library, and keep the GIL as much as Python lets one."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline


@makers
async def test_every_epoch_can_block_its_thread(run, make):
    def main(comm):
        win, other = make(comm, 3), 1 - comm.rank
        win.fence().wait()
        win.put(1, other)
        win.fence().wait()
        with win.lock(other):
            assert win.fetch_and_op(1, other).wait() == 1
        with pytest.raises(KeyError), win.lock_all():
            win.accumulate(5, other, 1)
            raise KeyError
        comm.barrier().wait()
        with win.expose([other]), win.access([other]):
            win.put(7, other, 2)
        win.set_info({"accumulate_ordering": "none"}).wait()
        win.free().wait()
        return win.local.tolist()

    assert await run(in_thread, 2, main) == [[2, 5, 7]] * 2


@makers
async def test_threads_share_an_epoch_and_lose_no_update(run, make):
    def main(comm):
        win = make(comm, 1 + 20_000)

        def work(_):
            tickets = []
            for _ in range(50):
                win.accumulate(np.ones(20_000, np.int64), 0, 1)
                tickets.append(win.fetch_and_op(1, 0).wait())
                win.flush(0).wait()
            return tickets

        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-5)
        try:
            with win.lock_all(), ThreadPoolExecutor(4) as threads:
                tickets = [ticket for some in threads.map(work, range(4)) for ticket in some]
        finally:
            sys.setswitchinterval(interval)
        win.free().wait()
        return tickets, set(win.local.tolist())

    (first, values), (second, _) = await run(in_thread, 2, main)
    assert sorted(first + second) == list(range(400)) and values == {400}


@makers
async def test_a_wait_for_a_lock_that_times_out_leaves_nothing_held(run, make):
    def main(comm):
        win = make(comm, 1)
        if comm.rank == 0:
            with win.lock(0):
                comm.sendrecv(None, 1, source=1).wait()
        else:
            comm.recv(0).wait()
            with pytest.raises(TimeoutError):
                win.lock(0).__aenter__().wait(0.01)
            comm.send(None, 0).wait()
        with win.lock(0):
            win.accumulate(1, 0)
        win.free().wait()
        return win.local[0]

    assert await run(in_thread, 2, main) == [2, 0]


@processes
@makers
async def test_a_target_that_computes_is_served_and_so_is_an_origin(transport, make):
    async def main(comm):
        win = make(comm, BULK)
        if comm.rank:
            with win.lock(0):
                win.accumulate(np.ones(BULK, np.int64), 0)
                assert win.fetch_and_op(1, 0).wait() == 1
            with win.lock_all():
                win.put(np.full(BULK, 9), 0)
                compute_until(lambda: win.local[0] == 3)
        else:
            compute_until(lambda: win.local[-1] == 9)
            with win.lock_all():
                win.put(3, 1)
        await win.free()
        return int(win.local[0])

    assert await launch(main, 2, transport=transport) == [9, 3]


@processes
async def test_a_buffered_send_leaves_while_its_rank_computes(transport, tmp_path):
    async def main(comm):
        if comm.rank:
            total = (await comm.recv(0)).sum()
            (tmp_path / "received").touch()
            return total
        comm.attach_buffer(mpi.BUFFER_AUTOMATIC)
        comm.ibsend(np.ones(4 << 20), 1)
        flush = comm.iflush_buffer()
        compute_until((tmp_path / "received").exists)
        flush.wait()
        return comm.detach_buffer().wait()

    assert await launch(main, 2, transport=transport) == [(mpi.BUFFER_AUTOMATIC, 0), 4 << 20]


async def test_threads_share_a_buffer(run):
    def main(comm):
        comm.attach_buffer(4 * (400_000 + mpi.BSEND_OVERHEAD))

        def work(tag):
            block = np.empty(50_000)
            for step in range(20):
                block[:] = step
                comm.bsend(block, 1 - comm.rank, tag).wait()
                block[:] = -1
                assert (comm.recv(tag=tag).wait() == step).all()
                comm.flush_buffer().wait()

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, range(4)))
        return comm.detach_buffer().wait()[1]

    assert await run(in_thread, 2, main) == [4 * (400_000 + mpi.BSEND_OVERHEAD)] * 2
