"""What only processes can show: deaths, forks, a blocked loop, and a loop of the user's own."""

import asyncio
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import actormpi as mpi

from .support import SIZES, intact, meet, pattern

PROCESSES = ["shm", "zmq"]


@pytest.mark.ranks(3, transport=PROCESSES, survive=True)
async def test_every_wait_on_a_dead_rank_raises_and_nothing_else_is_lost(comm):
    if comm.rank == 1:
        await comm.send("last words", 0, 1)
        comm.issend(pattern(SIZES[-1]), 0, 2)
        await meet(comm, 0)
        await comm.recv(0, tag=9)
        os.kill(os.getpid(), signal.SIGKILL)
    if comm.rank == 2:
        await comm.send(await comm.recv(0), 0, 3)
        return
    await meet(comm, 1)
    half_sent = await comm.mprobe(1, tag=2)
    waits = [comm.recv(1, tag=3), comm.probe(1, tag=3), comm.mprobe(1, tag=3), comm.recv(tag=3)]
    waits += [anext(comm.messages(1, tag=3)), comm.sendrecv(1, 1, source=1, recvtag=3)]
    waits += [comm.ssend(pattern(nbytes), 1) for nbytes in SIZES]
    waits += [comm.send(np.zeros(80 << 20, np.uint8), 1), mpi.waitall([comm.irecv(1, tag=3)])]
    await comm.send("die", 1, 9)
    late = [lambda: comm.recv(1, tag=3), lambda: comm.send(1, 1), half_sent.recv]
    for wait in [*(lambda wait=wait: wait for wait in waits), *late]:
        with pytest.raises(mpi.RankFailedError, match="rank 1 failed") as caught:
            await wait()
        assert caught.value.ranks == (1,)
    assert await comm.recv(1, tag=1) == "last words"
    assert await comm.sendrecv("a wildcard raises once", 2, recvtag=3) == "a wildcard raises once"


@pytest.mark.ranks(2, transport=PROCESSES, survive=True)
async def test_closing_raises_when_a_dropped_sends_receiver_dies(comm):
    with pytest.raises(mpi.RankFailedError):
        async with mpi.Session() as session:
            if comm.rank == 1:
                await session.world.probe(0)
                await asyncio.sleep(0.02)
                os.kill(os.getpid(), signal.SIGKILL)
            session.world.issend("never received", 1)


@pytest.mark.ranks(2, transport=PROCESSES, survive=True)
async def test_a_forked_child_cannot_call_and_hides_no_death(comm):
    await meet(comm)
    request = comm.irecv(tag=1)
    reading, writing = os.pipe()
    if os.fork() == 0:
        for call in (lambda: comm.isend(1, 0), comm.irecv, comm.iprobe, request.done):
            try:
                call()
            except mpi.MPIError as error:
                os.write(writing, b"!" * ("forked child" in str(error)))
        os.close(writing)
        time.sleep(600 * comm.rank)  # The launcher ends it with the job.
        os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        assert pipe.read() == b"!!!!"
    await comm.send(pattern(SIZES[-1]), 1 - comm.rank, 1)
    assert intact(await request, SIZES[-1])
    await meet(comm)
    if comm.rank == 1:
        await comm.recv(0)
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(mpi.RankFailedError):
        await comm.sendrecv("die", 1, source=1)


@pytest.mark.ranks(2, transport=PROCESSES)
async def test_a_rank_that_only_polls_never_needs_its_loop(comm):
    for nbytes in (*SIZES, 9_000_000):
        send = comm.isend(pattern(nbytes), 1 - comm.rank)
        while not send.done() or comm.iprobe() is None:
            os.sched_yield()
        receive = comm.irecv()
        while not receive.done():
            os.sched_yield()
        assert intact(receive.result(), nbytes)


@pytest.mark.ranks(2, transport=PROCESSES)
async def test_transfers_go_on_while_a_thread_computes(comm):
    request = comm.irecv(out=(out := np.zeros(SIZES[-1], np.uint8)))
    comm.isend(np.ones_like(out), 1 - comm.rank)

    def compute():
        while not out.all():
            time.sleep(0.001)

    await asyncio.to_thread(compute)
    assert await request is out


OWN_LOOP = """
import asyncio
import actormpi as mpi
from p2p.test_transports import obey_without_warnings

async def main(module):
    async with mpi.Session() as session:
        print(await obey_without_warnings(session.world, [module], 2) > 0)

for module in ("test_modes", "test_requests"):
    asyncio.run(main(module))
"""


@pytest.mark.parametrize("transport", PROCESSES)
def test_rules_hold_in_sessions_on_successive_stock_asyncio_loops(transport, tmp_path):
    (script := tmp_path / "own_loop.py").write_text(OWN_LOOP)
    done = subprocess.run(
        [sys.executable, "-m", "actormpi", "run", "-n", "2", "--transport", transport, script],
        env={**os.environ, "PYTHONPATH": os.path.dirname(os.path.dirname(__file__))},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (done.stdout.split(), done.stderr, done.returncode) == (["True"] * 4, "", 0)
