"""The socket on which a process of a job can be asked what it is doing, and the asking.

A process whose loop runs answers for itself. One that computes cannot, so the asker
sends a signal, and `faulthandler` writes the stacks into a file in memory: that needs
neither a thread nor the GIL.

Invariant: both ends check that the other belongs to the same user.
"""

import atexit
import faulthandler
import os
import re
import selectors
import signal
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from actormpi.base.credentials import peer_credentials
from actormpi.base.descriptors import memory_file
from actormpi.runtime.supervision import PIECE, pack, unpacker

# Its default action is to do nothing, so it cannot harm a process that is past answering.
_STACK_SIGNAL = signal.SIGURG
_PATIENCE = 1.0


@dataclass
class Answer:
    """What one process said (`ranks`), or else where it was found (`stacks`)."""

    pid: int
    first: int | None
    count: int
    ranks: list[dict[str, Any]] | None = None
    stacks: str = ""


def address(*parts: object) -> str:
    """Return the abstract socket address of this user's that is made of `parts`."""
    return "\0" + "/".join(map(str, ("actormpi", os.geteuid(), *parts)))


def listed(kind: str) -> list[list[str]]:
    """Return the parts, after `kind`, of this user's addresses on this host."""
    prefix = re.escape("@" + address(kind)[1:])
    with open("/proc/net/unix", errors="replace") as table:
        names = set(re.findall(rf" {prefix}/(.+)", table.read()))
    return [name.split("/") for name in sorted(names)]


def connect(*parts: object) -> tuple[socket.socket, int] | None:
    """Return a connection and the process behind it, if it is this user's."""
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    if connection.connect_ex(address(*parts)) == 0:
        peer = peer_credentials(connection)
        if peer.ours and peer.pid:
            return connection, peer.pid
    connection.close()
    return None


class InspectServer:
    """This process's socket. Its name says which ranks live here, and where stacks are written."""

    current: "InspectServer | None" = None

    def __init__(self, job: str, first: int | None, count: int) -> None:
        InspectServer.close()
        InspectServer.current = self
        self._stacks = memory_file("actormpi-stacks")
        faulthandler.register(_STACK_SIGNAL, self._stacks, chain=True)
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        parts = (job, os.getpid(), first, count, self._stacks, os.urandom(4).hex())
        self.socket.bind(address("process", *parts))
        self.socket.listen(socket.SOMAXCONN)

    def answer(self, describe: Callable[[], list[dict[str, Any]]]) -> None:
        """Serve one asker, who may long since have given up."""
        with suppress(OSError), self.socket.accept()[0] as asker:
            if peer_credentials(asker).ours:
                asker.settimeout(_PATIENCE)
                asker.sendall(pack(*describe()), socket.MSG_NOSIGNAL)

    @staticmethod
    def close() -> None:
        if door := InspectServer.current:
            InspectServer.current = None
            faulthandler.unregister(_STACK_SIGNAL)
            os.close(door._stacks)
            door.socket.close()


os.register_at_fork(after_in_child=InspectServer.close)
atexit.register(InspectServer.close)


def query_job(job: str) -> list[Answer]:
    """Ask every process of `job` on this host. This blocks for two seconds at most."""
    answers = []
    with selectors.DefaultSelector() as silent, ExitStack() as connections:
        for parts in listed("process"):
            if parts[0] == job and (opened := connect("process", *parts)):
                connection, pid = opened
                _, _, first, count, stacks, _ = parts
                answers.append(Answer(pid, None if first == "None" else int(first), int(count)))
                details = (answers[-1], unpacker(), f"/proc/{pid}/fd/{stacks}")
                silent.register(
                    connections.enter_context(connection), selectors.EVENT_READ, details
                )
        deadline = time.monotonic() + _PATIENCE
        while silent.get_map() and (left := deadline - time.monotonic()) > 0:
            for key, _ in silent.select(left):
                answer, decoder, _ = key.data
                data = b""
                with suppress(ConnectionError):
                    data = os.read(key.fd, PIECE)
                decoder.feed(data)
                answer.ranks = next(decoder, None)
                if answer.ranks is not None or not data:
                    silent.unregister(key.fileobj)
        _collect_stacks([(key.data[0], key.data[2]) for key in silent.get_map().values()])
    return answers


def _collect_stacks(silent: list[tuple[Answer, str]]) -> None:
    with ExitStack() as files:
        unfinished = []
        for answer, path in silent:
            with suppress(OSError):
                file = files.enter_context(open(path, errors="replace"))
                file.seek(0, os.SEEK_END)
                os.kill(answer.pid, _STACK_SIGNAL)
                unfinished.append((answer, file))
        deadline = time.monotonic() + _PATIENCE
        while unfinished and time.monotonic() < deadline:
            time.sleep(0.05)
            for answer, file in list(unfinished):
                if text := file.read():
                    answer.stacks += text
                elif answer.stacks:
                    unfinished.remove((answer, file))
