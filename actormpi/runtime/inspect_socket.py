"""The socket on which a process of a job can be asked what it is doing.

A process whose loop runs answers for itself. One that computes cannot, so the client
sends a signal, and `faulthandler` writes the stacks into a file in memory: that needs
neither a thread nor the GIL.

Invariant: both ends check that the other belongs to the same user.
"""

import atexit
import faulthandler
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from actormpi.base.credentials import peer_credentials
from actormpi.base.descriptors import memory_file
from actormpi.runtime.supervision import pack

# SIGURG is ignored by default, so it cannot harm a process that has removed its handler.
STACK_SIGNAL = signal.SIGURG
ANSWER_TIMEOUT_SECONDS = 1.0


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


class InspectServer:
    """This process's socket. Its name says which ranks live here, and where stacks are written."""

    current: "InspectServer | None" = None

    def __init__(self, job: str, first: int | None, count: int) -> None:
        InspectServer.close()
        InspectServer.current = self
        self._stacks = memory_file("actormpi-stacks")
        faulthandler.register(STACK_SIGNAL, self._stacks, chain=True)
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        parts = (job, os.getpid(), first, count, self._stacks, os.urandom(4).hex())
        self.socket.bind(address("process", *parts))
        self.socket.listen(socket.SOMAXCONN)

    def answer(self, describe: Callable[[], list[dict[str, Any]]]) -> None:
        """Serve one client, who may long since have given up."""
        with suppress(OSError), self.socket.accept()[0] as client:
            if peer_credentials(client).ours:
                client.settimeout(ANSWER_TIMEOUT_SECONDS)
                client.sendall(pack(*describe()), socket.MSG_NOSIGNAL)

    @staticmethod
    def close() -> None:
        if server := InspectServer.current:
            InspectServer.current = None
            faulthandler.unregister(STACK_SIGNAL)
            os.close(server._stacks)
            server.socket.close()


os.register_at_fork(after_in_child=InspectServer.close)
atexit.register(InspectServer.close)
