"""`MPI.pickle`, and the bodies of the messages that carry objects.

A body is always one pickle, since programs also receive it as bytes and load it themselves.
To spare large arrays any copy, such a pickle is then a call of `rebuild` on the true pickle and
the arrays' bytes. Its parts are sent from where they lie, and `unpack` takes views of them.
"""

from __future__ import annotations

import pickle as standard
import struct
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import array_address
from cython.cimports.actormpi.base.payload import of_array, of_bytes, of_parts

from actormpi.base.payload import Payload
from actormpi.compat.memory import buffer

UNCOPIED_MIN_BYTES = cython.declare(cython.Py_ssize_t, 32 << 10)
_ALIGNMENT = 64
_OPENING = b"\x80\x05" + standard.GLOBAL + b"actormpi.compat.pickling\nrebuild\n" + standard.MARK
_CLOSING = standard.TUPLE + standard.REDUCE + standard.STOP
_LENGTH = struct.Struct("<cQ")
_BYTE_VECTOR = np.dtype(np.uint8).num  # As the form of a payload.
_dumps, _loads = standard.dumps, standard.loads


class Pickle:
    """How objects become bytes. Call `MPI.pickle.__init__(dumps, loads)` to change that."""

    _dumps: Any  # None stands for the standard one.
    _loads: Any
    _protocol: Any
    _threshold: cython.Py_ssize_t

    def __init__(
        self, dumps: Any = None, loads: Any = None, protocol: Any = None, threshold: Any = None
    ) -> None:
        self._dumps, self._loads = None if dumps is _dumps else dumps, loads or _loads
        self.PROTOCOL, self.THRESHOLD = protocol, threshold

    @property
    def PROTOCOL(self) -> Any:
        return self._protocol

    @PROTOCOL.setter
    def PROTOCOL(self, protocol: Any) -> None:
        default = protocol is None and self._dumps is None
        self._protocol = standard.HIGHEST_PROTOCOL if default else protocol

    @property
    def THRESHOLD(self) -> Any:
        """The bytes from which `dumps_oob` keeps a buffer apart."""
        return self._threshold

    @THRESHOLD.setter
    def THRESHOLD(self, threshold: Any) -> None:
        self._threshold = UNCOPIED_MIN_BYTES if threshold is None else threshold

    def dumps(self, obj: Any) -> Any:
        dumps = self._dumps or _dumps
        return dumps(obj) if self._protocol is None else dumps(obj, self._protocol)

    def loads(self, data: Any) -> Any:
        return self._loads(data)

    def dumps_oob(self, obj: Any) -> Any:
        apart: _Apart = _Apart.__new__(_Apart)
        apart.threshold = self._threshold
        data = (self._dumps or _dumps)(obj, 5, buffer_callback=apart)
        return data, [buffer(view) for view in apart.views or ()]

    def loads_oob(self, data: Any, buffers: Any) -> Any:
        return self._loads(data, buffers=buffers)


pickle = Pickle()
_pickle = cython.declare(Pickle, pickle)


@cython.freelist(4)
@cython.cclass
class _Apart:
    """The `buffer_callback` that keeps large buffers out of a pickle."""

    threshold: cython.Py_ssize_t
    views: list[Any] | None

    def __call__(self, offered: Any) -> Any:
        view = offered.raw()
        if view.nbytes < self.threshold:
            return True
        self.views = self.views or []
        self.views.append(view)
        return False


class _Bytes:
    """Has large `bytes` pickled as an array is, which spares the sender a copy."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> Any:
        return bytes, (standard.PickleBuffer(self.value),)


def pack(value: Any, borrow: cython.bint) -> Any:
    """Return the body for an object. With `borrow`, it may refer to the object's arrays."""
    if _pickle._dumps is not None or _pickle._protocol != 5:
        return bytes(_pickle.dumps(value))
    if value is None or type(value) in (int, float, str):
        return _dumps(value, 5)
    if type(value) is bytes and len(value) >= UNCOPIED_MIN_BYTES:
        value = _Bytes(value)
    apart: _Apart = _Apart.__new__(_Apart)
    apart.threshold = UNCOPIED_MIN_BYTES
    data = _dumps(value, 5, buffer_callback=apart)
    return data if apart.views is None else _join([data, *apart.views], borrow)


@cython.cfunc
def _join(pieces: list[Any], borrow: cython.bint) -> Any:
    parts, opening, offset = [], _OPENING, 0
    for piece in pieces:
        # Bytes that are pushed and popped again bring the piece to an aligned place.
        padding = -(offset + len(opening) + 3 + _LENGTH.size) % _ALIGNMENT
        opening += standard.SHORT_BINBYTES + bytes([padding]) + bytes(padding) + standard.POP
        opening += _LENGTH.pack(standard.BYTEARRAY8, len(piece))
        parts += [np.frombuffer(opening, np.uint8), np.frombuffer(piece, np.uint8)]
        opening, offset = b"", offset + len(opening) + len(piece)
    if not borrow:
        return np.concatenate([*parts, np.frombuffer(_CLOSING, np.uint8)])
    body: Payload = of_parts([*[of_array(part, True) for part in parts], of_bytes(_CLOSING)])
    body.form = _BYTE_VECTOR
    return body


def unpack(body: Any) -> Any:
    """Return the object in a body that is this rank's own to keep. None stays None."""
    if type(body) is bytes:
        return _pickle._loads(body)
    if type(body) is Payload:  # It has not travelled, and still refers to the sender's arrays.
        payload: Payload = body
        body = np.empty(payload.nbytes, np.uint8)
        payload.read(array_address(body))
    if body is None or not len(body):
        return None
    view = memoryview(body).cast("B")
    if view[: len(_OPENING)] != _OPENING:
        return _pickle._loads(view.tobytes())
    pieces, offset = [], len(_OPENING)
    while offset < len(view) - len(_CLOSING):
        offset += 3 + view[offset + 1] + _LENGTH.size
        length = _LENGTH.unpack_from(view, offset - _LENGTH.size)[1]
        pieces.append(view[offset : offset + length])
        offset += length
    return rebuild(*pieces)


def rebuild(data: Any, *buffers: Any) -> Any:
    return _loads(data, buffers=buffers)
