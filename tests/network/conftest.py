"""Start the processes of a job by hand, as a scheduler would."""

import os
import shutil
import socket
import subprocess
import sys
import textwrap
from contextlib import ExitStack

import pytest

SECRET = "a secret that is long enough"
DEADLINE = 60
PREAMBLE = '''
import asyncio, os, signal, socket, sys, time
import numpy as np
import actormpi as mpi

def link_to(comm, rank):
    return comm.session._actor.node.routes[rank]

async def open_streams(comm):
    """Talk until each pair that can have a direct stream uses it."""
    others = [rank for rank in range(comm.size) if rank != comm.rank]
    while await comm.allreduce(sum(not getattr(link_to(comm, r), "reader", 1) for r in others)):
        for step in range(1, comm.size):
            await comm.sendrecv(0, (comm.rank + step) % comm.size)
    await comm.barrier()
'''


class Cluster:
    """Runs one program as processes that end with the test."""

    def __init__(self, folder):
        self.script = folder / "app.py"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
        self._started = []

    def program(self, body):
        """Write a program whose ranks run `body`."""
        main = textwrap.indent(textwrap.dedent(body), "    ")
        self.script.write_text(f"{PREAMBLE}\nasync def main(comm):\n{main}\nmpi.run(main)\n")

    def spawn(self, *starter, **variables):
        """Start the program under `starter`, with `ACTORMPI_` before each variable's name."""
        environment = os.environ | {f"ACTORMPI_{k}": str(v) for k, v in variables.items()}
        # Hydra complains if its input ends only after its ranks have.
        stdin = subprocess.DEVNULL if "mpiexec" in str(starter) else subprocess.PIPE
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [*starter, sys.executable, "-u", self.script]
        self._started.append(subprocess.Popen(command, env=environment, text=True, **pipes))
        return self._started[-1]

    def start(self, size, *starter, **variables):
        """Start one process of a job."""
        job = {"SIZE": size, "COORDINATOR": self.coordinator, "SECRET": SECRET}
        return self.spawn(*starter, **(job | variables))

    def start_all(self, size, **variables):
        variables = {"TRANSPORT": "zmq", **variables}
        return [self.start(size, RANK=rank, **variables) for rank in range(size)]

    def output(self, process, stdin=None):
        """Return what a process printed. It must succeed without a warning."""
        stdout, stderr = process.communicate(stdin, timeout=DEADLINE)
        assert (process.returncode, stderr) == (0, ""), stdout + stderr
        return stdout.strip()

    def complaint(self, process):
        """Return the errors of a process that must fail."""
        _, stderr = process.communicate(timeout=DEADLINE)
        assert process.returncode != 0
        return stderr

    def close(self):
        for process in self._started:
            with process:
                process.kill()


@pytest.fixture
def cluster(tmp_path):
    made = Cluster(tmp_path)
    yield made
    made.close()


class Hosts(list):
    """For each host, the words that start a command there."""

    def run(self, host, command):
        done = subprocess.run([*self[host], "sh", "-ec", command], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def need(self, program):
        if not shutil.which(program):
            pytest.skip(f"needs {program}")

    def add_firewall(self, host, rule):
        """Have the host treat arriving packets by a rule of nftables."""
        self.need("nft")
        chain = "chain input { type filter hook input priority 0; " + rule + "; }"
        self.run(host, f"nft 'table inet test {{ {chain}; }}'")

    def limit_rate(self, rate):
        for host in range(len(self)):
            self.run(host, f"tc qdisc add dev eth0 root tbf rate {rate} burst 16k latency 100ms")


def namespaces(stack, count):
    names = [f"actormpi-{os.getpid()}-{number}" for number in range(count)]
    for name in names:
        if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name]).returncode:
            pytest.skip("needs iproute2, and the right to make network namespaces")
        stack.callback(subprocess.run, ["ip", "netns", "delete", name])
    return names, Hosts(["ip", "netns", "exec", name] for name in names)


@pytest.fixture
def hosts():
    """Two hosts. On eth0 they are 10.0.0.1 and .2, or fd00::1 and ::2; on eth1, 10.0.1.1 and .2."""
    with ExitStack() as stack:
        names, hosts = namespaces(stack, 2)
        for cable in ("eth0", "eth1"):
            hosts.run(0, f"ip link add {cable} type veth peer name {cable} netns {names[1]}")
        for host in (0, 1):
            hosts.run(
                host,
                f"""ip address add 10.0.0.{host + 1}/24 dev eth0
                ip address add fd00::{host + 1}/64 dev eth0 nodad
                ip address add 10.0.1.{host + 1}/24 dev eth1
                for device in lo eth0 eth1; do ip link set $device up; done""",
            )
        yield hosts


@pytest.fixture
def three_hosts():
    """10.0.0.1 to 10.0.0.3, on a bridge in the first."""
    with ExitStack() as stack:
        names, hosts = namespaces(stack, 3)
        hosts.run(0, "ip link add eth0 type bridge")
        for host in (1, 2):
            peer = f"peer name eth0 netns {names[host]}"
            hosts.run(0, f"ip link add to{host} master eth0 up type veth {peer}")
        for host in range(3):
            hosts.run(host, f"ip address add 10.0.0.{host + 1}/24 dev eth0")
            hosts.run(host, "ip link set eth0 up; ip link set lo up")
        yield hosts
