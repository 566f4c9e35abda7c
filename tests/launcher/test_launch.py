"""`launch` runs a function on processes."""

import asyncio
import importlib.util
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import uvloop

import actormpi as mpi
from actormpi.launcher import launch


async def bump(comm, values):
    values += comm.rank
    await comm.barrier()
    print("rank", comm.rank)
    return os.getpid(), values


async def test_each_rank_gets_its_own_arguments_and_results_return_by_rank(capsys):
    results = await launch(bump, 5, np.zeros(500_000), ranks_per_process=2)
    assert [set(values) for _, values in results] == [{rank} for rank in range(5)]
    assert len({pid for pid, _ in results} - {os.getpid()}) == 3
    assert sorted(capsys.readouterr().out.splitlines()) == [f"rank {rank}" for rank in range(5)]


def test_it_works_from_another_thread_on_uvloop():
    results = []
    job = launch(lambda comm: comm.allreduce(1), 2, transport="zmq")
    thread = threading.Thread(target=lambda: results.extend(uvloop.run(job)))
    thread.start()
    thread.join()
    assert results == [2, 2]


def test_it_can_be_waited_for_without_a_loop():
    assert launch(lambda comm: comm.allreduce(1), 2).wait() == [2, 2]


async def test_code_from_a_module_that_cannot_be_imported_travels_by_value(tmp_path, monkeypatch):
    path = tmp_path / "hidden.py"
    path.write_text("class Point: pass\nasync def main(comm): return Point()")
    spec = importlib.util.spec_from_file_location("tests.off_the_path", path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    spec.loader.exec_module(module)
    assert [type(result) for result in await launch(module.main, 1)] == [module.Point]


async def test_the_first_exception_is_raised_with_its_rank_and_traceback():
    async def main(comm):
        if comm.rank == 1:
            raise KeyError("boom")
        await comm.recv(1)

    with pytest.raises(KeyError, match="boom") as caught:
        await launch(main, 3)
    assert ["rank 1" in note for note in caught.value.__notes__] == [True]
    assert 'raise KeyError("boom")' in str(caught.value.__cause__)


@pytest.mark.timeout(20)
async def test_a_rank_that_ignores_the_stop_is_killed_after_the_grace():
    async def main(comm):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        await comm.barrier()
        threading.Event().wait(600 / comm.rank)

    with pytest.raises(ZeroDivisionError):
        await launch(main, 2, grace=0.1)


async def test_an_exception_or_result_without_a_pickle_is_still_explained():
    async def raises(comm):
        raise ValueError("boom", threading.Lock())

    async def returns(comm):
        return threading.Lock()

    with pytest.raises(mpi.MPIError, match=r"rank 0 raised ValueError: .*boom"):
        await launch(raises, 1)
    with pytest.raises(TypeError, match="result of main cannot be pickled"):
        await launch(returns, 1)


async def test_a_killed_rank_is_an_error_or_with_survive_a_result():
    async def main(comm):
        await comm.barrier()
        if comm.rank == 1:
            await comm.recv(0)
            os.kill(os.getpid(), signal.SIGKILL)
        await comm.send("go", 1)
        return "alive"

    with pytest.raises(mpi.RankFailedError, match="rank 1 was killed by SIGKILL") as caught:
        await launch(main, 2)
    assert caught.value.ranks == (1,)
    alive, dead = await launch(main, 2, survive=True)
    assert (alive, type(dead), dead.ranks) == ("alive", mpi.RankFailedError, (1,))


async def test_cancelling_stops_all_ranks_and_leaks_no_descriptor(tmp_path):
    async def main(comm):
        try:
            (tmp_path / str(os.getpid())).touch()
            await asyncio.sleep(600)
        finally:
            (tmp_path / str(os.getpid())).write_text("cleaned")

    before = set(os.listdir("/proc/self/fd"))
    task = asyncio.create_task(launch(main, 2))
    while len(files := list(tmp_path.iterdir())) < 2:
        assert not task.done()
        await asyncio.sleep(0.02)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [file.read_text() for file in files] == ["cleaned"] * 2
    assert not any(os.path.exists(f"/proc/{file.name}") for file in files)
    assert set(os.listdir("/proc/self/fd")) <= before


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_cancelling_during_the_start_leaks_nothing(run):
    async def cancel_at_each_step():
        await asyncio.sleep(0)
        before = set(os.listdir("/proc/self/fd"))
        for steps in range(1, 5):
            task = asyncio.create_task(launch(lambda comm: asyncio.sleep(600), 2))
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
        return set(os.listdir("/proc/self/fd")) - before

    # libuv keeps a spare descriptor once it has had a stream.
    assert len(run(cancel_at_each_step())) <= (run is uvloop.run)


async def test_bad_arguments_are_refused_before_anything_starts():
    with pytest.raises(ValueError, match="n must be from 1"):
        await launch(bump, 0)
    with pytest.raises(TypeError, match="n must be an integer"):
        await launch(bump, "2")
    with pytest.raises(ValueError, match="auto, shm"):
        await launch(bump, 2, transport="pigeon")
    with pytest.raises(ValueError, match="grace must be"):
        await launch(bump, 2, grace=-1)
    with pytest.raises(TypeError, match="cannot be pickled"):
        await launch(bump, 2, threading.Lock())


SCRIPT_CODE = """
import asyncio, enum
import actormpi as mpi
from actormpi.launcher import launch

seen = []

class Colour(enum.Enum):
    RED = 1

class Failed(Exception):
    owner = "caller"

class Point:
    owner = "caller"

    def seen(self):
        return seen

def look():
    return seen

async def main(comm, fail=False):
    Point.owner = Failed.owner = comm.rank
    seen.append(comm.rank)
    point, function, colour = await comm.sendrecv((Point(), look, Colour.RED), 1 - comm.rank)
    assert type(point) is Point and function is look and colour is Colour.RED
    assert (Point.owner, point.seen()) == (comm.rank, [comm.rank])
    if fail:
        raise Failed
    return point, function
"""


def test_the_scripts_classes_and_functions_stay_each_processs_own(cli):
    script = cli.script(f"""{SCRIPT_CODE}
for point, function in asyncio.run(launch(main, 2)):
    assert type(point) is Point and function is look and point.seen() is seen
try:
    asyncio.run(launch(main, 2, True))
except Failed:
    print(Point.owner, Failed.owner, seen)
""")
    done = subprocess.run([sys.executable, cli.folder / script], capture_output=True, timeout=60)
    assert (done.stdout, done.stderr) == (b"caller caller []\n", b"")


@pytest.mark.parametrize("profiled", ["0|1", "0"])
def test_the_scripts_classes_and_functions_arrive_under_a_profiler(cli, profiled):
    script = cli.script(f"{SCRIPT_CODE}\nmpi.run(main)\nprint('done')")
    choose = f'case $ACTORMPI_RANK in {profiled}) p="-m cProfile -o /dev/null";; esac'
    command = ["sh", "-c", f'{choose}; exec "$0" $p {script}', sys.executable]
    assert cli.lines("run", "-n", 2, *command) == ["done", "done"]
