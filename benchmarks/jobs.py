"""Install the peers, start jobs on them and on actormpi, and give those jobs orders.

All traffic stays on this host. A job that fails or hangs is ended, and raises `JobError`.
"""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from actormpi.base.descriptors import process_descriptor
from benchmarks.rows import Layout

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / ".peers"
# The addresses of two network namespaces, when `network.sh` has made them.
HOSTS = os.environ.get("BENCHMARK_HOSTS", "").split()
REMOTE_SHELL = str(ROOT / "benchmarks/network.sh")
CORES = len(os.sched_getaffinity(0))
OURS, OPEN_MPI, ADAPT, MPICH = "actormpi", "Open MPI", "ADAPT", "MPICH"
COLL_SM, NO_THREAD, COMPAT = "coll/sm", "no thread", "mpi4py interface"


class JobError(Exception):
    """A job failed or hung."""


def install_peers() -> None:
    """Give mpi4py on each MPI a virtual environment of its own, unless it has one."""
    for name in ("openmpi", "mpich"):
        home = PEERS / name
        if not (home / "bin/mpiexec").exists() or not any(home.glob("lib/*/*/uvloop")):
            print(f"Installing mpi4py on {name} into {home}", flush=True)
            subprocess.run([sys.executable, "-m", "venv", home], check=True)
            packages = ["mpi4py", name, "numpy", "uvloop"]
            subprocess.run(
                [home / "bin/python", "-m", "pip", "install", "-q", *packages], check=True
            )


def peer_versions() -> str:
    folders = PEERS.glob("*/lib/*/site-packages/*mpi*.dist-info")
    return ", ".join(sorted({folder.stem.replace("-", " ") for folder in folders}))


def command(library: str, layout: Layout) -> list[str]:
    """Return the command that runs Python on every rank, given `-m MODULE` after it."""
    ranks = ["-n", str(layout.ranks)]
    oversubscribed = layout.ranks > CORES
    slots = -(-layout.ranks // 2)
    hosts = ",".join(f"{host}:{slots}" for host in HOSTS if layout.transport != "shm")
    if library in (OURS, NO_THREAD, COMPAT):
        words = [str(Path(sys.executable).with_name("actormpi")), "run", *ranks]
        words += ["--ranks-per-process", str(layout.per_process)] * (layout.per_process != 1)
        words += ["--mpi4py"] * (library == COMPAT)
        words += ["-x", "ACTORMPI_PROGRESS_THREAD=0"] * (library == NO_THREAD)
        words += ["-x", f"ACTORMPI_MEMORY_BUDGET={layout.budget}"] * bool(layout.budget)
        if layout.transport != "shm":
            words += ["--transport", "zmq" if "zmq" in layout.transport else "tcp"]
        words += ["--host", hosts, "--ssh", REMOTE_SHELL] * bool(hosts)
        return words + ["-x", "ACTORMPI_PLAINTEXT=1"] * ("plaintext" in layout.transport)
    if library == MPICH:
        home = PEERS / "mpich"
        options = "-hosts 127.0.0.1" + " -bind-to core" * (not oversubscribed)
    else:
        home = PEERS / "openmpi"
        options = "--allow-run-as-root --mca pml ob1 --mca btl "
        if layout.transport == "shm":
            options += "self,sm"
        else:
            options += f"self,tcp --mca btl_tcp_if_include {'eth0' if hosts else 'lo'}"
        if hosts:  # Each namespace would bind its first rank to the same core.
            options += f" --host {hosts} --mca plm_ssh_agent {REMOTE_SHELL}"
        unbound = oversubscribed or hosts
        options += " --oversubscribe --bind-to none" if unbound else " --use-hwthread-cpus"
        options += " --mca coll_adapt_priority 100" * (library == ADAPT)
        options += " --mca coll_sm_priority 100" * (library == COLL_SM)
    return [str(home / "bin/mpiexec"), *options.split(), *ranks, str(home / "bin/python")]


class Job:
    """One launched command. Its output goes to a file, from which errors are quoted."""

    def __init__(self, words: list[str], timeout: float) -> None:
        self.timeout = timeout
        self.output = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.process = subprocess.Popen(
            words,
            cwd=ROOT,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            stdout=self.output,
            stderr=subprocess.STDOUT,
            process_group=0,
        )

    def ended(self, seconds: float) -> bool:
        """Wait for the command's end. `Popen.wait` would poll, which blurs its timing."""
        if self.process.poll() is None:
            descriptor = process_descriptor(self.process.pid)
            select.select([descriptor], [], [], seconds)
            os.close(descriptor)
        return self.process.poll() is not None

    def stop(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self.process.poll() is None:
                os.killpg(self.process.pid, number)
                self.ended(3)

    def failure(self, what: str) -> JobError:
        self.ended(0.5)
        self.stop()
        self.output.seek(0)
        return JobError(f"{what}\n{self.output.read()[-2500:]}")

    def finish(self) -> None:
        if not self.ended(self.timeout):
            raise self.failure("hung")
        if self.process.returncode:
            raise self.failure("failed")


class Workers(Job):
    """A job of `worker.py` ranks, each connected to us."""

    def __init__(self, library: str, layout: Layout, timeout: float) -> None:
        self.ranks: list[Any] = []
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
            server.bind(address := f"{folder}/driver")
            server.listen(layout.ranks)
            server.settimeout(0.1)
            worker = ["-m", "benchmarks.worker", library, address, layout.loop]
            super().__init__(command(library, layout) + worker, timeout)
            deadline = time.monotonic() + timeout
            while len(self.ranks) < layout.ranks:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise self.failure("did not start")
                with contextlib.suppress(TimeoutError), server.accept()[0] as connection:
                    self.ranks.append(connection.makefile("rwb", buffering=0))

    def ask(self, order: object) -> list[Any]:
        """Give every rank the order, and return their answers."""
        answers, waiting = [], set(self.ranks)
        try:
            for rank in self.ranks:
                rank.write(json.dumps(order).encode() + b"\n")
            while waiting:
                ready = select.select(waiting, [], [], self.timeout)[0]
                if not ready:
                    raise self.failure("hung")
                answers += [json.loads(rank.read(4096)) for rank in ready]
                waiting -= set(ready)
        except (OSError, json.JSONDecodeError):
            raise self.failure("failed") from None
        return answers

    def close(self) -> None:
        for rank in self.ranks:
            rank.close()
        self.ended(2)
        self.stop()
