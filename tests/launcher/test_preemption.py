"""Ranks get to save when a scheduler, a user or a peer's error stops the job."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

CHECKPOINT = Path(__file__).parents[2] / "examples/checkpoint.py"
# Each rank stays in its `finally` block until the test creates the file `go`.
SAVING = """
    try:
        await comm.barrier()
        print("ready")
        await asyncio.sleep(600)
    finally:
        print("saving")
        while not os.path.exists("go"):
            time.sleep(0.01)
            await asyncio.sleep(0.01)
        print("saved")
"""


def read(stream, count):
    return [stream.readline().strip() for _ in range(count)]


def processes(job):
    launcher = psutil.Process(job.pid)
    return [launcher, *launcher.children(recursive=True)]


@pytest.mark.parametrize("first", ["launcher", "agent", "all"])
def test_ranks_save_although_every_process_gets_sigterm_twice(cli, first):
    job = cli.start("run", "-n", 2, cli.ranks(SAVING))
    assert read(job.stdout, 2) == ["ready"] * 2
    everyone = processes(job)
    for process in {"launcher": everyone[:1], "agent": everyone[1:2], "all": everyone}[first]:
        process.terminate()
    assert read(job.stdout, 2) == ["saving"] * 2
    assert job.stderr.readline() == "actormpi: stopped by SIGTERM\n"
    for process in everyone:
        process.terminate()
    (cli.folder / "go").touch()
    result = cli.finish(job)
    assert (result.stdout, result.returncode) == ("saved\n" * 2, 143)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_the_example_saves_at_one_step_and_resumes_on_other_ranks(cli, number):
    job = cli.start("run", "-n", 3, CHECKPOINT, "--steps", 10**9)
    assert job.stdout.readline() == "Starting at step 0\n"
    for process in processes(job):
        process.send_signal(number)
    stopped = cli.finish(job)
    assert stopped.returncode == (143 if number == signal.SIGTERM else os.EX_TEMPFAIL)
    step = int(re.fullmatch(r"Saved step (\d+) in checkpoint.npz\n", stopped.stdout)[1])
    assert cli.lines("run", "-n", 2, CHECKPOINT, "--steps", step + 7) == [
        f"All cells are right after {step + 7} steps",
        f"Starting at step {step}",
    ]


def test_a_peers_error_is_shown_at_once_and_a_slow_cleanup_may_finish(cli):
    app = cli.ranks(
        "    if comm.rank: await comm.recv(0); 1 / 0"
        + SAVING.replace("await comm.barrier()", "await comm.send(None, 1)")
    )
    job = cli.start("run", "-n", 2, app)
    while "rank 1 raised ZeroDivisionError" not in (line := job.stderr.readline()):
        assert line
    assert job.stderr.readline() == "actormpi: giving rank 0 up to 30 s to clean up (--grace)\n"
    (cli.folder / "go").touch()
    result = cli.finish(job)
    assert (result.stdout.split()[-1], result.stderr, result.returncode) == ("saved", "", 1)


@pytest.mark.parametrize(
    ("grace", "signals", "when"),
    [(0.5, 1, "after 0.5 s (--grace)"), (600, 2, "at the second Ctrl-C")],
)
def test_ranks_that_are_killed_are_named(cli, grace, signals, when):
    job = cli.start("run", "-n", 2, "--grace", grace, cli.ranks(SAVING))
    for line in ("ready", "saving")[:signals]:
        assert read(job.stdout, 2) == [line] * 2
        job.send_signal(signal.SIGINT)
    assert cli.finish(job).stderr.endswith(f"actormpi: killed ranks 0, 1, still running {when}\n")


@pytest.mark.parametrize("launched", [False, True])
@pytest.mark.parametrize("waiting", ["await asyncio.sleep(600)", "time.sleep(600)"])
def test_an_error_in_finally_is_shown(cli, launched, waiting):
    app = cli.ranks(f"""
        try:
            await comm.barrier()
            print("ready", flush=True)
            {waiting} if comm.rank == comm.size - 1 else await comm.recv(comm.size - 1)
        finally:
            if comm.rank == 0:
                raise OSError("the disk is full")
    """)
    if launched:
        job = cli.start("run", "-n", 2, app)
    else:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        job = cli.adopt(subprocess.Popen([sys.executable, cli.folder / app], **pipes))
    assert set(read(job.stdout, 1 + launched)) == {"ready"}
    job.terminate()
    result = cli.finish(job)
    assert 'raise OSError("the disk is full")' in result.stderr
    assert result.returncode == (143 if launched else 1)


def test_a_job_that_is_stopped_past_its_grace_period_still_saves(cli):
    job = cli.start("run", "-n", 2, "--grace", 4, cli.ranks(SAVING))
    assert read(job.stdout, 2) == ["ready"] * 2
    job.terminate()
    assert read(job.stdout, 2) == ["saving"] * 2
    everyone = processes(job)
    try:
        for process in everyone:
            process.suspend()
        with pytest.raises(subprocess.TimeoutExpired):
            job.wait(4.5)
    finally:
        for process in everyone:
            process.resume()
    (cli.folder / "go").touch()
    assert cli.finish(job).stdout == "saved\n" * 2


def test_a_job_goes_on_after_ctrl_z_for_longer_than_the_peer_timeout(cli):
    app = cli.ranks("""
        await comm.barrier()
        print("ready")
        while not await comm.allreduce(os.path.exists("go"), mpi.LOR):
            await asyncio.sleep(0.01)
    """)
    job = cli.start("run", "-n", 2, "--transport", "zmq", "-x", "ACTORMPI_PEER_TIMEOUT=2", app)
    assert read(job.stdout, 2) == ["ready"] * 2
    launcher, _, *ranks = processes(job)
    launcher.send_signal(signal.SIGTSTP)
    with pytest.raises(subprocess.TimeoutExpired):
        job.wait(3)
    assert {process.status() for process in (launcher, *ranks)} == {psutil.STATUS_STOPPED}
    (cli.folder / "go").touch()
    launcher.resume()
    result = cli.finish(job)
    assert (result.returncode, result.stderr) == (0, "")
