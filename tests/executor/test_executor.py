"""`mpi.Executor` on every transport."""

import asyncio
import concurrent.futures as futures
import itertools
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import tracemalloc

import numpy as np
import pytest

import actormpi as mpi
from actormpi.launcher import launch


def on_root(body):
    """Return a `main` that gives `body(executor)` on the root, and None elsewhere."""

    async def main(comm, *args, **options):
        async with mpi.Executor(comm, **options) as executor:
            return body(executor, *args) if executor else None

    return main


async def double(x):
    await asyncio.sleep(0)
    return 2 * x


def meet(folder, name, count):
    """Return only once `count` tasks run at the same time."""
    (folder / str(name)).touch()
    while len(list(folder.iterdir())) < count:
        time.sleep(0.005)
    return name


@pytest.mark.parametrize("size", [1, 3])
async def test_it_is_a_standard_executor(run, size):
    async def main(comm):
        async with mpi.Executor(comm, root=comm.size - 1) as executor:
            if executor is None:
                return "served", await comm.allreduce(1)
            assert isinstance(executor, futures.Executor)
            offset = 5
            assert list(executor.map(lambda x, y: x * y + offset, range(999), range(9999))) == [
                x * x + 5 for x in range(999)
            ]
            for chunksize in (1, 4):
                assert list(executor.map(double, range(9), chunksize=chunksize)) == [
                    *range(0, 18, 2)
                ]
            started = [executor.submit(int, "11", base=base) for base in range(2, 9)]
            assert {done.result() for done in futures.as_completed(started)} == {*range(3, 10)}
            assert await asyncio.get_running_loop().run_in_executor(executor, abs, -8) == 8
            late = executor.map(abs, range(20), buffersize=3)
        assert list(late) == [*range(20)]
        with pytest.raises(RuntimeError, match="after shutdown"):
            executor.submit(abs, 1)
        return "root", await comm.allreduce(1)

    assert await run(main, size) == [("served", size)] * (size - 1) + [("root", size)]


@pytest.mark.parametrize("size", [1, 2])
async def test_a_bad_task_fails_alone(run, size):
    class Picky(Exception):
        def __init__(self, one, two):
            super().__init__(f"{one} and {two}")

    def fail(error):
        raise error()

    def body(executor):
        list(executor.map(abs, range(500)))  # From here on, tasks travel in batches.
        cases = [
            (lambda: 1 / 0, ZeroDivisionError, "division"),
            (lambda: sys.exit(3), SystemExit, "3"),
            (lambda: fail(asyncio.CancelledError), asyncio.CancelledError, ""),
            (lambda: threading.Lock(), TypeError, "result cannot be pickled"),
            (lambda lock=threading.Lock(): 0, TypeError, "function cannot be pickled"),  # noqa: B008
            (
                lambda: fail(lambda: KeyError(threading.Lock())),
                mpi.MPIError,
                "unpicklable KeyError",
            ),
            (lambda: fail(lambda: Picky(1, 2)), mpi.MPIError, "Picky: 1 and 2"),
            (lambda: Picky(1, 2), TypeError, "missing 1 required"),
        ]
        pairs = [(executor.submit(task), executor.submit(abs, -1)) for task, _, _ in cases]
        for (bad, good), (_, kind, text) in zip(pairs, cases, strict=True):
            assert isinstance(bad.exception(), kind) and text in str(bad.exception())
            assert good.result() == 1
        assert "arguments cannot be pickled" in str(
            executor.submit(id, threading.Lock()).exception()
        )
        return str(pairs[0][0].exception().__cause__)

    remote, *_ = await run(on_root(body), size)
    assert remote.startswith(f"on rank {size - 1}\nTraceback") and "in <lambda>" in remote


@pytest.mark.parametrize("size", [1, 2])
async def test_each_task_has_its_own_arguments_and_arrays_arrive_as_they_left(run, size):
    def bump(values):
        values[0] += 1
        return values

    def body(executor):
        for shared in ([0], np.zeros(3), np.zeros(5000)):
            assert {result[0] for result in executor.map(bump, [shared] * 300)} == {1}
            assert shared[0] == 0
        grid = np.arange(40_000).reshape(200, 200)
        for array in (grid, grid.T, grid[::2, ::3], grid.astype("M8[s]"), grid.astype(">f4")):
            back = executor.submit(lambda same: same, {"a": array}).result()["a"]
            assert np.array_equal(back, array) and back.dtype == array.dtype
            assert back.flags.writeable and not np.shares_memory(back, array)

    await run(on_root(body), size)


