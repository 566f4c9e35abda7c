"""Open a rank's session, and close it: in good order, or at once after an error.

Invariant: once `Close` has ended, however it ended, nothing touches the session's arrays.
"""

from asyncio import get_running_loop
from collections.abc import Callable
from contextlib import suppress

from actormpi.actor import closing
from actormpi.actor.context import SessionState
from actormpi.actor.routine import Routine
from actormpi.base.operation import Operation
from actormpi.runtime.deadlocks import DeadlockDetector
from actormpi.runtime.rank import Rank
from actormpi.services.buffers.slots import BufferSlot
from actormpi.services.communicators import recovery
from actormpi.services.windows.lifetime import ServeUntilPeersClose

POLL_INTERVAL_SECONDS = 0.001


def open_session(rank: Rank) -> SessionState:
    process = rank.process
    if not process.open_sessions:
        process.engine.start()
        process.node.on_tick[:] = [DeadlockDetector(process).look]
        for callback in process.on_start:
            callback()
    with suppress(RuntimeError):  # There is no loop here.
        process.engine.attach(get_running_loop())
    process.open_sessions += 1
    return rank.actor.open_session()


class Close(Routine):
    """Drains a session, or with an `error` breaks it off. Cancelling it breaks off too."""

    def __init__(
        self, rank: Rank, session: SessionState, slot: BufferSlot, error: BaseException | None
    ) -> None:
        self.rank, self.state, self.buffer_slot = rank, session, slot
        self.stopped: list[Operation] | None = None  # What breaking off has cut short.
        self.left = False
        session.closed = True
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.start(session, self._drain(), True)
        else:
            self._break_off(f"it raised {error!r}"[:400])
            self.start(session, self._until(self._is_quiet), True)

    async def _drain(self) -> None:
        actor, session = self.rank.actor, self.state
        for receive in closing.posted_receives(actor, session):
            if receive.context.purpose == "messages":
                receive.cancel()
        while session.busy:
            await _ended(session.routines[session.busy - 1])
        self.rank.windows.release_locks(session)
        await closing.CloseNotice(actor, session)
        await ServeUntilPeersClose(self.rank.windows, actor, session)
        while operations := closing.transfers(actor, session):
            for operation in operations:
                await _ended(operation)
        closing.stop_everything(actor, session)
        # Answers that are still queued, such as a CTS, must leave before the engine may stop.
        links = actor.engine.links
        await self._until(lambda: all(not ln.backlog or session.has_left(ln) for ln in links))

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            pause = Operation()
            self.state.engine.reactor.call_later(POLL_INTERVAL_SECONDS, pause.finish)
            await pause

    def _break_off(self, reason: str) -> None:
        self.state.engine.advance()  # A deferred step must not come to an array later.
        self.stopped = closing.stop_everything(self.rank.actor, self.state)
        self._is_quiet()  # Peers take the announcement to mean that no new access starts.
        closing.announce(self.rank.actor, self.state, reason)

    def _is_quiet(self) -> bool:
        self.stopped = [operation for operation in self.stopped or () if operation.held()]
        windows_quiet = self.rank.windows.abandon(self.state)
        return windows_quiet and not self.stopped

    def abandon(self, plain: bool) -> bool:
        if self.stopped is None and not self.finished:
            self._break_off("it was interrupted while closing")
        if not self.left and self._is_quiet():
            self.finish()
            self._leave()
        return self.left

    def outcome(self) -> None:
        if not self.left:
            leftovers = self._leave()
            if self.stopped is None:
                recovery.clear_errors(self.state)
                closing.raise_unretrieved(self.state)
                closing.check_leftovers(self.rank.actor, self.state, leftovers)

    def _leave(self) -> list[object]:
        actor, process = self.rank.actor, self.rank.process
        self.left = True
        if process.engine.has_backlog():
            process.engine.advance()
        leftovers = closing.take_leftovers(actor, self.state)
        self.rank.collective_errors.close(self.state)
        del actor.sessions[self.state.index]
        self.buffer_slot.close()
        if not actor.sessions:
            self.rank.bsend.close()
        process.open_sessions -= 1
        if not process.open_sessions:
            for callback in process.on_stop:
                callback()
            process.engine.stop()
        return leftovers


async def _ended(operation: Operation) -> None:
    """Wait for an operation, and leave its error to whoever owns it."""
    try:
        await operation
    except BaseException as error:
        if error is not operation.error:
            raise
