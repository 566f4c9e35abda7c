"""Seal the records of one direction of a stream with AES-256-GCM. No I/O happens here.

Both ends start from one random key, and count the texts. The count is the nonce, so a text that
is replayed, reordered or left out does not verify. The record's lengths are the associated data.
Well before AES-GCM's limit of 2**38.5 bytes (RFC 8446, section 5.5), both derive the next key.
"""

from __future__ import annotations

from typing import Any

import cython
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from actormpi.base.errors import ProtocolError
from actormpi.transport.handshake import derive

KEY_BYTES = 32
TAG_BYTES = 16
KEY_MAX_BYTES = 1 << 36
# The RFC counts records of 16 KiB, so a shorter text counts as one of those.
COUNTED_MIN_BYTES = cython.declare(cython.Py_ssize_t, 16 << 10)


class Cipher:
    """One end of one direction: it only seals, or only opens. All arguments are buffers."""

    key: bytes
    encrypt: Any
    decrypt: Any
    nonce: bytearray
    count: cython.size_t
    bytes_left: cython.Py_ssize_t  # Until the next key.

    def __init__(self, key: bytes) -> None:
        self._use(key)

    def seal(self, lengths: Any, text: Any, sealed: Any) -> cython.int:
        """Fill `sealed`, which is `TAG_BYTES` longer than `text`."""
        self.encrypt(self.nonce, text, lengths, sealed)
        return self._advance(len(text))

    def open(self, lengths: Any, sealed: Any, text: Any) -> cython.int:
        """Fill `text`, or raise `ProtocolError` and leave zeros there."""
        try:
            self.decrypt(self.nonce, sealed, lengths, text)
        except InvalidTag:
            text[:] = bytes(len(text))
            raise ProtocolError("a record was altered, replayed or reordered on the way") from None
        return self._advance(len(text))

    def _use(self, key: bytes) -> cython.int:
        cipher = AESGCM(key)
        self.key, self.encrypt, self.decrypt = key, cipher.encrypt_into, cipher.decrypt_into
        self.nonce, self.count, self.bytes_left = bytearray(12), 0, KEY_MAX_BYTES
        return 0

    def _advance(self, nbytes: cython.Py_ssize_t) -> cython.int:
        self.bytes_left -= max(nbytes, COUNTED_MIN_BYTES)
        if self.bytes_left <= 0:
            return self._use(derive(self.key, b"next stream key"))
        self.count += 1
        index: cython.int
        for index in range(8):
            self.nonce[index] = self.count >> 8 * index & 255
        return 0
