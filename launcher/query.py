"""Find this user's jobs on this host, and ask their processes what they are doing.

`actormpi.runtime.inspect_socket` is the answering side.
"""

import os
import re
import selectors
import socket
import time
from contextlib import ExitStack, suppress

from actormpi.base.credentials import peer_credentials
from actormpi.runtime.inspect_socket import ANSWER_TIMEOUT_SECONDS, STACK_SIGNAL, Answer, address
from actormpi.runtime.supervision import CHUNK_BYTES, unpacker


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
        deadline = time.monotonic() + ANSWER_TIMEOUT_SECONDS
        while silent.get_map() and (left := deadline - time.monotonic()) > 0:
            for key, _ in silent.select(left):
                answer, decoder, _ = key.data
                data = b""
                with suppress(ConnectionError):
                    data = os.read(key.fd, CHUNK_BYTES)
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
                os.kill(answer.pid, STACK_SIGNAL)
                unfinished.append((answer, file))
        deadline = time.monotonic() + ANSWER_TIMEOUT_SECONDS
        while unfinished and time.monotonic() < deadline:
            time.sleep(0.05)
            for answer, file in list(unfinished):
                if text := file.read():
                    answer.stacks += text
                elif answer.stacks:
                    unfinished.remove((answer, file))
