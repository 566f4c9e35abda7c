"""One mpi4py program gives the same results here as on a real MPI."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("mpi4py_program.py")
PEERS = Path(__file__).parents[2] / ".peers"
OPTIONS = {
    "openmpi": "--allow-run-as-root --oversubscribe --bind-to none "
    "--mca pml ob1 --mca btl self,sm --mca osc sm",
    "mpich": "-hosts 127.0.0.1",
}


def logs_of(command, file):
    subprocess.run(
        ["timeout", "100", *command, PROGRAM, file], stdin=subprocess.DEVNULL, check=True
    )
    return json.loads(file.read_text())


@pytest.mark.parametrize(
    ("peer", "size", "transport"), [("mpich", 2, "shm"), ("openmpi", 3, "shm"), ("mpich", 2, "zmq")]
)
def test_a_program_gives_the_results_of_a_real_mpi(peer, size, transport, tmp_path):
    programs, ranks = PEERS / peer / "bin", ["-n", str(size)]
    assert (programs / "mpiexec").exists(), f"{peer} is not in {PEERS}. Run `make peers`."
    real = [
        programs / "mpiexec",
        *OPTIONS[peer].split(),
        *ranks,
        programs / "python",
        "-m",
        "mpi4py",
    ]
    ours = [sys.executable, "-m", "actormpi", "run", "--mpi4py", "--transport", transport, *ranks]
    logs = logs_of(ours, tmp_path / "ours"), logs_of(real, tmp_path / "theirs")
    for our_log, their_log in zip(*logs, strict=True):
        assert len(our_log) > 240
        for got, expected in zip(our_log, their_log, strict=True):
            assert got == expected
