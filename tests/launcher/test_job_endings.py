"""However a job ends, its first cause is shown and nothing is left."""

import os
import signal
import subprocess
import sys

import pytest

SLEEPERS = """
    import os, subprocess, time
    child = subprocess.Popen(["sleep", "600"])
    print(os.getpid(), os.getppid(), child.pid)
    time.sleep(600)
"""


@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [
        ("raise ValueError('boom')", 1, "rank 2 raised ValueError: boom"),
        ("sys.exit(3)", 3, "rank 2 exited with status 3"),
        ("os._exit(4)", 4, "rank 2 exited with status 4"),
        ("os.kill(os.getpid(), signal.SIGKILL)", 137, "rank 2 was killed by SIGKILL"),
        ("comm.abort(5)", 5, "rank 2 called abort(5)"),
    ],
)
def test_the_first_cause_is_shown_and_not_its_effects(cli, ending, status, cause):
    app = cli.ranks(f"""
        if comm.rank == 3:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        await comm.barrier()
        if comm.rank == 2:
            print("last words", end="")
            {ending}
        if comm.rank == 3:
            time.sleep(600)
        await comm.recv(2)
    """)
    result = cli("run", "-n", 4 if status == 1 else 3, "--grace", 1, app)
    assert result.returncode == status
    killed = "actormpi: killed rank 3, still running after 1 s (--grace)\n" * (status == 1)
    assert result.stderr.endswith(f"actormpi: {cause}\n{killed}")
    assert "RankFailedError" not in result.stderr
    assert result.stdout == "last words"


def test_the_first_cause_is_found_in_a_session_under_any_command(cli):
    app = cli.script("""
        import asyncio, time, actormpi as mpi
        async def serve():
            try:
                async with mpi.Session() as session:
                    await (session.world.recv(1) if session.world.rank == 0 else 1 / 0)
            except ZeroDivisionError:
                time.sleep(0.05)
                raise
        asyncio.run(serve())
    """)
    result = cli("run", "-n", 2, sys.executable, app)
    assert result.stderr.splitlines()[-1].startswith("actormpi: rank 1 raised ZeroDivisionError")
    assert "RankFailedError" not in result.stderr


def test_the_end_of_a_child_of_a_rank_is_not_the_end_of_the_job(cli):
    app = cli.script("""
        import multiprocessing, os, sys, time, actormpi as mpi
        async def main(comm):
            worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
            worker.start()
            while worker.exitcode is None:
                worker.terminate()
                worker.join(0.1)
            await comm.barrier()
        if not os.fork():
            sys.exit(3)
        os.wait()
        mpi.run(main)
    """)
    assert cli.lines("run", "-n", 2, app) == []


def test_a_program_that_a_rank_starts_is_refused_the_job_and_may_have_its_own(cli):
    cli.ranks("print('alone of', comm.size)", name="tool.py")
    app = cli.ranks(
        """
        if comm.rank == 0:
            refused = subprocess.run([sys.executable, "tool.py"], capture_output=True, text=True)
            print(refused.returncode, "started by a rank" in refused.stderr)
            subprocess.run([sys.executable, "-m", "actormpi", "run", "-n", "1", "tool.py"])
        await comm.barrier()
        """,
        top="import subprocess",
    )
    assert cli.lines("run", "-n", 2, app) == ["1 True", "alone of 1"]


def test_an_error_of_the_library_is_shown_with_only_the_users_frames(cli):
    result = cli("run", "-n", 1, cli.ranks("await comm.recv(7)"))
    (frame,) = [line for line in result.stderr.splitlines() if line.startswith("  File")]
    assert "app.py" in frame
    assert "source is 7" in result.stderr


def test_an_error_on_import_is_shown_once_with_its_line(cli):
    result = cli("run", "-n", 4, cli.script("pass\nimport no_such_module"))
    assert result.returncode == 1
    assert result.stderr.count("Traceback") == 1
    assert result.stderr.splitlines()[1].endswith('app.py", line 2, in <module>')


def test_a_rank_that_never_joins_does_not_leave_the_others_waiting(cli):
    app = cli.ranks("pass", top="if os.environ['ACTORMPI_RANK'] == '1': sys.exit()")
    result = cli("run", "-n", 3, app)
    assert result.returncode == 1
    assert "rank 1 ended without joining the job" in result.stderr


