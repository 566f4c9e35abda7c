"""What real mpi4py programs do beyond MPI's calls: how they start, look around and end."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from actormpi.compat import activation

REAL = next((Path(__file__).parents[2] / ".peers/mpich").glob("lib/*/site-packages/mpi4py"), None)
TOP = "import sys\nimport numpy as np\nfrom mpi4py import MPI\ncomm = MPI.COMM_WORLD\n"


@pytest.fixture
def run(tmp_path):
    def run(source, *before, top=TOP, options=("--mpi4py",), n=2, env=None, fails=False):
        (tmp_path / "app.py").write_text(top + textwrap.dedent(source))
        command = [sys.executable, "-m", "actormpi", "run", "--timeout", "60", "-n", str(n)]
        result = subprocess.run(
            [*command, *options, *before, "app.py"],
            cwd=tmp_path,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert bool(result.returncode) == fails, result.stderr
        result.lines = sorted(result.stdout.splitlines())
        return result

    return run


@pytest.fixture
def installed(tmp_path):
    """Return the variables under which the real mpi4py can be imported."""
    assert REAL is not None, "Run `make peers`."
    (tmp_path / "packages").mkdir()
    (tmp_path / "packages/mpi4py").symlink_to(REAL)
    return {"PYTHONPATH": str(tmp_path / "packages")}


@pytest.mark.parametrize("before", [(), (sys.executable,), (sys.executable, "-m", "mpi4py")])
def test_the_flag_wins_over_an_installed_mpi4py_in_any_command(run, installed, before):
    source = """
        import importlib.metadata, mpi4py, os
        assert importlib.metadata.distribution("mpi4py").read_text("METADATA").count("actormpi")
        assert importlib.metadata.version("mpi4py") == mpi4py.__version__
        names = "PMI_RANK PMI_SIZE OMPI_COMM_WORLD_SIZE MPI_LOCALRANKID MPI_LOCALNRANKS".split()
        print(*map(os.getenv, names), comm.allreduce(1), MPI.get_vendor()[0], __name__)
    """
    result = run(source, *before, env=installed)
    assert result.lines == [f"{rank} 2 2 {rank} 2 2 actormpi __main__" for rank in range(2)]
    assert result.stderr == ""


def test_a_schedulers_ranks_need_only_the_module(run, installed):
    result = run("print(comm.allreduce(1))", "-m", "actormpi.compat", options=(), env=installed)
    assert (result.lines, result.stderr) == (["2", "2"], "")


@pytest.mark.parametrize("before", [(), (sys.executable,)])
def test_a_job_that_imports_the_real_mpi4py_is_told_once_and_gets_it(run, installed, before):
    result = run(
        "import mpi4py; print(mpi4py.__file__)", *before, top="", options=(), env=installed
    )
    assert result.stderr.count("pass --mpi4py") == 1
    assert result.lines == [f"{installed['PYTHONPATH']}/mpi4py/__init__.py"] * 2


def test_importing_the_interface_hides_no_package():
    check = "from actormpi import MPI; import sys; print(MPI.COMM_WORLD.size, sys.path)"
    output = subprocess.check_output([sys.executable, "-c", check], text=True)
    assert output.startswith("1 ") and os.path.dirname(activation.__file__) not in output


def test_a_program_may_initialize_and_finalize_itself(run):
    source = """
        import mpi4py.rc
        mpi4py.rc.initialize = False
        from mpi4py.MPI import *
        assert not Is_initialized() and Exception is __builtins__.Exception
        assert Init_thread(THREAD_FUNNELED) >= THREAD_FUNNELED
        key = Comm.Create_keyval(delete_fn=lambda *_: print("deleted", COMM_WORLD.allreduce(1)))
        COMM_SELF.Set_attr(key, None)
        copy = COMM_WORLD.Dup()
        Finalize()
        copy.Free()
        print(Is_finalized())
    """
    assert run(source, top="").lines == ["True", "True", "deleted 2", "deleted 2"]


def test_exit_handlers_and_dropped_requests_still_communicate(run):
    source = """
        import atexit
        atexit.register(lambda: print(MPI.COMM_WORLD.allreduce(1)))
        import numpy as np
        from mpi4py import MPI
        big = np.ones(1 << 20)
        if MPI.COMM_WORLD.rank:
            MPI.COMM_WORLD.Isend(big, 0)
        else:
            MPI.COMM_WORLD.Recv(big)
    """
    result = run(source, top="")
    assert (result.lines, result.stderr) == (["2", "2"], "")


@pytest.mark.parametrize("ending", ["raise KeyError('lost')", "sys.exit(3)", "comm.Abort(3)"])
def test_a_rank_that_fails_ends_the_job(run, ending):
    result = run(f"if comm.rank: {ending}\ncomm.Barrier()\nprint('passed')", fails=True)
    assert result.returncode == (1 if "raise" in ending else 3) and not result.lines


def test_waiting_for_a_rank_that_has_ended_is_an_error(run):
    source = """
        try:
            comm.rank or comm.recv(source=1, tag=5)
        except MPI.Exception as error:
            print(error.Get_error_class() == MPI.ERR_PENDING, "tag 5" in str(error))
    """
    assert run(source).lines == ["True True"]


def test_a_receive_from_a_rank_that_has_ended_may_be_tested_and_cancelled(run):
    source = """
        if comm.rank == 0:
            vain, dropped, due = comm.irecv(source=1), comm.irecv(source=1), comm.irecv(source=2)
            try:
                comm.recv(source=1)
            except MPI.Exception:
                comm.send("rank 1 has ended", 2)
            print(vain.Test(), MPI.Request.Testsome([vain]), MPI.Request.waitany([vain, due]))
            vain.Cancel()
            print(vain.Wait(status := MPI.Status()), status.Is_cancelled())
        elif comm.rank == 2:
            comm.send(len(comm.recv(source=0)), 0)
    """
    result = run(source, n=3)
    assert (result.lines, result.stderr) == (["False [] (1, 16)", "True True"], "")


def test_threads_and_coroutines_make_blocking_calls(run):
    source = """
        import asyncio
        from concurrent.futures import ThreadPoolExecutor
        def swap(tag):
            other = 1 - comm.rank
            return sum(comm.sendrecv(n, other, tag, source=other, recvtag=tag) for n in range(200))
        async def main():
            with ThreadPoolExecutor(4) as pool:
                print(set(pool.map(swap, range(8))), comm.allreduce(1))
        asyncio.run(main())
    """
    assert run(source).lines == ["{19900} 2"] * 2


def test_objects_are_pickles_and_copies_whatever_their_size(run):
    source = """
        import pickle
        for count in (3, 1 << 18):
            value = {"a": np.arange(count), "b": np.ones((count, 2), order="F")}
            def check(got):
                assert all(np.array_equal(got[key], value[key]) for key in value)
                assert got["a"].flags.writeable and got["a"].flags.aligned
                assert not np.shares_memory(got["a"], value["a"])
            for got in (comm.bcast(value), *comm.allgather(value), comm.scatter([value] * 2)):
                check(got)
            if comm.rank:
                changing = {key: array.copy() for key, array in value.items()}
                request = comm.isend(changing, 0)
                changing["a"][:] = -1
                comm.send(value, 0)
                comm.Send(pickle.dumps(value), 0)
                request.Wait()
            else:
                check(comm.irecv().wait())
                comm.Probe(status=(status := MPI.Status()))
                comm.Recv(body := bytearray(status.Get_count()))
                check(pickle.loads(body))
                check(comm.recv())
        assert comm.allgather(bytes(range(256)) * 999) == [bytes(range(256)) * 999] * 2
        import cloudpickle
        MPI.pickle.__init__(cloudpickle.dumps, cloudpickle.loads)
        print(comm.bcast(lambda: 7)(), len(comm.allreduce([lambda: 0])))
    """
    assert run(source).lines == ["7 2"] * 2


def test_a_buffer_is_never_overrun(run):
    source = """
        grid = np.arange(12.0).reshape(3, 4)
        column, got = MPI.DOUBLE.Create_vector(3, 1, 4).Commit(), np.zeros(3)
        comm.Sendrecv([grid[0, 1:], 1, column], 0, recvbuf=[got, 99, MPI.DOUBLE])
        print(got)
        for send, receive in (([grid[1], 1, column], got), (grid, got[:1].copy())):
            try:
                comm.Sendrecv(send, 0, recvbuf=receive)
            except MPI.Exception as error:
                print(str(error).partition(":")[0])
    """
    assert run(source, n=1).lines == ["MPI_ERR_BUFFER", "MPI_ERR_TRUNCATE", "[1. 5. 9.]"]


def test_elements_of_no_datatype_are_moved_whole_and_never_reduced(run):
    source = """
        records, got = np.ones(3, "i2,f8"), np.zeros(3, "i2,f8")
        comm.Sendrecv([records, 2], 1 - comm.rank, recvbuf=got)
        try:
            comm.Allreduce(records, got)
        except MPI.Exception as error:
            print(got["f1"], error.Get_error_class() == MPI.ERR_OP)
    """
    assert run(source).lines == ["[1. 1. 0.] True"] * 2


def test_classes_can_be_subclassed_and_lead_to_their_module(run):
    source = """
        class Mine(MPI.Intracomm):
            def __new__(cls, comm=None):
                return super().__new__(cls, comm=comm)
        assert type(Mine(comm).Dup()) is Mine and Mine(comm) == comm
        assert sys.modules[type(comm).__module__] is MPI and MPI._addressof(MPI.SUM)
        print(type(comm).__module__, comm.actormpi.allreduce({"x": 1}).wait())
    """
    assert run(source).lines == ["mpi4py.MPI {'x': 2}"] * 2


def test_what_cannot_work_says_why(run):
    source = """
        class OnDevice:
            __cuda_array_interface__ = {"data": (8, False), "shape": (1,), "typestr": "<f8"}
        for call in (
            lambda: comm.Spawn("true"),
            lambda: comm.Create_intercomm(0, comm, 0),
            lambda: comm.Bcast(OnDevice()),
            lambda: MPI._addressof(comm),
            comm.py2f,
        ):
            try:
                call()
            except NotImplementedError as error:
                print(str(error).partition(" is not available: ")[0])
    """
    assert run(source, n=1).lines == [
        "Create_intercomm",
        "Spawn",
        "_addressof",
        "device memory",
        "py2f",
    ]


def test_ranks_that_write_interleaved_bytes_lose_none(run, tmp_path):
    source = """
        file = MPI.File.Open(comm, "data", MPI.MODE_CREATE | MPI.MODE_WRONLY)
        file.Set_view(comm.rank, filetype=MPI.BYTE.Create_resized(0, 3).Commit())
        for _ in range(20):
            file.Write(bytes([comm.rank]) * 200)
        file.Close()
    """
    run(source, n=3)
    assert (tmp_path / "data").read_bytes() == bytes([0, 1, 2]) * 4000


def test_a_mutex_excludes_and_a_shared_window_is_contiguous(run):
    source = """
        from mpi4py.util.sync import Mutex
        win, mutex = MPI.Win.Allocate_shared(8, 8, comm=comm), Mutex(comm=comm)
        first = win.Shared_query(0)[0]
        assert win.tomemory().address == first.address + 8 * comm.rank
        total = np.frombuffer(first, "l")
        for _ in range(100):
            with mutex:
                total[0] += 1
        comm.Barrier()
        print(total[0])
    """
    assert run(source, n=3).lines == ["300"] * 3
