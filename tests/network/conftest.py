"""Start the processes of a job by hand, as a scheduler would."""

import os
import socket
import subprocess
import sys
import textwrap

import pytest

SECRET = "a secret that is long enough"
DEADLINE = 60
PREAMBLE = """
import asyncio, os, signal, socket, sys, time
import numpy as np
import actormpi as mpi
"""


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
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [*starter, sys.executable, "-u", self.script]
        self._started.append(subprocess.Popen(command, env=environment, text=True, **pipes))
        return self._started[-1]

    def start(self, size, *starter, **variables):
        """Start one process of a job."""
        job = {"SIZE": size, "COORDINATOR": self.coordinator, "SECRET": SECRET}
        return self.spawn(*starter, **(job | variables))

    def start_all(self, size, **variables):
        return [self.start(size, RANK=rank, TRANSPORT="zmq", **variables) for rank in range(size)]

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
