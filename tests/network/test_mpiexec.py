"""Open MPI's and MPICH's own `mpiexec` start a job."""

import subprocess
import sys
from pathlib import Path

import pytest

PEERS = Path(__file__).parents[2] / ".peers"
OPTIONS = {
    "openmpi": ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"],
    "mpich": ["-hosts", "127.0.0.1"],
}
SLURM_STEP = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1"
PROGRAM = """
    ranks = await comm.allgather(int(os.getenv("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"]))
    if comm.rank == 0:
        print(ranks)
"""


@pytest.fixture(params=OPTIONS)
def mpiexec(request):
    program = PEERS / request.param / "bin/mpiexec"
    if not program.exists():
        pytest.skip(f"needs {request.param}, which `make bench` installs")
    return [program, *OPTIONS[request.param], "-n", "3"]


def test_on_one_host_no_setting_is_needed_and_jobs_stay_apart(cluster, mpiexec):
    cluster.program(PROGRAM)
    jobs = [cluster.spawn(*mpiexec) for _ in range(2)]
    assert [cluster.output(job) for job in jobs] == ["[0, 1, 2]"] * 2


def test_the_variables_set_for_an_mpi4py_program_do_not_hide_the_real_launcher(mpiexec, tmp_path):
    app = tmp_path / "app.py"
    app.write_text("from mpi4py import MPI; print(MPI.COMM_WORLD.allreduce(1), end='')")
    command = [*mpiexec, sys.executable, "-m", "actormpi.compat", app]
    assert subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=60) == b"333"


def test_a_coordinator_and_a_secret_make_it_a_job_over_tcp(cluster, mpiexec):
    cluster.program(PROGRAM)
    assert cluster.output(cluster.start("", *mpiexec, TRANSPORT="zmq")) == "[0, 1, 2]"


@pytest.mark.parametrize("outer", ["RANK=0 WORLD_SIZE=1", "RANK=1 WORLD_SIZE=2", SLURM_STEP])
def test_the_variables_of_an_outer_launcher_do_not_count(cluster, mpiexec, outer):
    cluster.program(PROGRAM)
    assert cluster.output(cluster.spawn("env", *outer.split(), *mpiexec)) == "[0, 1, 2]"


def test_prterun_tells_no_size_so_it_is_asked_for(cluster):
    if not (prterun := PEERS / "openmpi/bin/prterun").exists():
        pytest.skip("needs openmpi, which `make bench` installs")
    command = [prterun, "--allow-run-as-root", "--map-by", ":oversubscribe", "-n", "2"]
    cluster.program("print(await comm.allgather(os.environ['PMIX_RANK']))")
    assert "Set ACTORMPI_SIZE" in cluster.complaint(cluster.spawn(*command))
    assert cluster.output(cluster.start(2, *command)).count("['0', '1']") == 2
