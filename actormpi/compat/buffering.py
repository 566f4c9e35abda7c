"""The four calls on a buffer for buffered sends, at each level that can have one."""

from __future__ import annotations

from typing import Any

from actormpi import api
from actormpi.compat.attributes import handled
from actormpi.compat.memory import buffer
from actormpi.compat.request import Request, as_request, pending
from actormpi.compat.specs import BUFFER_AUTOMATIC


class _Attached(buffer):
    """Writable memory, which remembers the object to give back."""

    def __init__(self, original: Any) -> None:
        if self.readonly:
            raise BufferError("a buffer for buffered sends must be writable.")
        self.original = original


class Buffering:
    @handled
    def Attach_buffer(self, buf: Any) -> None:
        automatic = buf is None or buf is BUFFER_AUTOMATIC
        self._buffer_owner().attach_buffer(api.BUFFER_AUTOMATIC if automatic else _Attached(buf))

    @handled
    def Detach_buffer(self) -> Any:
        attached, _ = self._buffer_owner().detach_buffer().wait()
        return BUFFER_AUTOMATIC if attached is api.BUFFER_AUTOMATIC else attached.original

    @handled
    def Flush_buffer(self) -> None:
        self._buffer_owner().flush_buffer().wait()

    @handled
    def Iflush_buffer(self) -> Request:
        return as_request(pending(self._buffer_owner().iflush_buffer(), None))

    def _buffer_owner(self) -> Any:
        """Return the native object that has these calls: by default, those of the process."""
        return api
