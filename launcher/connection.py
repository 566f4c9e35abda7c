"""Start the agent of one host, here or through ssh, and exchange messages with it.

Invariant: a command line holds only the interpreter's path. The program, its arguments,
the environment and the secret travel on the agent's standard input, where no shell
reads them and no other user sees them.
"""

import asyncio
import os
import shlex
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, suppress
from typing import Any

from actormpi.base.descriptors import process_descriptor
from actormpi.runtime.supervision import CHUNK_BYTES, pack, unpacker

from .host_agent import GREETING, opening
from .hosts import is_local, ssh_destination
from .job import Job

# The working directory leaves the path first, so that no file there can pass for a module of ours.
_START = (
    "import sys; sys.flags.safe_path or sys.path.pop(0); "
    "from actormpi.launcher.host_agent import main; main()"
)
_AGENT_ARGUMENTS = ("-c", _START)
# ssh takes the first value of an option, so those in `--ssh` win over these.
_SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=3")
_EXIT_WAIT_SECONDS = 2.0


class Connection:
    """The supervisor's end. Closing it ends the agent and all that it has started."""

    def __init__(self, job: Job, host: str, reads_stdin: bool, picks_port: bool) -> None:
        self.host = host
        self.local = is_local(host)
        self.stdin: int | None = -1 if reads_stdin else None
        self._writer: asyncio.StreamWriter | None = None
        self._socket, theirs = socket.socketpair()
        self._stderr, their_stderr = socket.socketpair()
        self._unsent = opening(picks_port)
        exports = {"PYTHONUNBUFFERED": "1", **job.exports}
        with ExitStack() as lent, ExitStack() as on_error:
            lent.enter_context(theirs)
            lent.enter_context(their_stderr)
            on_error.enter_context(self._socket)
            on_error.enter_context(self._stderr)
            if self.local:
                if reads_stdin:
                    self.stdin = os.dup(0)
                    lent.callback(os.close, self.stdin)
                command = [sys.executable, *_AGENT_ARGUMENTS]
                details: dict[str, Any] = {
                    "cwd": job.directory,
                    "env": {**os.environ, **exports},
                    "pass_fds": [fd for fd in (self.stdin, job.call) if fd is not None],
                }
            else:
                command, details = ssh_command(job, host), {}
                self._unsent = opening((job.directory, exports)) + self._unsent
            # In a session of its own, the agent gets the terminal's signals only through us.
            self._process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=their_stderr.fileno(),
                start_new_session=True,
                **details,
            )
            on_error.pop_all()

    def send_plan(self, plan: dict[str, Any]) -> None:
        self._write(opening(plan))

    def send(self, *fields: object) -> None:
        self._write(pack(*fields))

    def _write(self, data: bytes) -> None:
        if self._writer is None:
            self._unsent += data
        elif not self._writer.is_closing():
            self._writer.write(data)

    async def messages(self, complain: Callable[[bytes], None]) -> AsyncIterator[list[Any]]:
        """Yield the agent's messages. What it, ssh or a login shell print goes to `complain`."""
        self._stderr.setblocking(False)
        loop = asyncio.get_running_loop()
        loop.add_reader(self._stderr.fileno(), self._copy_stderr, complain)
        reader, self._writer = await asyncio.open_unix_connection(
            sock=self._socket, limit=CHUNK_BYTES
        )
        self._write(self._unsent)
        decoder = unpacker()
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            complain((await reader.readuntil(GREETING)).removesuffix(GREETING))
            while data := await reader.read(CHUNK_BYTES):
                decoder.feed(data)
                for message in decoder:
                    yield message
        self._copy_stderr(complain)

    def _copy_stderr(self, complain: Callable[[bytes], None]) -> None:
        with suppress(BlockingIOError):
            while data := self._stderr.recv(CHUNK_BYTES):
                complain(data)
            asyncio.get_running_loop().remove_reader(self._stderr.fileno())

    def hang_up(self) -> None:
        """Make the agent kill its processes and leave."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    async def close(self) -> None:
        """Hang up, and wait for the agent to have gone."""
        loop = asyncio.get_running_loop()
        self.hang_up()
        try:
            # Where SIGCHLD is ignored, the kernel has reaped an agent that has ended.
            with suppress(ProcessLookupError, TimeoutError):
                async with asyncio.timeout(_EXIT_WAIT_SECONDS):
                    await _process_end(self._process.pid)
        finally:
            loop.remove_reader(self._stderr.fileno())
            self._stderr.close()
            if self._writer is None:
                self._socket.close()
            else:
                self._writer.transport.abort()
            self._process.kill()
            self._process.wait()


async def _process_end(pid: int) -> None:
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    pidfd = process_descriptor(pid)
    loop.add_reader(pidfd, ended.set)
    try:
        await ended.wait()
    finally:
        loop.remove_reader(pidfd)
        os.close(pidfd)


def ssh_command(job: Job, host: str) -> list[str]:
    """Return the command that starts an agent on `host`."""
    options = [word for option in _SSH_OPTIONS for word in ("-o", option)]
    remote = shlex.join(["exec", job.python, *_AGENT_ARGUMENTS, "remote"])
    return [*job.ssh, "-T", *options, *ssh_destination(host), remote]
