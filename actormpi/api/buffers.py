"""The four buffer calls, which a communicator, a session and a rank each have."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, SupportsIndex

import cython
from cython.cimports.actormpi.api.handle import as_call, as_request

from actormpi.api.request import Call, Request
from actormpi.services.buffers.slots import Automatic, BufferSlot

if TYPE_CHECKING:
    from typing_extensions import Buffer


class Buffering:
    def attach_buffer(self, buffer: SupportsIndex | Buffer | Automatic) -> None:
        """Give `bsend` room: a size in bytes, your own writable buffer, or `BUFFER_AUTOMATIC`.

        A message takes its size plus `BSEND_OVERHEAD` from its communicator's buffer; if
        there is none, from its session's; and else from its rank's.
        """
        slot: BufferSlot = self._buffers()[0]
        with slot.actor.engine.lock:
            slot.attach(buffer)

    def detach_buffer(self) -> Call[tuple[Any, int]]:
        """Wait until the buffer's messages have left, and return the buffer and its size.

        If the wait is cancelled, the buffer stays attached.
        """
        slot: BufferSlot
        slot, session = self._buffers()
        with slot.actor.engine.lock:
            return as_call(session, slot.detach(), "detach_buffer")

    def flush_buffer(self) -> Call[None]:
        """Wait until the messages that are in the buffer now have left it."""
        return self._flush(True)

    def iflush_buffer(self) -> Request[None]:
        """Start `flush_buffer`, and return its request. Later messages never delay it."""
        return self._flush(False)

    def _flush(self, plain: cython.bint) -> Request[None]:
        slot: BufferSlot
        slot, session = self._buffers()
        slot.actor.engine.lock.acquire()
        try:
            if plain:
                return as_call(session, slot.flush(), "flush_buffer")  # type: ignore[return-value]
            return as_request(session, slot.flush(), "iflush_buffer")
        finally:
            slot.actor.engine.lock.release()

    def _buffers(self) -> tuple[Any, Any]:
        """Check that the object is usable. Return its slot, and the session to wait in."""
        raise TypeError(f"a {type(self).__name__} has no buffer.")
