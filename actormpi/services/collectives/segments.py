"""Give a communicator its shared segment once it is busy, and take that away at its end.

Rank 0 allocates the memory and tells the others, who attach when they can: no call waits for
this. Where memory cannot be shared, the communicator goes on with messages.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context, SessionState
from actormpi.actor.receive import new_receive
from actormpi.actor.routine import Routine
from actormpi.base.arena import alloc
from actormpi.base.codec import encode
from actormpi.base.errors import CollectiveMismatchError, MPIError
from actormpi.base.operation import Operation
from actormpi.services.collectives.mismatch import CURE
from actormpi.services.collectives.records import WAKE_TOPIC, is_in_use, segment_nbytes
from actormpi.services.collectives.shared import SharedSegment
from actormpi.transport.sharing import open_shared, share

HANDLE_TAG = 1 << 62  # No collective's tag gets this far.


class Segments:
    """The shared segments of one actor."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self._open: dict[Context, SharedSegment] = {}
        self._owned: list[tuple[Any, Context]] = []  # Memory that this actor keeps for others.
        self._checked = 0  # How many of those were still in use at the last check.
        actor.handlers[WAKE_TOPIC] = lambda source, value: None

    def open(self, context: Context) -> SharedSegment:
        segment = self._open[context] = SharedSegment(self._actor, context)
        if context.rank:
            Routine().start(context.session, self._attach(segment), True)
            return segment
        if len(self._owned) >= 2 * self._checked:
            self._free_unused()
        handle = None
        with suppress(OSError, MemoryError):
            memory = alloc(segment_nbytes(context.size), np.uint8)
            handle = share(memory, {self._actor.node.routes[rank] for rank in context.members})
            self._owned.append((memory, context))
            segment.join(memory)
        for rank in range(1, context.size):
            self._actor.send(context, rank, HANDLE_TAG, encode(handle))
        return segment

    def free(self, context: Context) -> None:
        if context in self._open:
            self._open.pop(context).leave()

    def close(self, session: SessionState) -> None:
        """Leave a session's segments. If a value was never read, have closing raise that."""
        for context in [context for context in self._open if context.session is session]:
            segment = self._open.pop(context)
            segment.stop_polling()
            if segment.leave() and not context.revoked and not context.failed():
                leftover = Operation()
                leftover.unretrieved = session.unretrieved
                cause = f"rank {context.rank} closed with data left over from a collective call."
                leftover.fail(CollectiveMismatchError(f"{cause} {CURE}"))
        self._free_unused()

    async def _attach(self, segment: SharedSegment) -> None:
        context = segment.context
        with suppress(OSError, MPIError):
            receive = self._actor.post(new_receive(context, 0, HANDLE_TAG, None))
            await receive
            if receive.outcome() is not None and not context.session.closed:
                link = self._actor.node.routes[context.members[0]]
                segment.join(open_shared(link, receive.outcome()))

    def _free_unused(self) -> None:
        self._owned = [each for each in self._owned if is_in_use(*each)]
        self._checked = len(self._owned)
