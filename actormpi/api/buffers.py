"""The four buffer calls, which a communicator, a session and a rank each have."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, SupportsIndex

from cython.cimports.actormpi.api.handle import as_call, as_request

from actormpi.api.request import Request
from actormpi.services.buffers.level import Automatic, BufferSlot

if TYPE_CHECKING:
    from typing_extensions import Buffer


class Buffering:
    def attach_buffer(self, buffer: SupportsIndex | Buffer | Automatic) -> None:
        """Give `bsend` room: a size in bytes, your own writable buffer, or `BUFFER_AUTOMATIC`.

        A message takes its size plus `BSEND_OVERHEAD` from its communicator's buffer; if
        there is none, from its session's; and else from its rank's.
        """
        slot: BufferSlot = self._buffers()[0]
        slot.attach(buffer)

    def detach_buffer(self) -> Coroutine[Any, Any, tuple[Any, int]]:
        """Wait until the buffer's messages have left, and return the buffer and its size.

        If the wait is cancelled, the buffer stays attached.
        """
        slot: BufferSlot
        slot, session = self._buffers()
        return as_call(session, slot.detach(), "detach_buffer")

    def flush_buffer(self) -> Coroutine[Any, Any, None]:
        """Wait until the messages that are in the buffer now have left it."""
        slot: BufferSlot
        slot, session = self._buffers()
        return as_call(session, slot.flush(), "flush_buffer")

    def iflush_buffer(self) -> Request[None]:
        """Start `flush_buffer`, and return its request. Later messages never delay it."""
        slot: BufferSlot
        slot, session = self._buffers()
        return as_request(session, slot.flush(), "iflush_buffer")

    def _buffers(self) -> tuple[Any, Any]:
        """Check that the object is usable. Return its slot, and the session to wait in."""
        raise TypeError(f"a {type(self).__name__} has no buffer.")
