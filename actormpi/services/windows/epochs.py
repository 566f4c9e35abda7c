"""The epochs that are entered and left: locks, access and exposure.

Invariant: an opening that fails or is cancelled leaves nothing held, and a closing that is
cancelled goes on by itself.
"""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Iterable
from contextlib import suppress

import cython
from cython.cimports.actormpi.base.operation import DONE
from cython.cimports.actormpi.services.windows.flush import is_quiet, start_flush
from cython.cimports.actormpi.services.windows.signals import COMPLETE, POST
from cython.cimports.actormpi.services.windows.state import CLOSED, LOCKED, OPENING, STARTED

from actormpi.actor.routine import Routine
from actormpi.base.errors import name_ranks
from actormpi.base.operation import Operation
from actormpi.services.windows.flush import TargetFlush
from actormpi.services.windows.state import WindowState
from actormpi.services.windows.targets import TargetQueue


class Opening(Operation):
    """One entry into an epoch."""

    epoch: Epoch | None  # None once the entry has been undone, or the epoch closed.
    asked: cython.Py_ssize_t  # How many of its waits have begun.
    awaiting: Operation | None

    def step(self) -> object:
        while not self.finished:
            assert self.epoch is not None
            wait: Operation | None = self.awaiting
            if wait is not None and not wait.finished:
                return wait.listen(self)
            if self.epoch.window.session.closed:
                return self.abandon(True)
            # The errors of an earlier unlock belong to the block that it ended.
            if wait is not None and wait.error is not None and type(wait) is not TargetFlush:
                self._undo()
                return self.fail(wait.error)
            self.awaiting = self.epoch.next_wait(self)
            if self.awaiting is None:
                self.finish()
        return None

    def notify(self, operation: Operation) -> cython.int:
        return 0 if self.epoch is None else self.epoch.window.session.engine.schedule(self)

    def abandon(self, plain: cython.bint) -> cython.bint:
        self.fail(CancelledError())
        self._undo()
        return True

    def describe(self) -> str:
        return "start of an epoch" if self.awaiting is None else self.awaiting.describe()

    def needs(self) -> Iterable[int]:
        return () if self.awaiting is None else self.awaiting.needs()

    def _undo(self) -> cython.int:
        epoch: Epoch | None = self.epoch
        if epoch is None:
            return 0
        self.epoch = epoch.opening = None
        return 0 if epoch.window.session.closed else epoch.undo(self)


class Unwinding(Routine):
    """Ends an epoch under an exception, which no later error hides.

    What is not waited for goes on by itself, without the caller's arrays.
    """

    closing: Operation

    async def run(self, waits: cython.bint) -> None:
        if waits:
            with suppress(Exception, CancelledError):
                await self.closing
        while not self.closing.abandon(False):
            await self.pause()

    def abandon(self, plain: cython.bint) -> cython.bint:
        return self.closing.abandon(False)


class Epoch:
    """An epoch on some targets. It can be opened again once it has been closed."""

    window: WindowState
    call: str
    ranks: list[int]
    exclusive: cython.bint
    queues: list[TargetQueue]
    opening: Opening | None  # Set from the call that opens it until the one that closes it.

    def __init__(self, window: WindowState, call: str, ranks: list[int], exclusive: bool) -> None:
        self.window = window
        self.call = call
        self.ranks = ranks
        self.exclusive = exclusive

    def open(self) -> Operation:
        self.window.check_usable()
        if self.opening is not None:
            raise self.window.out_of_turn(
                f"enter {self.call}() of {name_ranks(self.ranks)}",
                "it is inside that already. Tasks and threads of one rank must share the epoch, "
                "or take turns with a lock of their own",
            )
        self.begin()
        opening: Opening = Opening.__new__(Opening)
        opening.epoch = self
        self.opening = opening
        opening.step()
        return opening

    def close(self, error: object) -> Operation:
        """Start closing. `error` is the exception that leaves the block, or None."""
        if self.opening is None or not self.opening.finished:
            raise self.window.out_of_turn(f"leave {self.call}()", "it is not inside it")
        self.opening.epoch = None
        self.opening = None
        closing: Operation = self.end()
        if error is None or closing is DONE:
            return closing
        unwinding: Unwinding = Unwinding.__new__(Unwinding)
        unwinding.closing = closing
        # A cancel waits for nothing, and no exception waits for a call of another rank.
        waits: cython.bint = isinstance(error, Exception) and type(self) is not Exposure
        return unwinding.start(self.window.session, unwinding.run(waits), True)

    # What a kind of epoch implements.

    def begin(self) -> cython.int:
        """Start opening, or raise if the epoch is out of turn."""
        return 0

    def next_wait(self, opening: Opening) -> Operation | None:
        """Start the opening's next step. With none left, the epoch is open."""
        return None

    def undo(self, opening: Opening) -> cython.int:
        """Undo the opening, as far as it has come."""
        return 0

    def end(self) -> Operation:
        return DONE

    def leave(self) -> cython.int:
        """Let the targets go, now that this epoch's operations are complete."""
        return 0

    # What they share.

    def _take_queues(self) -> cython.int:
        window: WindowState = self.window
        if window.unfenced:
            why = "operations since the last fence are still open. Call fence() first"
            raise window.out_of_turn(self.call, why)
        if not self.queues:
            self.queues = [window.queue_for(rank) for rank in self.ranks]
        for queue in self.queues:
            if queue.epoch != CLOSED:
                raise window.out_of_turn(
                    f"{self.call} rank {queue.target}",
                    "it has an epoch there already. Tasks and threads of one rank must share "
                    "that epoch, or take turns with a lock of their own",
                )
        window.fenced = False
        return self._mark(OPENING)

    def _mark(self, epoch: cython.int) -> cython.int:
        for queue in self.queues:
            queue.epoch = epoch
        return 0

    def _drain(self, call: str) -> Operation:
        self._mark(CLOSED)
        if is_quiet(self.queues):
            self.leave()
            return DONE
        flush: Operation = start_flush(self.queues, call, False, self.leave)
        for queue in self.queues:
            queue.release = flush
        return flush


