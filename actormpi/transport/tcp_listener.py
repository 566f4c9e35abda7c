"""Open the connections of direct TCP streams.

One process of a pair invites the other through ZeroMQ, with a port and a random token. The other
connects and shows the token. Nothing else is read from a caller, and a token serves once. The
port is open only while an invitation is. Whatever fails here leaves the pair on ZeroMQ.
"""

import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from actormpi.base.errors import ProtocolError
from actormpi.base.events import Epoll
from actormpi.transport.bootstrap import BACKLOG, SPARE_CALLERS, is_numeric

_TOKEN_BYTES = 16
_INVITATION = struct.Struct(f"!H{_TOKEN_BYTES}s")

OnConnection = Callable[[socket.socket], object]


class StreamListener:
    """Its sockets are in `epoll`, whose owner calls `handlers[fd]()` for one that is ready."""

    def __init__(self, host: str, epoll: Epoll) -> None:
        self.handlers: dict[int, Callable[[], object]] = {}
        self.socket: socket.socket | None = None
        self._host = host
        self._epoll = epoll
        self._invited: dict[bytes, OnConnection] = {}  # By token.
        self._unproven: dict[
            socket.socket, bytearray
        ] = {}  # Oldest first, with what each has sent.

    def invite(self, on_connection: OnConnection) -> bytes:
        """Return an invitation for one peer. Raises `OSError` if no port can be opened."""
        if self.socket is None:
            self.socket = _listen(self._host)
            self._register(self.socket, self._accept)
        token = os.urandom(_TOKEN_BYTES)
        self._invited[token] = on_connection
        return _INVITATION.pack(self.socket.getsockname()[1], token)

    def withdraw(self, invitation: bytes) -> None:
        self._invited.pop(invitation[-_TOKEN_BYTES:], None)
        if not self._invited:
            self._stop_listening()

    def connect(self, host: str, invitation: bytes) -> socket.socket:
        """Start to follow an invitation. Give the socket to `release` before any other use."""
        if len(invitation) != _INVITATION.size:
            raise ProtocolError(f"an invitation of {len(invitation)} bytes is malformed")
        port, token = _INVITATION.unpack(invitation)
        family, _, _, _, address = socket.getaddrinfo(host, port, flags=socket.AI_NUMERICHOST)[0]
        connection = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        connection.connect_ex(address)
        self._register(connection, partial(self._show_token, connection, token), writing=True)
        return connection

    def release(self, connection: socket.socket) -> None:
        if self.handlers.pop(connection.fileno(), None):
            self._epoll.select(connection.fileno(), False, False)

    def disown(self) -> None:
        """In a forked child, close the sockets and leave the parent's epoll set as it is."""
        for inherited in filter(None, (self.socket, *self._unproven)):
            inherited.close()

    def _register(
        self, connection: socket.socket, handler: Callable[[], object], writing: bool = False
    ) -> None:
        connection.setblocking(False)
        self._epoll.select(connection.fileno(), not writing, writing)
        self.handlers[connection.fileno()] = handler

    def _show_token(self, connection: socket.socket, token: bytes) -> None:
        self.release(connection)
        with suppress(OSError):
            connection.send(token, socket.MSG_NOSIGNAL)

    def _accept(self) -> None:
        assert self.socket is not None
        try:
            connection, _ = self.socket.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # Such as no descriptor left. The port would stay readable for ever.
            self._stop_listening()
            return
        if len(self._unproven) >= len(self._invited) + SPARE_CALLERS:
            self._refuse(next(iter(self._unproven)))
        self._unproven[connection] = bytearray()
        self._register(connection, partial(self._read_token, connection))

    def _read_token(self, connection: socket.socket) -> None:
        token = self._unproven[connection]
        try:
            more = connection.recv(_TOKEN_BYTES - len(token))
        except BlockingIOError:
            return
        except OSError:
            more = b""
        token += more
        if on_connection := self._invited.get(bytes(token)):
            self.release(connection)
            del self._unproven[connection]
            self.withdraw(bytes(token))
            on_connection(connection)
        elif not more or len(token) == _TOKEN_BYTES:
            self._refuse(connection)

    def _refuse(self, connection: socket.socket) -> None:
        self.release(connection)
        del self._unproven[connection]
        connection.close()

    def _stop_listening(self) -> None:
        self._invited.clear()
        for connection in list(self._unproven):
            self._refuse(connection)
        if self.socket is not None:
            self.release(self.socket)
            self.socket.close()
            self.socket = None


def _listen(host: str) -> socket.socket:
    """Listen where ZeroMQ does: on one address, or for a name on all interfaces."""
    both = not is_numeric(host) and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    address = (host if is_numeric(host) else "", 0)
    return socket.create_server(address, family=family, backlog=BACKLOG, dualstack_ipv6=both)
