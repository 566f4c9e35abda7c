"""Learn from the kernel who holds the other end of a Unix socket."""

import os
import socket
import struct
from typing import NamedTuple

_LAYOUT = struct.Struct("iII")


class Credentials(NamedTuple):
    pid: int  # As this process numbers it; 0 if it is in a pid namespace that we cannot see.
    uid: int
    gid: int

    @property
    def ours(self) -> bool:
        return self.uid == os.geteuid()


def peer_credentials(connection: socket.socket) -> Credentials:
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _LAYOUT.size)
    return Credentials(*_LAYOUT.unpack(raw))