def test_with_survive_the_others_finish(cli):
    app = cli.ranks("""
        if comm.rank == 0:
            await comm.recv(1)
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            await comm.sendrecv("go", 0)
        except mpi.RankFailedError as error:
            await asyncio.sleep(0.5)
            print("lost", *error.ranks)
    """)
    result = cli("run", "-n", 2, "--survive", app)
    assert (result.returncode, result.stdout) == (0, "lost 0\n")
    assert "rank 0 was killed by SIGKILL; the job goes on" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_runs_finally_blocks_of_waiting_and_computing_ranks(cli, number):
    app = cli.ranks("""
        try:
            print("ready")
            await asyncio.sleep(600 if comm.rank < 2 else 0)
            time.sleep(600)
        finally:
            await asyncio.sleep(0.05)
            print("cleaned", comm.rank)
    """)
    job = cli.start("run", "-n", 3, "--ranks-per-process", 2, app)
    assert [job.stdout.readline() for _ in range(3)] == ["ready\n"] * 3
    job.send_signal(number)
    result = cli.finish(job)
    assert sorted(result.stdout.splitlines()) == [f"cleaned {rank}" for rank in range(3)]
    assert result.stderr == f"actormpi: stopped by {number.name}\n"
    assert result.returncode in (-number, 128 + number)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_no_process_outlives_the_launcher(cli, number):
    job = cli.start("run", "-n", 2, cli.script(SLEEPERS))
    pids = (job.stdout.readline() + job.stdout.readline()).split()
    job.send_signal(number)
    assert cli.finish(job).returncode != 0
    cli.await_end_of(pids)


def test_no_rank_outlives_its_agent(cli):
    job = cli.start("run", "-n", 1, "sh", "-c", "echo $$ $PPID; exec sleep 600")
    rank, agent = job.stdout.readline().split()
    os.kill(int(agent), signal.SIGKILL)
    result = cli.finish(job)
    assert result.returncode == 1
    cli.await_end_of([rank])


def test_what_a_rank_leaves_running_ends_with_the_job(cli):
    (pid,) = cli.lines("run", "-n", 1, "sh", "-c", "sleep 600 & echo $!")
    cli.await_end_of([pid])


def test_user_signals_reach_the_ranks(cli):
    app = cli.script("""
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        print("ready")
        print(signal.sigwait([signal.SIGUSR1]).name)
    """)
    job = cli.start("run", "-n", 1, "-x", "OPENBLAS_NUM_THREADS=1", app)
    job.stdout.readline()
    job.send_signal(signal.SIGUSR1)
    assert cli.finish(job).stdout == "SIGUSR1\n"


def test_a_forked_child_that_is_terminated_at_once_dies_quietly(cli):
    app = cli.ranks("""
        for _ in range(100):
            if not (pid := os.fork()):
                time.sleep(600)
            os.kill(pid, signal.SIGTERM)
            assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGTERM
    """)
    result = cli("run", "-n", 1, app)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("command", [[], [sys.executable]])
def test_a_segfault_shows_its_python_stack(cli, command):
    app = cli.script("import ctypes\ndef crash(): ctypes.string_at(0)\ncrash()")
    result = cli("run", "-n", 1, *command, app)
    assert 'app.py", line 2 in crash' in result.stderr
    assert result.stderr.endswith("actormpi: rank 0 was killed by SIGSEGV\n")


def test_launch_reports_an_error_also_when_sigchld_is_ignored(cli):
    app = cli.script("""
        import asyncio, signal, time
        from actormpi.launcher import launch
        async def main(comm):
            comm.allreduce(1).typo
        async def lag():
            while True:
                time.sleep(0.05)  # Lets the host agent vanish between two steps of the launcher.
                await asyncio.sleep(0)
        async def call():
            lagging = asyncio.create_task(lag())
            try:
                await launch(main, 2)
            except AttributeError:
                print("caught")
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        asyncio.run(call())
    """)
    result = subprocess.run([sys.executable, cli.folder / app], capture_output=True, text=True)
    assert result.stdout == "caught\n"


def test_a_call_that_an_uncaught_error_keeps_alive_ends_quietly(cli):
    result = cli("run", "-n", 2, cli.ranks("comm.allreduce(1).typo"))
    assert "has no attribute 'typo'" in result.stderr
    assert "excepthook" not in result.stderr
