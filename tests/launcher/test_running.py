"""`run` and `run_inprocess`: results, first errors, cancelling and aborting."""

import asyncio
import subprocess
import sys

import pytest

import actormpi as mpi


async def test_each_rank_has_its_own_arguments():
    async def main(comm, seen):
        seen.append(comm.rank)
        await comm.barrier()
        return seen

    assert await mpi.run_inprocess(main, 3, []) == [[0], [1], [2]]


def raise_key_error(comm):
    raise KeyError("boom")


def fail_the_test(comm):
    pytest.fail("boom")


def swallow_abort(comm):
    with pytest.raises(mpi.MPIError):
        comm.abort(3)


def raise_cancelled(comm):
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("ending", "kind", "text"),
    [
        (raise_key_error, KeyError, "boom"),
        (fail_the_test, pytest.fail.Exception, "boom"),
        (swallow_abort, mpi.MPIError, r"rank 1 called abort\(3\)"),
        (lambda comm: sys.exit(3), mpi.RankFailedError, "rank 1 exited with 3"),
        (lambda comm: comm.abort("bad"), mpi.ArgumentTypeError, "exit code must be an integer"),
        (raise_cancelled, mpi.MPIError, "was not cancelled"),
    ],
)
async def test_the_first_failure_stops_the_others_and_is_raised(ending, kind, text):
    cleaned = []

    async def main(comm):
        try:
            await comm.barrier()
            if comm.rank == 1:
                return ending(comm)
            await (comm.recv(1) if comm.rank == 0 else asyncio.sleep(600))
        finally:
            cleaned.append(comm.rank)

    with pytest.raises(kind, match=text) as caught:
        await mpi.run_inprocess(main, 3)
    assert caught.value.__notes__ == ["Raised on rank 1."]
    assert sorted(cleaned) == [0, 1, 2]


async def test_cancelling_stops_all_ranks():
    before = asyncio.all_tasks()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await mpi.run_inprocess(lambda comm: comm.recv(1 - comm.rank), 2)
    assert asyncio.all_tasks() == before


async def test_a_main_that_is_not_async_is_explained():
    with pytest.raises(mpi.ArgumentTypeError, match="async def"):
        await mpi.run_inprocess(lambda comm: comm.rank, 2)


async def test_run_inside_a_loop_names_the_alternatives():
    with pytest.raises(mpi.MPIError, match="run_inprocess"):
        mpi.run(lambda comm: comm.barrier())


def test_without_a_launcher_there_is_one_rank_and_python_prints_the_traceback(cli):
    app = cli.ranks("print(comm.rank, comm.size); 1 / 0")
    result = subprocess.run([sys.executable, cli.folder / app], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "0 1\n")
    assert "ZeroDivisionError" in result.stderr


def test_a_rank_that_exits_with_zero_leaves_its_siblings_running(cli):
    app = cli.ranks("""
        if comm.rank == 0:
            sys.exit()
        await asyncio.sleep(0.05)
        print("finished")
    """)
    assert cli.lines("run", "-n", 2, "--ranks-per-process", 2, app) == ["finished"]
