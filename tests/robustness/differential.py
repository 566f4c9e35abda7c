"""Run random programs on actormpi and on a real MPI, and compare every result.

`python tests/robustness/differential.py [SEEDS]` runs that many programs for each rank count.
"""

import ast
import asyncio
import json
import subprocess
import sys
import tempfile
from functools import partial
from itertools import product, zip_longest
from pathlib import Path

from programs import BUFFER_BYTES, STEPS, run_programs
from threaded import in_threads, settle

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


async def main_in_a_task(comm, seeds):
    return await run_programs(mpi, comm, seeds)


class Settling(ast.NodeTransformer):
    """Turns each `await x` into `await settle(x)`."""

    def visit_Await(self, node):
        return ast.Await(ast.Call(ast.Name("settle", ast.Load()), [self.visit(node.value)], []))


async def main_in_threads(comm, seeds):
    """Run three programs at a time."""
    path, names = HERE / "programs.py", {"settle": settle}
    tree = ast.fix_missing_locations(Settling().visit(ast.parse(path.read_text())))
    exec(compile(tree, path, "exec"), names)
    logs = {seed: [] for seed in seeds}

    async def run(some, own):
        for seed in some:
            await names["Program"](mpi, own, seed, logs[seed]).run(STEPS)

    mpi.attach_buffer(3 * BUFFER_BYTES)
    await in_threads(comm, [partial(run, seeds[first::3]) for first in range(3)])
    await mpi.detach_buffer()
    return list(logs.values())


async def our_logs(transport, size, seeds, threads=False):
    main = main_in_threads if threads else main_in_a_task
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
        for transport, threads in product(
            ("inprocess", "shm", "tcp", "zmq", "mixed"), (False, True)
        ):
            count = compare(asyncio.run(our_logs(transport, size, seeds, threads)), theirs, seeds)
            where = transport + ", in threads" * threads
            print(f"{size} ranks, {where}: {count} results equal {peer}'s", flush=True)
