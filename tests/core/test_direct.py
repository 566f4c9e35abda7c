"""Single-copy transfers: through `alloc` memory, through the kernel, and where it refuses."""

import asyncio
import ctypes
import errno
import itertools
import os
import platform
import random
import signal
import struct

import numpy as np
import pytest

import actormpi as mpi
from actormpi.launcher import launch

MIB = 1 << 20
KERNEL_COPY_CALLS = {"x86_64": (310, 311), "aarch64": (270, 271)}


def forbid_kernel_copies():
    """Install a seccomp filter under which `process_vm_readv` and `writev` give EPERM."""
    load_number, jump_if_equal, give, allow, refuse = 0x20, 0x15, 0x06, 0x7FFF0000, 0x50000
    read, write = KERNEL_COPY_CALLS[platform.machine()]
    steps = [
        (load_number, 0, 0, 0),
        (jump_if_equal, 2, 0, read),
        (jump_if_equal, 1, 0, write),
        (give, 0, 0, allow),
        (give, 0, 0, refuse | errno.EPERM),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    assert prctl(38, word(1), word(0), word(0), word(0)) == 0  # PR_SET_NO_NEW_PRIVS
    assert prctl(22, word(2), program, word(0), word(0)) == 0  # PR_SET_SECCOMP, a filter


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


@pytest.mark.parametrize("refused", [(0,), (0, 1)])
async def test_messages_arrive_where_the_kernel_refuses_to_copy(refused):
    async def main(comm):
        if comm.rank in refused:
            forbid_kernel_copies()
        checked = await every_pairing(comm)
        return checked, comm._actor.node.routes[1 - comm.rank].reachable()

    results = await launch(main, 2, transport="shm")
    assert [checked for checked, _ in results] == [48, 48]
    assert not any(results[rank][1] for rank in refused)


@pytest.mark.parametrize("kind", ["plain", "alloc"])
async def test_cancelling_either_end_mid_copy_loses_nothing_and_frees_the_array(kind):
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
        return cancelled

    assert all(await launch(main, 2, transport="shm"))


async def test_more_offers_than_slots_arrive_in_any_order():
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


async def test_a_receivers_death_mid_copy_fails_the_send():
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

    survivor, victim = await launch(main, 2, transport="shm", survive=True)
    assert survivor == 0 and isinstance(victim, mpi.RankFailedError)
