"""The epochs that are entered and left: locks, access and exposure.

As an operation, an epoch is its own opening. Invariant: an opening that fails or is
cancelled leaves nothing held, and a closing that is cancelled goes on by itself.
"""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Iterable

import cython
from cython.cimports.actormpi.base.operation import DONE
from cython.cimports.actormpi.services.windows.flush import flush_lanes, is_quiet
from cython.cimports.actormpi.services.windows.signals import COMPLETE, POST
from cython.cimports.actormpi.services.windows.state import LOCKED, OPENING, SHUT, STARTED

from actormpi.base.operation import Operation
from actormpi.services.windows.flush import TargetFlush
from actormpi.services.windows.state import WindowState
from actormpi.services.windows.targets import TargetQueue


class Epoch(Operation):
    member: WindowState
    call: str
    ranks: list[int]
    exclusive: cython.bint
    lanes: list[TargetQueue]
    live: cython.bint  # It is open or opening.
    reusable: cython.bint  # It has opened and closed, and nothing will call on it any more.
    asked: cython.Py_ssize_t  # How many of its waits have begun.
    awaiting: Operation | None

    # What a kind of epoch implements.

    def open(self) -> cython.int:
        """Start opening, or raise if the epoch is out of turn."""
        return 0

    def next_wait(self) -> Operation | None:
        """Start the opening's next step. With none left, the epoch is open."""
        return None

    def withdraw(self) -> cython.int:
        """Undo the opening, as far as it has come."""
        return 0

    def close(self) -> Operation:
        return DONE

    def leave(self) -> cython.int:
        """Let the targets go, now that this epoch's operations are complete."""
        return 0

    # What they share.

    def again(self) -> Epoch:
        """Return an epoch like this one that has yet to open."""
        if self.reusable:
            self.reusable = self.finished = False
            self.asked = 0
            return self
        epoch: Epoch = type(self)()
        epoch.member = self.member
        epoch.call = self.call
        epoch.ranks = self.ranks
        epoch.exclusive = self.exclusive
        return epoch

    def step(self) -> object:
        while not self.finished:
            wait: Operation | None = self.awaiting
            if wait is not None and not wait.finished:
                return wait.listen(self)
            if wait is not None and wait.error is not None and type(wait) is not TargetFlush:
                self.withdraw()
                return self.fail(wait.error)
            self.awaiting = self.next_wait()
            if self.awaiting is None:
                self.finish()
        return None

    def notify(self, operation: Operation) -> cython.int:
        return self.member.session.node.schedule(self)

    def abandon(self, plain: cython.bint) -> cython.bint:
        self.fail(CancelledError())
        if self.live and not self.member.session.closed:
            self.withdraw()
        return True

    def describe(self) -> str:
        return self.call if self.awaiting is None else self.awaiting.describe()

    def needs(self) -> Iterable[int]:
        return () if self.awaiting is None else self.awaiting.needs()

    def _take_lanes(self) -> cython.int:
        member: WindowState = self.member
        if member.unfenced:
            why = "operations since the last fence are still open. Call fence() first"
            raise member.out_of_turn(self.call, why)
        if not self.lanes:
            self.lanes = [member.lane(rank) for rank in self.ranks]
        for lane in self.lanes:
            if lane.epoch != SHUT:
                raise member.out_of_turn(
                    f"{self.call} rank {lane.target}",
                    "it has an epoch there already. Tasks of one rank must share that epoch, or "
                    "take turns with an asyncio.Lock",
                )
        member.fenced = False
        self.live = True
        return self._mark(OPENING)

    def _mark(self, epoch: cython.int) -> cython.int:
        for lane in self.lanes:
            lane.epoch = epoch
        return 0

    def _drain(self, call: str) -> Operation:
        self.live = False
        self._mark(SHUT)
        if is_quiet(self.lanes):
            self.leave()
            self.reusable = True
            return DONE
        flush: Operation = flush_lanes(self.lanes, call, False, self.leave)
        for lane in self.lanes:
            lane.release = flush
        return flush


class Locking(Epoch):
    """Takes its locks in rank order, so that two of them cannot wait for each other."""

    def open(self) -> cython.int:
        member: WindowState = self.member
        if member.starting:
            raise member.out_of_turn(self.call, "it is inside access(). Leave that block first")
        self._take_lanes()
        member.passive += 1
        self.step()
        return 0

    def next_wait(self) -> Operation | None:
        if self.asked == len(self.lanes):
            self._mark(LOCKED)
            return None
        lane: TargetQueue = self.lanes[self.asked]
        if lane.release is not None and not lane.release.finished:
            return lane.release
        lane.release = None
        self.asked += 1
        return self.member.locks.acquire(lane, self.exclusive)

    def withdraw(self) -> cython.int:
        self.live = False
        self.member.passive -= 1
        self._mark(SHUT)
        return self.leave()

    def close(self) -> Operation:
        self.member.passive -= 1
        return self._drain("unlock")

    def leave(self) -> cython.int:
        index: cython.Py_ssize_t
        for index in range(self.asked):
            self.member.locks.release(self.lanes[index])
        return 0


class Access(Epoch):
    """MPI's start and complete. A post that a cancelled opening has seen serves the next."""

    def open(self) -> cython.int:
        member: WindowState = self.member
        if member.passive or member.starting:
            member.refuse_open_epochs("enter access()")
        self._take_lanes()
        member.starting = True
        member.signals.anticipate(POST, self.ranks, 1)
        self.step()
        return 0

    def next_wait(self) -> Operation | None:
        if self.asked:
            self._mark(STARTED)
            return None
        self.asked = 1
        return self.member.signals.watch(POST, self.ranks)

    def withdraw(self) -> cython.int:
        if self.awaiting is not None:
            self.awaiting.abandon(True)
        self.member.signals.anticipate(POST, self.ranks, -1)
        self.live = self.member.starting = False
        return self._mark(SHUT)

    def close(self) -> Operation:
        self.member.starting = False
        return self._drain("end of access")

    def leave(self) -> cython.int:
        return self.member.signals.send(COMPLETE, self.ranks)


class Exposure(Epoch):
    """MPI's post and wait."""

    def open(self) -> cython.int:
        member: WindowState = self.member
        if member.exposed or (member.passive and member.lane(member.context.rank).epoch != SHUT):
            what = "exposed" if member.exposed else "locked"
            raise member.out_of_turn(self.call, f"its window is {what} already")
        self.live = member.exposed = True
        member.locks.expose(True)
        member.signals.anticipate(COMPLETE, self.ranks, 1)
        member.signals.send(POST, self.ranks)
        return self.finish()

    def withdraw(self) -> cython.int:
        self.live = self.member.exposed = False
        return self.member.locks.expose(False)

    def close(self) -> Operation:
        self.withdraw()
        self.reusable = True
        return self.member.signals.watch(COMPLETE, self.ranks)
