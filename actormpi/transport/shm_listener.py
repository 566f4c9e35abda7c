"""Link the processes of one host, each pair over an abstract Unix socket and a memfd.

Neither has a name in the file system, so nothing outlives the processes. The pages of a
ring are only touched, and so only exist, once the pair talks.
"""

import asyncio
import os
import secrets
import socket
import struct
from collections.abc import Sequence
from typing import NamedTuple

from actormpi.base.credentials import peer_credentials
from actormpi.base.descriptors import sealed_memory
from actormpi.base.errors import RankFailedError, name_ranks
from actormpi.transport.direct import DirectLink, shared_size
from actormpi.transport.link import Hub

# A ring larger than a core's own cache moves bulk data twice as fast: by the time a line is
# written again it has left the reader's cache, and need not be taken from there.
LARGEST_RING = 2 << 20
CROWDED_RING = 256 << 10  # Processes that take turns on a core do best if it all stays cached.
SMALLEST_RING = 64 << 10
RING_BUDGET = 128 << 20  # For all rings of a host, as far as the smallest size allows.
_GREETING = struct.Struct("Q16s")


class Neighbour(NamedTuple):
    ranks: range
    name: str  # The socket that the process listens on.
    token: bytes  # Known only to the job, through the rendezvous.


def ring_capacity(processes: int, oversubscribed: bool) -> int:
    share = RING_BUDGET // processes**2
    return min(
        max(1 << share.bit_length() >> 1, SMALLEST_RING),
        CROWDED_RING if oversubscribed else LARGEST_RING,
    )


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
        self, hub: Hub, mine: range, others: Sequence[Neighbour], oversubscribed: bool
    ) -> list[DirectLink]:
        """Call on each process with lower ranks, and let in those with higher ones."""
        capacity = ring_capacity(len(others) + 1, oversubscribed)
        links = [_call(hub, mine, n, capacity) for n in others if n.ranks.start < mine.start]
        expected = {n.ranks.start: n.ranks for n in others if n.ranks.start > mine.start}
        while expected:
            connection, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            first, fds = await self._greeting(connection)
            if first in expected and len(fds) == 1:
                ranks, pid = expected.pop(first), peer_credentials(connection).pid
                links.append(DirectLink(hub, ranks, connection, fds[0], capacity, True, pid))
            else:
                connection.close()
            for fd in fds:
                os.close(fd)
        return links

    async def _greeting(self, connection: socket.socket) -> tuple[int | None, list[int]]:
        """Return the caller's first rank, None for a stranger, and the descriptors it sent."""
        connection.setblocking(False)
        deadline = asyncio.get_running_loop().time() + 10
        while peer_credentials(connection).ours:
            try:
                data, fds, _, _ = socket.recv_fds(connection, _GREETING.size, 1)
            except BlockingIOError:
                if asyncio.get_running_loop().time() > deadline:
                    break
                await asyncio.sleep(0.001)
            else:
                first, token = _GREETING.unpack(data.ljust(_GREETING.size))
                return first if secrets.compare_digest(token, self.token) else None, fds
        return None, []


def _call(hub: Hub, mine: range, other: Neighbour, capacity: int) -> DirectLink:
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    fd = sealed_memory(shared_size(capacity))
    try:
        connection.connect(f"\0{other.name}")
        peer = peer_credentials(connection)
        if not peer.ours:
            raise ConnectionRefusedError("its socket now belongs to another user")
        socket.send_fds(connection, [_GREETING.pack(mine.start, other.token)], [fd])
        connection.setblocking(False)
        return DirectLink(hub, other.ranks, connection, fd, capacity, False, peer.pid)
    except ConnectionError as error:
        connection.close()
        raise RankFailedError(
            f"{name_ranks(other.ranks)} ended while the job was starting: {error}", other.ranks
        ) from error
    finally:
        os.close(fd)
