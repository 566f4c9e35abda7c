"""The four buffer calls, which a communicator, a session and a rank each have."""

from abc import abstractmethod
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from actormpi.actor.channel import Scope
from actormpi.api.handle import as_call, as_request
from actormpi.api.request import Request
from actormpi.services.buffers.level import Automatic, Level

if TYPE_CHECKING:
    from typing_extensions import Buffer


class Buffering:
    __slots__ = ()

    def attach_buffer(self, buffer: "int | Buffer | Automatic") -> None:
        """Give `bsend` room: a size in bytes, your own writable buffer, or `BUFFER_AUTOMATIC`.

        A message takes its size plus `BSEND_OVERHEAD` from its communicator's buffer; if
        there is none, from its session's; and else from its rank's.
        """
        self._buffers()[0].attach(buffer)

    def detach_buffer(self) -> Coroutine[Any, Any, tuple[Any, int]]:
        """Wait until the buffer's messages have left, and return the buffer and its size.

        If the wait is cancelled, the buffer stays attached.
        """
        level, scope = self._buffers()
        return as_call(scope, level.detach(), "detach_buffer")

    def flush_buffer(self) -> Coroutine[Any, Any, None]:
        """Wait until the messages that are in the buffer now have left it."""
        level, scope = self._buffers()
        return as_call(scope, level.flush(), "flush_buffer")

    def iflush_buffer(self) -> Request[None]:
        """Start `flush_buffer`, and return its request. Later messages never delay it."""
        level, scope = self._buffers()
        return as_request(scope, level.flush(), "iflush_buffer")

    @abstractmethod
    def _buffers(self) -> tuple[Level, Scope | None]:
        """Check that the object is usable. Return its level, and the session to wait in."""
