"""A stream of messages between two holders of the job's secret, for the bootstrap.

Invariant: nothing is decoded before it is authenticated. Until the other end has answered
a fresh challenge, only fields of fixed size are read from it. After that each message and
its length carry a code that covers their direction and their place in the stream.
Messages are not encrypted: they hold addresses, never keys.
"""

import asyncio
import hmac
import os
import socket
import struct
from typing import Any

import msgpack

from actormpi.base.credentials import peer_credentials

GREETING = b"actormpi"
_FIELD = 32  # Bytes in a challenge, and in a code.
_LENGTH = struct.Struct("!I")


class StrangerError(Exception):
    """The other end does not belong to this job. The text says what gave it away."""


def derive(secret: bytes, purpose: bytes, *parts: bytes) -> bytes:
    """Return 32 bytes that only a holder of `secret` can compute, and for no other purpose."""
    return hmac.digest(secret, b"".join((purpose, b"\0", *parts)), "sha256")


class AuthStream:
    """One end of a connection. Call `challenge` on the listening end and `answer` on the other."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader = reader
        self.writer = writer
        self._sending = self._receiving = b""  # Keys; each changes with every use.

    async def challenge(self, secret: bytes) -> None:
        """Make the caller prove `secret`, then prove it in turn."""
        self._check_user()
        ours = os.urandom(_FIELD)
        self.writer.write(GREETING + ours)
        theirs = await self.reader.readexactly(_FIELD)
        proof = await self.reader.readexactly(_FIELD)
        if not hmac.compare_digest(proof, derive(secret, b"caller", ours, theirs)):
            self.writer.write(bytes(_FIELD))  # A false proof, so that the caller stops retrying.
            raise StrangerError("it has another secret")
        self.writer.write(derive(secret, b"listener", ours, theirs))
        self._sending = derive(secret, b"to caller", ours, theirs)
        self._receiving = derive(secret, b"to listener", ours, theirs)

    async def answer(self, secret: bytes) -> None:
        """Prove `secret` to the listener, and make it prove the same."""
        self._check_user()
        if await self.reader.readexactly(len(GREETING)) != GREETING:
            raise StrangerError("it is some other program. Choose another port")
        theirs = await self.reader.readexactly(_FIELD)
        ours = os.urandom(_FIELD)
        self.writer.write(ours + derive(secret, b"caller", theirs, ours))
        proof = await self.reader.readexactly(_FIELD)
        if not hmac.compare_digest(proof, derive(secret, b"listener", theirs, ours)):
            raise StrangerError("it has another secret. Give all processes the same one")
        self._sending = derive(secret, b"to listener", theirs, ours)
        self._receiving = derive(secret, b"to caller", theirs, ours)

    def send(self, message: object) -> None:
        """Queue one message."""
        body = msgpack.packb(message)
        for part in (_LENGTH.pack(len(body)), body):
            self.writer.write(part + derive(self._sending, b"code", part))
            self._sending = derive(self._sending, b"next")

    async def receive(self) -> Any:
        """Return the next message."""
        (length,) = _LENGTH.unpack(await self._read(_LENGTH.size))
        return msgpack.unpackb(await self._read(length), strict_map_key=False)

    async def _read(self, size: int) -> bytes:
        part = await self.reader.readexactly(size)
        code = await self.reader.readexactly(_FIELD)
        if not hmac.compare_digest(code, derive(self._receiving, b"code", part)):
            raise StrangerError("its message was altered on the way")
        self._receiving = derive(self._receiving, b"next")
        return part

    def _check_user(self) -> None:
        # An abstract socket has no permissions, and a one-host job may have no secret.
        connection = self.writer.get_extra_info("socket")
        if connection.family == socket.AF_UNIX and not peer_credentials(connection).ours:
            raise StrangerError("it belongs to another user")
