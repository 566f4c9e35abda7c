"""Run random programs on actormpi and on a real MPI, and compare every result.

`python tests/robustness/differential.py [SEEDS]` runs that many programs for each rank count.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
from itertools import zip_longest
from pathlib import Path

from programs import run_programs

import actormpi as mpi
from actormpi.launcher import launch

HERE = Path(__file__).resolve().parent
PEERS = HERE.parents[1] / ".peers"
# With `acc_use_amo`, some 64-bit accumulates of Open MPI 5.0.11 differ from MPICH's and its own.
OPTIONS = {
    "openmpi": "--allow-run-as-root --oversubscribe --bind-to none "
    "--mca pml ob1 --mca btl self,sm --mca osc sm,rdma --mca osc_rdma_acc_use_amo false",
    "mpich": "-hosts 127.0.0.1",
}


def peer_logs(peer, size, seeds, timeout=100):
    programs = PEERS / peer / "bin"
    assert (programs / "mpiexec").exists(), f"{peer} is not in {PEERS}. Run `make peers`."
    with tempfile.NamedTemporaryFile("r") as file:
        command = [programs / "mpiexec", *OPTIONS[peer].split(), "-n", str(size)]
        command += [programs / "python", "-m", "mpi4py", HERE / "peer.py"]
        command += [str(seeds.start), str(seeds.stop), file.name]
        subprocess.run(["timeout", str(timeout), *command], stdin=subprocess.DEVNULL, check=True)
        return json.load(file)


async def main(comm, seeds):
    return await run_programs(mpi, comm, seeds)


async def our_logs(transport, size, seeds):
    if transport == "inprocess":
        return await mpi.run_inprocess(main, size, seeds)
    if transport == "mixed":
        return await launch(main, size, seeds, ranks_per_process=2)
    return await launch(main, size, seeds, transport=transport)


def compare(ours, theirs, seeds):
    """Return how many results agreed. All must."""
    count = 0
    for rank, logs in enumerate(zip(ours, theirs, strict=True)):
        for seed, our_log, their_log in zip(seeds, *logs, strict=True):
            for got, expected in zip_longest(our_log, their_log):
                assert got == expected, f"seed {seed}, rank {rank}: {got}, but MPI has {expected}"
                count += 1
    return count


if __name__ == "__main__":
    each = int(sys.argv[1]) if len(sys.argv) > 1 else 60
    for peer, size in [("mpich", 1), ("mpich", 2), *(("openmpi", n) for n in (2, 3, 4, 7))]:
        seeds = range(size * each, (size + 1) * each)
        theirs = peer_logs(peer, size, seeds, timeout=10 * each + 60)
        for transport in ("inprocess", "shm", "zmq", "mixed"):
            count = compare(asyncio.run(our_logs(transport, size, seeds)), theirs, seeds)
            print(f"{size} ranks, {transport}: {count} results equal {peer}'s", flush=True)
