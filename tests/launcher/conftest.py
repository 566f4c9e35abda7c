"""Run the real `actormpi` command on scripts that a test writes."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

DEADLINE = 60


class Command:
    """The `actormpi` command in a scratch folder. What it starts ends with the test."""

    def __init__(self, folder):
        self.folder = folder
        self.prefix = []
        self._started = []

    def script(self, source, name="app.py"):
        (self.folder / name).write_text(textwrap.dedent(source))
        return name

    def ranks(self, body, name="app.py", top=""):
        """Write a program whose ranks run `body`."""
        imports = "import asyncio, os, signal, sys, time\nimport actormpi as mpi\n"
        main = "async def main(comm):\n" + textwrap.indent(textwrap.dedent(body), "    ")
        return self.script(f"{imports}{textwrap.dedent(top)}\n{main}\nmpi.run(main)\n", name)

    def start(self, *arguments, env=None, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [*self.prefix, sys.executable, "-m", "actormpi", *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            **{"text": True, **pipes, **options},
        )
        return self.adopt(process)

    def adopt(self, process):
        self._started.append(process)
        return process

    def finish(self, process, stdin=None):
        stdout, stderr = process.communicate(stdin, timeout=DEADLINE)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def __call__(self, *arguments, input=None, **options):
        return self.finish(self.start(*arguments, **options), input)

    def lines(self, *arguments, **options):
        """Return the sorted output of a run that must succeed."""
        result = self(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return sorted(result.stdout.splitlines())

    def await_end_of(self, pids):
        deadline = time.monotonic() + DEADLINE
        while living := [pid for pid in pids if _alive(pid)]:
            assert time.monotonic() < deadline, f"{living} outlived the job"
            time.sleep(0.02)

    def close(self):
        for process in self._started:
            with process:
                process.kill()


def _alive(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture
def cli(tmp_path):
    command = Command(tmp_path)
    yield command
    command.close()
