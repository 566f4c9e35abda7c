"""Link the processes of one host, each pair over an abstract Unix socket and a memfd.

Neither has a name in the file system, so nothing outlives the processes. The pages of a
ring are only touched, and so only exist, once the pair talks.

    caller    its first rank, the rings' capacity, the listener's token; the rings, its arenas
    listener  one byte; its arenas

Without root's capabilities, all of a user's descriptors in flight count against the sender's
`ulimit -n`. So a process makes one call at a time, and answers others meanwhile.
"""

import asyncio
import errno
import os
import resource
import secrets
import socket
import struct
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple, TypeVar

from actormpi.base.arena import own_file
from actormpi.base.arena_file import ArenaFile
from actormpi.base.credentials import peer_credentials
from actormpi.base.descriptors import limits_named, sealed_memory
from actormpi.base.errors import RankFailedError, name_ranks
from actormpi.base.native import Mapping
from actormpi.transport.direct import DirectLink, shared_size
from actormpi.transport.environment import allow_descriptors
from actormpi.transport.link import Hub
from actormpi.transport.placement import Placement
from actormpi.transport.policy import RING_MIN_BYTES, PathPolicy, ring_capacity

GREETING_TIMEOUT_S = 10
# Between calls, while the user's other programs have too many descriptors in flight.
RETRY_PAUSES_S = [0.002 * 2**attempt for attempt in range(12)]
_GREETING = struct.Struct("QQ16s")
T = TypeVar("T")


class Neighbour(NamedTuple):
    ranks: range
    name: str  # The socket that the process listens on.
    token: bytes  # Known only to the job, through the bootstrap.


class ShmListener:
    """Listens for this host's other processes until all are linked."""

    def __init__(self) -> None:
        self.name = f"actormpi-{secrets.token_hex(12)}"
        self.token = secrets.token_bytes(16)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        self._listener.bind(f"\0{self.name}")
        self._listener.listen(socket.SOMAXCONN)

    def close(self) -> None:
        self._listener.close()

    async def link(
        self, hub: Hub, mine: range, others: Sequence[Neighbour], placement: Placement, copy: str
    ) -> list[DirectLink]:
        """Call each process with lower ranks, and answer those with higher ones."""
        self._hub, self._mine = hub, mine
        self._policy = copy, placement.oversubscribed
        self._links: list[DirectLink] = []
        capacity = ring_capacity(
            len(others) + 1, placement.hosts[mine.start] in placement.oversubscribed_hosts
        )
        file_limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
        while 0 <= file_limit < shared_size(capacity) and capacity > RING_MIN_BYTES:
            capacity //= 2
        allow_descriptors(2 * len(others))
        lower = [other for other in reversed(others) if other.ranks.start < mine.start]
        higher = {o.ranks.start: o.ranks for o in others if o.ranks.start > mine.start}
        tasks = [
            asyncio.ensure_future(work)
            for work in (self._call_all(lower, capacity), self._answer_all(higher))
        ]
        try:
            with limits_named(f"link the {len(others) + 1} processes of this host"):
                await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        return sorted(self._links, key=lambda link: link.first)

    async def _call_all(self, others: list[Neighbour], capacity: int) -> None:
        for other in others:
            for pause in RETRY_PAUSES_S:
                try:
                    if await self._call(other, capacity):
                        break
                except ConnectionError as error:
                    message = f"{name_ranks(other.ranks)} ended while the job was starting: {error}"
                    raise RankFailedError(message, other.ranks) from error
                await asyncio.sleep(pause)
            else:
                raise OSError(errno.ETOOMANYREFS, os.strerror(errno.ETOOMANYREFS))

    async def _call(self, other: Neighbour, capacity: int) -> bool:
        """Link to a process. False: one end could not send its descriptors just now."""
        with ExitStack() as cleanup:
            connection = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            connection.connect(f"\0{other.name}")
            connection.setblocking(False)
            if not peer_credentials(connection).ours:
                raise ConnectionRefusedError("its socket now belongs to another user")
            rings = sealed_memory(shared_size(capacity))
            cleanup.callback(os.close, rings)
            greeting = _GREETING.pack(self._mine.start, capacity, other.token)
            if not _send(connection, greeting, [rings, own_file().fd]):
                return False
            _, fds = await _receive(connection, cleanup)
            if fds:
                self._add_link(other.ranks, connection, rings, capacity, fds[0])
            return bool(fds)

    async def _answer_all(self, expected: dict[int, range]) -> None:
        while expected:
            connection, _ = await _when_ready(self._listener, self._listener.accept)
            with ExitStack() as cleanup, suppress(ConnectionError, TimeoutError):
                cleanup.enter_context(connection)
                connection.setblocking(False)
                if not peer_credentials(connection).ours:
                    continue
                async with asyncio.timeout(GREETING_TIMEOUT_S):
                    greeting, fds = await _receive(connection, cleanup)
                first, capacity, token = _GREETING.unpack(greeting.ljust(_GREETING.size))
                known = secrets.compare_digest(token, self.token) and first in expected
                if known and len(fds) == 2 and _send(connection, b"!", [own_file().fd]):
                    self._add_link(expected.pop(first), connection, fds[0], capacity, fds[1])

    def _add_link(
        self, ranks: range, connection: socket.socket, rings: int, capacity: int, arenas: int
    ) -> None:
        memory = Mapping(rings, shared_size(capacity))
        lower = self._mine.start < ranks.start
        theirs, policy = ArenaFile(os.dup(arenas)), PathPolicy(*self._policy)
        kept = socket.socket(fileno=connection.detach())
        kept.setblocking(False)
        link = DirectLink(self._hub, ranks, kept, memory, capacity, lower, theirs, policy)
        self._links.append(link)


def _send(connection: socket.socket, message: bytes, fds: list[int]) -> bool:
    """Send descriptors. If too many are in flight, send the message bare and return False."""
    try:
        socket.send_fds(connection, [message], fds)
    except OSError as error:
        if error.errno != errno.ETOOMANYREFS:
            raise
        connection.send(message)
        return False
    return True


async def _receive(connection: socket.socket, cleanup: ExitStack) -> tuple[bytes, list[int]]:
    """Return the next message and its descriptors, which `cleanup` closes."""
    read = partial(socket.recv_fds, connection, _GREETING.size, 2)
    message, fds, flags, _ = await _when_ready(connection, read)
    for fd in fds:
        cleanup.callback(os.close, fd)
    if flags & socket.MSG_CTRUNC and len(fds) < 2:  # The kernel had no room for one of them.
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    if not message:
        raise ConnectionResetError("it has hung up")
    return message, fds


async def _when_ready(source: socket.socket, read: Callable[[], T]) -> T:
    loop, fd = asyncio.get_running_loop(), source.fileno()
    while True:
        try:
            return read()
        except BlockingIOError:
            readable = asyncio.Event()
        loop.add_reader(fd, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(fd)
