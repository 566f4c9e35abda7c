"""Processes meet in any order, and only those of the job get in."""

import asyncio
import contextlib
import dataclasses
import random
import socket
import uuid

import pytest
import uvloop

from actormpi.transport import bootstrap
from actormpi.transport.bootstrap import JoinError, meet
from actormpi.transport.environment import Job, split_address

SECRET = b"a secret that is long enough"


def free_port(host="127.0.0.1"):
    with socket.create_server((host, 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(params=["unix", "127.0.0.1", "localhost"])
def job(request):
    local = request.param == "unix"
    place = f"@test-{uuid.uuid4()}" if local else f"{request.param}:{free_port()}"
    return Job(size=3, coordinator=place, secret=SECRET, join_timeout=30)


def arrive(job, **changes):
    job = dataclasses.replace(job, **changes)
    return asyncio.ensure_future(meet(job, lambda address: {"at": address, "asked": job.rank}))


async def connect(job):
    while True:
        with contextlib.suppress(OSError):
            if job.coordinator.startswith("@"):
                return await asyncio.open_unix_connection("\0" + job.coordinator[1:])
            return await asyncio.open_connection(*split_address(job.coordinator))
        await asyncio.sleep(0.005)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_processes_meet_in_any_order_and_may_meet_again(job, run):
    async def twice(rank, delay):
        await asyncio.sleep(delay)
        return [await arrive(job, rank=rank) for _ in range(2)]

    async def main():
        return await asyncio.gather(twice(0, 0.03), twice(1, 0.05), twice(2, 0))

    address = None if job.coordinator.startswith("@") else "127.0.0.1"
    for rank, meetings in enumerate(run(main())):
        for index, peers in meetings:
            assert index == rank
            assert [peer.ranks for peer in peers] == [range(r, r + 1) for r in range(3)]
            assert [peer.endpoints for peer in peers] == [
                {"at": address, "asked": r} for r in range(3)
            ]


async def test_ranks_are_given_on_arrival(job):
    counts = [2, 1, 3]
    results = await asyncio.gather(*(arrive(job, size=6, count=count) for count in counts))
    assert [len(peers[index].ranks) for index, peers in results] == counts
    assert [rank for peer in results[0][1] for rank in peer.ranks] == list(range(6))


async def test_a_timeout_names_the_missing_ranks_to_all_who_wait(job):
    waiting = [arrive(job, size=5, rank=0), arrive(job, size=5, rank=3, join_timeout=1)]
    for process in waiting:
        with pytest.raises(JoinError, match="ranks 1, 2, 4 of 5 did not reach"):
            await process


async def test_a_timeout_names_an_absent_coordinator(job):
    with pytest.raises(JoinError, match=f"rank 0 is missing.*{job.coordinator}"):
        await arrive(job, rank=1, join_timeout=0.1)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"rank": 0}, "already has rank 0"),
        ({"rank": 1, "size": 4}, "size is 4 and the coordinator's is 3"),
        ({"rank": 1, "plaintext": True}, "ACTORMPI_PLAINTEXT"),
        ({"rank": 1, "run": "earlier"}, "run is 'earlier'"),
        ({"rank": 1, "secret": b"another secret, as long"}, "another secret"),
    ],
)
async def test_a_misfit_is_refused_and_the_job_goes_on(job, changes, reason):
    first = arrive(job, rank=0)
    (await connect(job))[1].close()
    with pytest.raises(JoinError, match=reason):
        await arrive(job, **changes)
    results = await asyncio.gather(first, arrive(job, rank=1), arrive(job, rank=2))
    assert [index for index, _ in results] == [0, 1, 2]


async def test_another_version_is_refused(job, monkeypatch):
    first = arrive(job, rank=0)
    (await connect(job))[1].close()
    monkeypatch.setattr(bootstrap, "VERSION", "0.0.1")
    with pytest.raises(JoinError, match=r"actormpi version is '0\.0\.1'"):
        await arrive(job, rank=1)
    first.cancel()


async def test_garbage_and_silent_callers_reach_no_decoder(job, monkeypatch):
    first = arrive(job, rank=0)
    with monkeypatch.context() as patch:
        decoded = []
        patch.setattr("msgpack.unpackb", lambda data, **_: decoded.append(data))
        for size in (1, 63, 64, 65, 5000):
            reader, writer = await connect(job)
            writer.write(random.Random(size).randbytes(size))
            with contextlib.suppress(OSError), contextlib.closing(writer):
                writer.write_eof()
                await reader.read()
        assert decoded == []
    silent = [await connect(job) for _ in range(bootstrap.SPARE_CALLERS + 20)]
    results = await asyncio.gather(first, arrive(job, rank=1), arrive(job, rank=2))
    assert [index for index, _ in results] == [0, 1, 2]
    for _, writer in silent:
        writer.close()


async def test_a_process_that_leaves_may_be_replaced(job):
    first = arrive(job, rank=0)
    twins = [arrive(job, rank=1), arrive(job, rank=1)]
    (refused,), (admitted,) = await asyncio.wait(twins, return_when=asyncio.FIRST_COMPLETED)
    assert "already has rank 1" in str(refused.exception())
    admitted.cancel()
    await asyncio.sleep(0.05)
    results = await asyncio.gather(first, arrive(job, rank=1), arrive(job, rank=2))
    assert [index for index, _ in results] == [0, 1, 2]


async def test_another_program_on_the_port_is_named():
    def greet(_, writer):
        writer.write(b"220 mail server ready\r\n")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        place = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(JoinError, match="some other program"):
            await arrive(Job(size=2, rank=0, coordinator=place, secret=SECRET))


async def test_a_name_is_looked_up_again_after_a_passing_failure(monkeypatch):
    failures = [socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")] * 2
    look_up = socket.getaddrinfo

    def flaky(name, *arguments):
        if failures:
            raise failures.pop()
        return look_up("127.0.0.1", *arguments)

    monkeypatch.setattr("socket.getaddrinfo", flaky)
    with pytest.raises(JoinError, match="cannot look up the host 'head': Temporary failure"):
        await bootstrap.resolve("head", 0)
    assert await bootstrap.resolve("head", 30) == "127.0.0.1"
    assert not failures
