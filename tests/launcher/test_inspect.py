"""Reports on running jobs: `actormpi inspect`, `--timeout` and the notice of a stall."""

import os
import re
import socket
import subprocess
import sys
from itertools import pairwise

import pytest

from actormpi.launcher.query import listed
from actormpi.launcher.report import cycles
from actormpi.runtime.inspect_socket import address

TANGLE = """
    await comm.barrier()
    if comm.rank == 0:
        await comm.send("stray", 1, tag=9)
    print("ready")
    if comm.rank < 2:
        await comm.recv(1 - comm.rank, tag=7)
    if comm.rank == 2:
        await asyncio.to_thread(doze)
    if comm.rank == 3:
        crunch()
"""
HELPERS = """
    def doze():
        time.sleep(600)
    def crunch():
        sum(range(10**15))
"""


def inspect_until(cli, pid, *expected):
    """Return the first report with all that is expected: ranks take a moment to get there."""
    for _ in range(10):
        text = cli("inspect", pid).stdout
        if all(part in text for part in expected):
            break
    return text


def test_inspect_shows_waits_lines_strays_stacks_and_the_cycle(cli):
    job = cli.start("run", "-n", 4, cli.ranks(TANGLE, top=HELPERS))
    assert [job.stdout.readline() for _ in range(4)] == ["ready\n"] * 4
    text = inspect_until(cli, job.pid, "cycle", "in crunch", "in doze")
    _, first, second, dozing, crunching = re.split(r"^(?=rank \d)", text, flags=re.MULTILINE)
    assert re.search(r"receive from rank 1 \(tag 7\) for [\d.]+ s, needs rank 1", first)
    assert re.search(r"app.py:\d+ in main: await comm.recv\(1 - comm.rank, tag=7\)", first)
    assert re.search(r"unmatched: \d+ bytes from rank 0 \(tag 9\)", second)
    assert "await asyncio.to_thread(doze)" in dozing
    assert "in doze: time.sleep(600)" in dozing
    assert "in crunch: sum(range(10**15))" in crunching
    assert re.search(r"cycle of waits: rank (\d) -> rank \d -> rank \1$", text)
    assert job.poll() is None


def test_inspect_reaches_ranks_that_another_scheduler_started(cli):
    app = cli.ranks("print('ready', flush=True); await comm.recv(1 - comm.rank)")
    job = {"ACTORMPI_SIZE": "2", "ACTORMPI_COORDINATOR": f"@inspected-{os.getpid()}"}
    ranks = [
        cli.adopt(
            subprocess.Popen(
                [sys.executable, cli.folder / app],
                env={**os.environ, **job, "ACTORMPI_RANK": rank},
                stdout=subprocess.PIPE,
            )
        )
        for rank in "01"
    ]
    assert [rank.stdout.readline() for rank in ranks] == [b"ready\n"] * 2
    assert "cycle of waits" in inspect_until(cli, ranks[1].pid, "cycle")


def test_inspect_says_so_when_there_is_no_such_job(cli):
    result = cli("inspect", os.getpid())
    assert result.returncode == 2
    assert "no running job" in result.stderr


def test_another_user_gets_no_answer(cli):
    if os.geteuid() != 0:
        pytest.skip("only root can act as another user")
    job = cli.start("run", "-n", 1, cli.ranks("print('ready'); await asyncio.sleep(600)"))
    job.stdout.readline()
    addresses = [
        address(kind, *parts)
        for kind in ("launcher", "process")
        for parts in listed(kind)
        if parts[0].startswith(f"{job.pid}-")
    ]

    def answered(name, user):
        with socket.socket(socket.AF_UNIX) as asker:
            os.seteuid(user)
            try:
                asker.connect(name)
            finally:
                os.seteuid(0)
            return bool(asker.recv(1))

    assert [answered(name, 65534) for name in addresses] == [False, False]
    assert [answered(name, 0) for name in addresses] == [True, True]


def test_a_timeout_reports_on_each_rank_and_ends_the_job(cli):
    result = cli("run", "-n", 2, "--timeout", 0.5, "sh", "-c", "exec sleep 600")
    assert result.returncode == 124
    assert re.search(r"rank 1 \(pid \d+\) has not joined the job", result.stderr)
    assert result.stderr.endswith("timed out after 0.5 s\n")


def test_a_stall_is_reported_once_and_the_job_goes_on(cli):
    hurry = """
        from actormpi.runtime import diagnosis
        diagnosis.HEARTBEAT_SECONDS = diagnosis.STALL_SECONDS = 0.1
    """
    body = """
        if comm.rank == 0:
            waiting = asyncio.create_task(comm.recv(1))
            await asyncio.to_thread(input)
            await comm.send("go", 1)
            await waiting
        elif comm.rank == 1:
            await comm.send(await comm.recv(0), 0)
        await comm.barrier()
    """
    job = cli.start("run", "-n", 3, "--ranks-per-process", 2, cli.ranks(body, top=hurry))
    assert "with no traffic; the job goes on" in job.stderr.readline()
    while "cycle of waits" not in (line := job.stderr.readline()):
        assert line
    result = cli.finish(job, "\n")
    assert result.returncode == 0
    assert "no traffic" not in result.stderr


def state(rank, *needs):
    return {"rank": rank, "finished": False, "waits": [{"needs": each} for each in needs]}


def test_a_cycle_runs_in_the_direction_of_the_waits():
    (cycle,) = cycles([state(0, [1]), state(1, [2]), state(2, [0]), state(3, [0])])
    assert set(pairwise(cycle)) == {(0, 1), (1, 2), (2, 0)}


def test_a_wildcard_is_in_a_cycle_only_if_no_source_is_running():
    assert cycles([state(0, [0, 1, 2]), state(1, [0]), state(2)]) == []
    assert len(cycles([state(0, [0, 1, 2]), state(1, [0]), state(2, [0])])) == 1


def test_inspect_shows_a_blocked_thread_a_computing_rank_and_the_bytes_moved(cli):
    app = cli.script("""
        import numpy as np, actormpi as mpi
        def crunch():
            while True: pass
        with mpi.Session() as session:
            comm = session.world
            comm.sendrecv(np.zeros(1 << 20), 1 - comm.rank).wait()
            pending = comm.irecv(tag=1)
            print("ready")
            crunch() if comm.rank else comm.recv(1, tag=2).wait()
    """)
    job = cli.start("run", "-n", 2, app)
    assert job.stdout.readline() + job.stdout.readline() == "ready\n" * 2
    text = inspect_until(cli, job.pid, "(tag 2)", "in crunch")
    blocked, computing = text.split("\nrank 1 ")
    assert re.search(r"\(tag 2\) for .*\n.*app.py:\d+ in <module>: crunch\(\) if", blocked)
    assert "in crunch: while True" in computing
    assert re.search(r"has moved on this host: .*[1-9][\d.]* MiB", text)
