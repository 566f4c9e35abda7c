"""Copy a result that has arrived in private memory into `out`, without stalling the loop."""

from collections.abc import Iterable
from typing import Any

from actormpi.actor.context import SessionState
from actormpi.actor.routine import Routine
from actormpi.base.operation import Operation
from actormpi.base.out_buffers import copy_some, fill
from actormpi.base.status import Status


async def copy_in_steps(routine: Routine, copies: list[Any]) -> bool:
    """Do the copies that `fill` has left. False means that a cancelled wait has cut them short."""
    while not copy_some(copies):
        await routine.pause()
        if routine.released:
            return False
    return True


async def fill_in_steps(routine: Routine, out: Any, value: Any) -> Any:
    """Return `fill(out, value)`, or `value` itself if the caller has taken `out` back."""
    copies: list[Any] = []
    filled = fill(None if routine.released else out, value, copies)
    return filled if await copy_in_steps(routine, copies) else value


class Filling(Routine):
    """An operation that was started without its `out`, followed by the copy into that.

    It serves an `out` that cannot be written as the bytes arrive: a container, a subclass, or
    an array that is still being sent.
    """

    def __init__(self, session: SessionState, operation: Operation, out: Any) -> None:
        self.operation = operation
        self.start(session, self._run(out))

    async def _run(self, out: Any) -> Any:
        await self.operation
        return await fill_in_steps(self, out, self.operation.outcome())

    def notify(self, operation: Operation) -> int:
        if operation.error is not None:  # So that `cancelled()` is true right after `cancel()`.
            return self.fail(operation.error)
        return Routine.notify(self, operation)

    def abandon(self, plain: bool) -> bool:
        Routine.abandon(self, plain)
        # After an error the message stays consumed, so it must not be put back.
        return self.operation.abandon(plain and self.error is None)

    def cancel(self) -> bool:
        return self.operation.cancel()

    def status(self) -> Status:
        return self.operation.status()

    def describe(self) -> str:
        return self.operation.describe()

    def needs(self) -> Iterable[int]:
        return self.operation.needs()
