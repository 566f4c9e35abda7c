"""The state of anything that finishes later: a send, a receive, a whole collective.

An operation finishes once, with or without an error, and then tells its listeners. It knows
no event loop. Users wait for one through `api.handle`; inside the library a `Routine` awaits one
directly.
"""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Iterable
from typing import Any

import cython

from actormpi.base.status import Status


class Operation:
    finished: cython.bint
    abandoned: cython.bint  # Its plain call was cancelled, so nobody can await it again.
    error: BaseException | None
    listener: Operation | None
    listeners: list[Operation] | None  # All but the first.
    unretrieved: dict[Operation, None] | None  # Where an error is kept until somebody sees it.
    # The envelope by which a mailbox files it, and its place in the list that holds it.
    context_id: cython.size_t
    source: cython.long
    tag: cython.long
    slot: cython.Py_ssize_t

    def finish(self) -> cython.int:
        if self.finished:
            return 0
        self.finished = True
        listener: Operation | None = self.listener
        if listener is not None:
            self.listener = None
            listener.notify(self)
        listeners: list[Operation] | None = self.listeners
        if listeners is not None:
            self.listeners = None
            for listener in listeners:
                listener.notify(self)
        return 0

    def fail(self, error: Any) -> cython.int:
        if self.finished:
            return 0
        self.error = error
        if self.unretrieved is not None and not isinstance(error, CancelledError):
            self.unretrieved[self] = None
        return self.finish()

    def listen(self, listener: Operation) -> cython.int:
        """Call `listener.notify(self)` on finishing. The operation must be unfinished."""
        if self.listener is None:
            self.listener = listener
        elif self.listeners is None:
            self.listeners = [listener]
        else:
            self.listeners.append(listener)
        return 0

    def unlisten(self, listener: Operation) -> cython.int:
        if self.listener is listener:
            self.listener = None
        elif self.listeners is not None and listener in self.listeners:
            self.listeners.remove(listener)
        return 0

    def notify(self, operation: Operation) -> cython.int:
        """Hear that `operation` has finished. This may run in the middle of a delivery."""
        return 0

    def step(self) -> object:
        """Run on, for an operation that the progress engine has been given to `schedule`."""
        return None

    def outcome(self) -> Any:
        """Return the result of an operation that finished without an error."""
        return None

    def collect(self) -> Any:
        """Return the result of a finished operation, or raise its error."""
        if self.error is None:
            return self.outcome()
        self.mark_seen()
        raise self.error

    def mark_seen(self) -> cython.int:
        if self.unretrieved is not None:
            self.unretrieved.pop(self, None)
        return 0

    def abandon(self, plain: cython.bint) -> cython.bint:
        """Let go of the caller's arrays, because a wait was cancelled.

        `plain` means that nobody can ask for the result again. False asks to be called
        again later: another process or thread is still touching an array.
        """
        return True

    def held(self) -> cython.bint:
        """After a failure, say whether the caller's arrays are still being touched."""
        return False

    def cancel(self) -> bool:
        """Try to withdraw the operation, and say whether that is under way."""
        return False

    def status(self) -> Status:
        return Status()

    def describe(self) -> str:
        """Say what is awaited, for errors and reports."""
        return type(self).__name__.lower()

    def needs(self) -> Iterable[int]:
        """Return the world ranks that could move this operation on."""
        return ()

    def is_unmatched_receive(self) -> bool:
        """Say whether only a point-to-point send that has yet to start could end this."""
        return False

    def __await__(self) -> Any:
        return self

    def __next__(self) -> Operation:
        if not self.finished:
            return self
        if self.error is not None:
            raise self.error
        raise StopIteration


DONE = Operation()  # Stands for any operation that finished inside its call.
DONE.finish()
