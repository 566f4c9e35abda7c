"""Single-copy transfers: through `alloc` memory, by CMA, and where CMA is refused."""

import asyncio
import errno
import itertools
import os
import random
import signal
from collections import Counter

import numpy as np
import pytest
from restricting import refuse_calls

import actormpi as mpi
from actormpi.launcher import launch
from actormpi.transport.sharing import bytes_by_path

MIB = 1 << 20


def moved(comm):
    return bytes_by_path(comm._actor.node.routes)


def make(kind, count):
    if kind == "strided":
        return np.zeros(2 * count, np.int32)[::2]
    return mpi.alloc(count, np.int32) if kind == "alloc" else np.zeros(count, np.int32)


async def every_pairing(comm):
    checked = 0
    kinds = ["plain", "alloc", "strided"]
    counts = [MIB // 4 + 1, 5 * MIB // 4 + 3]
    for count, source, target, root in itertools.product(counts, kinds, [*kinds, None], (0, 1)):
        expected = np.arange(count, dtype=np.int32) + checked
        if comm.rank == root:
            data = make(source, count)
            data[:] = expected
            await comm.ssend(data, 1 - root)
            data[:] = -1
        else:
            received = await comm.recv(root, out=make(target, count) if target else None)
            assert np.array_equal(received, expected), (count, source, target)
        checked += 1
    return checked


async def test_any_kind_of_memory_reaches_any_other(run):
    assert await run(every_pairing, 2) == [48, 48]


@pytest.mark.parametrize("oversubscribed", ["yes", "no"])
@pytest.mark.parametrize("path", ["ring", "cma"])
async def test_a_pinned_path_carries_every_kind_of_memory(monkeypatch, path, oversubscribed):
    async def main(comm):
        return await every_pairing(comm), moved(comm)

    monkeypatch.setenv("ACTORMPI_SHM_COPY", path)
    monkeypatch.setenv("ACTORMPI_OVERSUBSCRIBED", oversubscribed)
    (checked, ours), (_, theirs) = await launch(main, 2, transport="shm")
    total = Counter(ours) + Counter(theirs)
    each_source = 8 * (6 * MIB + 16)
    assert checked == 48
    if path == "ring":
        assert total == {"ring": 3 * each_source}
    else:  # CMA does not gather a strided array.
        assert total == {"cma": 2 * each_source, "ring": each_source}


@pytest.mark.parametrize(
    ("oversubscribed", "kind", "nbytes", "paths"),
    [
        ("no", "plain", MIB, {"ring", "cma"}),  # The tuner tries both.
        ("no", "plain", 32 * MIB, {"cma"}),
        ("no", "alloc", MIB, {"mapped"}),
        ("yes", "plain", MIB, {"ring"}),
        ("yes", "plain", 4 * MIB, {"cma"}),
        ("yes", "alloc", MIB, {"mapped"}),
    ],
)
async def test_the_path_follows_the_policy(monkeypatch, oversubscribed, kind, nbytes, paths):
    async def main(comm):
        array = make(kind, nbytes // 4)
        for turn in range(6):
            if comm.rank == 0:
                array[:] = turn
                await comm.ssend(array, 1)
            else:
                assert (await comm.recv(0, out=array) == turn).all()
        return moved(comm)

    monkeypatch.setenv("ACTORMPI_OVERSUBSCRIBED", oversubscribed)
    total = sum(map(Counter, await launch(main, 2, transport="shm")), Counter())
    assert set(total) == paths and total.total() == 6 * nbytes


@pytest.mark.parametrize("refused", [(0,), (0, 1)])
async def test_messages_arrive_where_cma_is_refused(monkeypatch, refused):
    async def main(comm):
        if comm.rank in refused:
            refuse_calls(errno.EPERM, "process_vm_readv", "process_vm_writev")
        return await every_pairing(comm), moved(comm)["cma"] > 0

    monkeypatch.setenv("ACTORMPI_SHM_COPY", "cma")
    assert await launch(main, 2, transport="shm") == [(48, False), (48, 1 not in refused)]


@pytest.mark.parametrize("kind", ["plain", "alloc"])
async def test_cancelling_either_end_mid_copy_loses_nothing_and_frees_the_array(monkeypatch, kind):
    async def cancel_soon(call, rng):
        task = asyncio.ensure_future(call)
        for _ in range(rng.randrange(6)):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    async def main(comm):
        rng, count, cancelled = random.Random(comm.rank), 3 * MIB, 0
        array = make(kind, count)
        for turn in range(60):
            await comm.sendrecv(None, 1 - comm.rank, sendtag=1, recvtag=1)
            if comm.rank == 0:
                array[:] = turn
                cancelled += await cancel_soon(comm.send(array, 1), rng)
                array[:] = -1
            elif await cancel_soon(comm.recv(0, tag=0, out=array), rng):
                cancelled += 1
                array[:] = -2
                assert (await comm.recv(0, tag=0) == turn).all()
                assert (array == -2).all()
            else:
                assert (array == turn).all()
        return cancelled, moved(comm)

    # A cancel shuts the copy, and the ring takes the rest. So both paths must have run.
    path = "mapped" if kind == "alloc" else "cma"
    monkeypatch.setenv("ACTORMPI_SHM_COPY", "auto" if kind == "alloc" else "cma")
    cancelled, counts = zip(*await launch(main, 2, transport="shm"), strict=True)
    assert all(cancelled) and set(sum(map(Counter, counts), Counter())) >= {path, "ring"}


async def test_more_pending_sends_than_slots_arrive_in_any_order():
    async def main(comm):
        arrays = [mpi.alloc(70000, np.int32) for _ in range(150)]
        if comm.rank == 0:
            for tag, array in enumerate(arrays):
                array[:] = tag
            await mpi.waitall([comm.issend(array, 1, tag) for tag, array in enumerate(arrays)])
        else:
            await comm.probe(0, tag=149)
            tags = random.Random(0).sample(range(150), 150)
            await mpi.waitall([comm.irecv(0, tag=tag, out=arrays[tag]) for tag in tags])
        return all((array == tag).all() for tag, array in enumerate(arrays))

    assert await launch(main, 2, transport="shm") == [True, True]


async def test_a_receiver_fetches_alloc_memory_while_the_senders_loop_is_blocked(tmp_path):
    async def main(comm, fifo):
        if comm.rank == 0:
            data = mpi.alloc(MIB, np.int32)
            data[:] = 7
            request = comm.isend(data, 1)
            answer = fifo.read_text()
            await request
            return answer
        fifo.write_text(str((await comm.recv(0)).sum()))

    os.mkfifo(tmp_path / "fifo")
    assert (await launch(main, 2, tmp_path / "fifo", transport="shm"))[0] == str(7 * MIB)


async def test_a_receivers_death_mid_copy_fails_the_send(monkeypatch):
    async def main(comm):
        array = np.ones(64 * MIB, np.uint8)
        if comm.rank == 1:
            await comm.probe(0)
            comm.irecv(0, out=array).done()
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(mpi.RankFailedError):
            await comm.ssend(array, 1)
            await comm.recv(1)
        return comm.rank

    monkeypatch.setenv("ACTORMPI_SHM_COPY", "cma")
    survivor, victim = await launch(main, 2, transport="shm", survive=True)
    assert survivor == 0 and isinstance(victim, mpi.RankFailedError)
