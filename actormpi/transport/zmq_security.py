"""Admit only the job's own processes to a ZeroMQ listener.

Every credential is derived from the job's secret and from the listener's random salt, so
it opens one listener of one run. With CURVE a caller proves a key and all is encrypted.
In plaintext it shows a password, which is good for one connection only.
"""

import hmac
import threading
from contextlib import suppress
from typing import Any

import zmq
from zmq.utils import z85

from actormpi.base.errors import MPIError
from actormpi.transport.handshake import derive

_DOMAIN = b"actormpi"
_ZAP = "inproc://zeromq.zap.01"


class Keys:
    """The credentials of one listener, as it and its callers compute them."""

    def __init__(self, secret: bytes, salt: bytes, plaintext: bool) -> None:
        if not plaintext and not zmq.has("curve"):
            raise MPIError(
                "this libzmq was built without CURVE, so it cannot encrypt. Install pyzmq's "
                "wheel, or on a trusted network set ACTORMPI_PLAINTEXT=1."
            )
        self._secret = secret
        self._salt = salt
        self._plaintext = plaintext
        self._used_passwords: set[bytes] = set()

    def protect(self, listener: zmq.Socket[bytes]) -> None:
        """Set up a socket that is about to bind. `serve_zap` must be running already."""
        # Without both of these, libzmq admits any caller when it finds no ZAP handler.
        listener.zap_domain = _DOMAIN
        listener.zap_enforce_domain = True
        if self._plaintext:
            listener.plain_server = True
        else:
            listener.curve_server = True
            listener.curve_secretkey = self._key(b"listener key")

    def authenticate(self, caller: zmq.Socket[bytes], rank: int) -> None:
        """Set up a socket with which the process of `rank` is about to connect."""
        if self._plaintext:
            name = str(rank).encode()
            caller.plain_username = name
            caller.plain_password = self._key(b"password", name)
        else:
            caller.curve_serverkey = zmq.curve_public(self._key(b"listener key"))
            caller.curve_secretkey = self._key(b"caller key")
            caller.curve_publickey = zmq.curve_public(self._key(b"caller key"))

    def admits(self, mechanism: bytes, credentials: list[bytes]) -> bool:
        """Decide on a caller, from the last fields of its ZAP request."""
        if mechanism != (b"PLAIN" if self._plaintext else b"CURVE"):
            return False
        if not self._plaintext:
            allowed = z85.decode(zmq.curve_public(self._key(b"caller key")))
            return hmac.compare_digest(credentials[0], allowed)
        name, password = credentials
        if name in self._used_passwords or not hmac.compare_digest(
            password, self._key(b"password", name)
        ):
            return False
        self._used_passwords.add(name)
        return True

    def _key(self, purpose: bytes, name: bytes = b"") -> bytes:
        key: bytes = z85.encode(derive(self._secret, purpose, self._salt, name))
        return key


def serve_zap(context: zmq.Context[Any], keys: Keys) -> None:
    """Answer libzmq's questions until `context` ends; in a thread, since the rank may compute."""
    handler = context.socket(zmq.REP)
    handler.linger = 0
    handler.bind(_ZAP)

    def serve() -> None:
        with handler, suppress(zmq.ContextTerminated):
            while True:
                version, request, _, _, _, mechanism, *credentials = handler.recv_multipart()
                status = b"200" if keys.admits(mechanism, credentials) else b"400"
                handler.send_multipart([version, request, status, b"", b"", b""])

    threading.Thread(target=serve, name="actormpi ZAP", daemon=True).start()
