"""`mpi4py.futures` and `mpi4py.util.pool`: programs must print what they do on the real ones."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PEER = Path(__file__).parents[2] / ".peers/mpich/bin"
COMMON = """
    import os, sys
    from dataclasses import dataclass
    from mpi4py import MPI, futures
    from mpi4py.util.pool import Pool, ThreadPool
    scale = 1
    @dataclass
    class Point:
        x: int
    def scaled(x): return Point(scale * x)
    def set_scale(value):
        global scale
        scale = value
    def workers(_): return futures.get_comm_workers().allreduce(1), os.environ.get("MARK")
"""
PROGRAMS = {
    "comm": """
    with futures.MPICommExecutor(MPI.COMM_WORLD, root=MPI.COMM_WORLD.size - 1) as executor:
        if executor is not None:
            print(executor.num_workers, list(executor.map(scaled, range(5), chunksize=2)))
            print(sorted(executor.starmap(pow, [(2, n) for n in range(9)], unordered=True)))
            print(repr(executor.submit({}.pop, 1).exception()))
            both = futures.collect([executor.submit(abs, -n) for n in range(2)])
            print(futures.compose(both, sum).result())
            print(futures.compose(executor.submit(int, "x"), None, lambda _: "fallback").result())
    assert MPI.COMM_WORLD.allreduce(1) == MPI.COMM_WORLD.size
    """,
    "pool": """
    if __name__ == "__main__":
        with futures.MPIPoolExecutor(None, set_scale, [3], env={"MARK": "set"}) as executor:
            assert list(executor.map(scaled, range(300))) == [Point(3 * n) for n in range(300)]
            print(list(executor.map(workers, range(executor.num_workers))))
        with futures.MPICommExecutor() as executor:
            print(executor.submit(abs, -1).result())
        for kind in (Pool, ThreadPool):
            with kind(2) as pool:
                seen = []
                print(pool.map(abs, range(-9, 0)), pool.apply(int, ["11"], {"base": 2}))
                print(pool.starmap_async(pow, [(2, 3)], callback=seen.append).get(), seen)
                print(list(pool.imap(abs, [-1])), sorted(pool.imap_unordered(abs, [-2, -1])))
                failed = pool.apply_async(divmod, (1, 0), error_callback=seen.append)
                failed.wait()
                print(failed.successful(), len(seen), pool.map(abs, []))
    """,
}


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def ours(size, *program):
    return run(sys.executable, "-m", "actormpi", "run", "-n", str(size), "--mpi4py", *program)


@pytest.mark.parametrize(("name", "size"), [("comm", 1), ("comm", 3), ("pool", 3)])
def test_a_program_prints_what_it_does_on_mpi4py(tmp_path, name, size):
    if not (PEER / "mpiexec").exists():
        pytest.skip("needs `make peers`")
    (tmp_path / "app.py").write_text(textwrap.dedent(COMMON + PROGRAMS[name]))
    program = [*["-m", "mpi4py.futures"] * (name == "pool"), tmp_path / "app.py"]
    real = run(PEER / "mpiexec", "-hosts", "127.0.0.1", "-n", str(size), PEER / "python", *program)
    assert real.returncode == 0 and real.stdout, real.stderr
    result = ours(size, *program)
    assert (result.returncode, result.stdout, result.stderr) == (0, real.stdout, "")


def test_spawning_workers_is_refused_with_the_command_that_works(tmp_path):
    (tmp_path / "app.py").write_text(
        "import mpi4py.futures as f; f.MPIPoolExecutor().submit(id, 1)"
    )
    assert "--mpi4py -m mpi4py.futures app.py" in ours(1, tmp_path / "app.py").stderr


def test_an_error_of_the_root_ends_the_job():
    code = "import mpi4py.futures as f; f.MPIPoolExecutor().submit(lambda: 1 / 0).result()"
    result = ours(2, "-m", "mpi4py.futures", "-c", code)
    assert result.returncode == 1 and "ZeroDivisionError" in result.stderr