async def test_idle_workers_take_slow_tasks_that_follow_quick_ones(run, tmp_path):
    def task(n):
        return meet(tmp_path, n, 3) if 1500 <= n < 1503 else n

    def body(executor):
        return list(executor.map(task, range(3000)))

    assert (await run(on_root(body), 4))[0] == [*range(3000)]


async def test_a_task_starts_while_another_runs_and_a_queued_one_can_be_cancelled(run, tmp_path):
    def body(executor):
        first = executor.submit(meet, tmp_path, 0, 3)
        while not (tmp_path / "0").exists():
            time.sleep(0.005)
        second = executor.submit(meet, tmp_path, 1, 3)
        queued = executor.submit(meet, tmp_path, "never", 0)
        assert queued.cancel() and not first.cancel()
        meet(tmp_path, 2, 3)
        return first.result(), second.result()

    assert (await run(on_root(body), 3))[0] == (0, 1)
    assert not (tmp_path / "never").exists()


async def test_a_map_that_nobody_reads_still_runs_and_an_endless_one_can_be_left(run, tmp_path):
    def body(executor):
        executor.map(lambda n: (tmp_path / str(n)).touch(), range(30), buffersize=4)
        assert next(executor.map(abs, itertools.count(7))) == 7
        results = executor.map(abs, (1 // (5 - n) for n in range(9)), buffersize=2)
        assert list(itertools.islice(results, 5)) == [0, 0, 0, 0, 1]
        with pytest.raises(ZeroDivisionError):
            next(results)

    await run(on_root(body), 2)
    assert len(list(tmp_path.iterdir())) == 30


@pytest.mark.parametrize("error", [KeyError, TimeoutError])
async def test_the_ranks_go_on_after_an_exception_has_left_the_roots_block(run, tmp_path, error):
    async def main(comm):
        started = []
        try:
            async with asyncio.timeout(None) as limit, mpi.Executor(comm) as executor:
                if executor:
                    started = [executor.submit(meet, tmp_path, n, 2) for n in range(3)]
                    while not (tmp_path / "0").exists():
                        await asyncio.sleep(0.005)
                    if error is KeyError:
                        started[2].add_done_callback(lambda _: (tmp_path / "go").touch())
                        raise KeyError
                    limit.reschedule(0)
                    await asyncio.sleep(600)
        except error:
            (tmp_path / "go").touch()
            assert started[2].cancelled()
            assert isinstance(started[0].exception(), futures.BrokenExecutor) == (
                error is TimeoutError
            )
        return await comm.allreduce(1)

    assert await run(main, 2) == [2, 2]


@pytest.mark.parametrize("transport", ["shm", "zmq"])
@pytest.mark.parametrize("retries", [0, 1])
async def test_a_dead_worker_costs_only_the_task_that_it_ran(transport, retries, tmp_path):
    def task(n):
        with open(tmp_path / "runs", "a") as runs:
            print(n, file=runs)
        if n == 150 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return n

    def body(executor):
        started = [executor.submit(task, n) for n in range(300)]
        return {n: type(each.exception()) for n, each in enumerate(started) if each.exception()}

    main = on_root(body)
    results = await launch(
        lambda comm: main(comm, retries=retries), 3, transport=transport, survive=True
    )
    assert results[0] == ({} if retries else {150: mpi.RankFailedError})
    runs = sorted(map(int, (tmp_path / "runs").read_text().split()))
    assert runs == sorted([*range(300), *[150] * retries])


async def test_with_no_worker_left_the_executor_is_broken():
    def body(executor):
        fatal, queued = (
            executor.submit(lambda: time.sleep(0.1) or os._exit(1)),
            executor.submit(id, 1),
        )
        assert isinstance(fatal.exception(), mpi.RankFailedError)
        assert isinstance(queued.exception(), futures.BrokenExecutor)
        with pytest.raises(futures.BrokenExecutor, match="all its workers"):
            executor.submit(id, 1)
        return "checked"

    assert (await launch(on_root(body), 2, survive=True))[0] == "checked"


async def test_memory_does_not_grow_with_the_tasks_and_arrays_are_not_copied():
    def body(executor):
        def peak(action):
            tracemalloc.start()
            action()
            try:
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

        array = np.ones(1 << 22)
        return (
            peak(lambda: sum(executor.map(abs, range(30_000), buffersize=500))),
            peak(lambda: executor.submit(len, array).result()),
        )

    assert max((await launch(on_root(body), 2))[0]) < 4 << 20


async def test_bad_arguments_are_refused():
    async def main(comm):
        for arguments, text in [({"root": 1}, "root is 1"), ({"retries": -1}, "0 or more")]:
            with pytest.raises(mpi.ArgumentError, match=text):
                mpi.Executor(comm, **arguments)
        with pytest.raises(mpi.MPIError, match="only the root"):
            mpi.Executor(comm).submit(abs, 1)
        async with mpi.Executor(comm) as executor:
            with pytest.raises(ValueError, match="chunksize must be 1 or more"):
                executor.map(abs, [], chunksize=0)

    await mpi.run_inprocess(main, 1)


@pytest.mark.parametrize("size", [1, 3])
def test_a_script_without_a_loop_serves_emcee_and_tqdm_and_keeps_its_classes(size, tmp_path):
    script = """
        import emcee, numpy as np, tqdm, actormpi as mpi
        def log_probability(x): return -0.5 * x @ x
        def my_rank(_): return comm.rank
        async def later(x): return x
        with mpi.Session() as session, mpi.Executor(comm := session.world) as executor:
            if executor:
                chains = []
                for pool in (executor, None):
                    np.random.seed(0)
                    sampler = emcee.EnsembleSampler(8, 2, log_probability, pool=pool)
                    sampler.run_mcmc(np.random.rand(8, 2), 10)
                    chains.append(sampler.get_chain())
                assert np.array_equal(*chains)
                ranks = set(tqdm.tqdm(executor.map(my_rank, range(50))))
                assert ranks <= set(range(comm.size > 1, comm.size))
                class OnlyHere:
                    def method(self): return 7
                original = OnlyHere.method
                back = executor.submit(later, OnlyHere()).result()
                assert type(back) is OnlyHere and OnlyHere.method is original
                print(executor.submit(OnlyHere.method, back).result())
    """
    (tmp_path / "app.py").write_text(textwrap.dedent(script))
    command = [sys.executable, "-m", "actormpi", "run", "-n", str(size), tmp_path / "app.py"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "7\n"), result.stderr


@pytest.mark.parametrize("prefix", ["", "async "])
def test_ctrl_c_does_not_wait_for_running_tasks(prefix, tmp_path):
    script = f"""
        import time, actormpi as mpi
        async def main(comm):
            {prefix}with mpi.Executor(comm) as executor:
                if executor:
                    list(executor.map(lambda _: print("running") or time.sleep(600), range(9)))
        mpi.run(main)
    """
    (tmp_path / "app.py").write_text(textwrap.dedent(script))
    command = [sys.executable, "-m", "actormpi", "run", "-n", "3", tmp_path / "app.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        try:
            assert job.stdout.readline() + job.stdout.readline() == b"running\n" * 2
            job.send_signal(signal.SIGINT)
            assert job.communicate(timeout=60) == (b"", b"actormpi: stopped by SIGINT\n")
        finally:
            job.kill()


async def test_the_task_of_a_preempted_worker_runs_elsewhere(tmp_path):
    def task(n):
        if n == 5 and not (tmp_path / "preempted").exists():
            (tmp_path / "preempted").touch()
            signal.raise_signal(signal.SIGTERM)
            time.sleep(600)
        return n

    main = on_root(lambda executor: list(executor.map(task, range(20))))
    results = await launch(lambda comm: main(comm, retries=1), 3, survive=True)
    assert results[0] == [*range(20)]
    assert sum(isinstance(result, mpi.RankFailedError) for result in results) == 1