class Locking(Epoch):
    """Takes its locks in rank order, so that two of them cannot wait for each other."""

    def begin(self) -> cython.int:
        window: WindowState = self.window
        if window.starting:
            raise window.out_of_turn(self.call, "it is inside access(). Leave that block first")
        self._take_queues()
        window.passive += 1
        return 0

    def next_wait(self, opening: Opening) -> Operation | None:
        if opening.asked == len(self.queues):
            self._mark(LOCKED)
            return None
        queue: TargetQueue = self.queues[opening.asked]
        if queue.release is not None and not queue.release.finished:
            return queue.release
        queue.release = None
        opening.asked += 1
        return self.window.locks.acquire(queue, self.exclusive)

    def undo(self, opening: Opening) -> cython.int:
        self.window.passive -= 1
        for queue in self.queues[: opening.asked]:
            self.window.locks.release(queue)
        return self._mark(CLOSED)

    def end(self) -> Operation:
        self.window.passive -= 1
        return self._drain("unlock")

    def leave(self) -> cython.int:
        for queue in self.queues:
            self.window.locks.release(queue)
        return 0


class Access(Epoch):
    """MPI's start and complete. A post that a cancelled opening has seen serves the next."""

    def begin(self) -> cython.int:
        window: WindowState = self.window
        if window.passive or window.starting:
            window.refuse_open_epochs("enter access()")
        self._take_queues()
        window.starting = True
        return window.signals.anticipate(POST, self.ranks, 1)

    def next_wait(self, opening: Opening) -> Operation | None:
        if opening.asked:
            self._mark(STARTED)
            return None
        opening.asked = 1
        return self.window.signals.wait_for(POST, self.ranks)

    def undo(self, opening: Opening) -> cython.int:
        if opening.awaiting is not None:
            opening.awaiting.abandon(True)
        self.window.signals.anticipate(POST, self.ranks, -1)
        self.window.starting = False
        return self._mark(CLOSED)

    def end(self) -> Operation:
        self.window.starting = False
        return self._drain("end of access")

    def leave(self) -> cython.int:
        return self.window.signals.send(COMPLETE, self.ranks)


class Exposure(Epoch):
    """MPI's post and wait."""

    def begin(self) -> cython.int:
        window: WindowState = self.window
        locked = window.passive and window.queue_for(window.context.rank).epoch != CLOSED
        if window.exposed or locked:
            what = "exposed" if window.exposed else "locked"
            raise window.out_of_turn(self.call, f"its window is {what} already")
        window.exposed = True
        window.locks.expose(True)
        window.signals.anticipate(COMPLETE, self.ranks, 1)
        return window.signals.send(POST, self.ranks)

    def undo(self, opening: Opening) -> cython.int:
        return self.leave()

    def end(self) -> Operation:
        self.leave()
        return self.window.signals.wait_for(COMPLETE, self.ranks)

    def leave(self) -> cython.int:
        self.window.exposed = False
        return self.window.locks.expose(False)
