"""The epochs that are entered and left: locks, access and exposure.

As an operation, an epoch is its own opening. Invariant: an opening that fails or is
cancelled leaves nothing held, and a closing that is cancelled goes on by itself.
"""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Iterable

import cython

from actormpi.actor.receive import Receive
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload
from actormpi.services.windows.completion import Completion
from actormpi.services.windows.lanes import Lane
from actormpi.services.windows.member import Member

if not cython.compiled:
    from actormpi.base.native import fence
    from actormpi.base.operation import DONE
    from actormpi.base.payload import of_bytes
    from actormpi.services.windows.completion import flush_lanes, is_quiet
    from actormpi.services.windows.member import LOCKED, OPENING, SHUT, STARTED

# The tags of the signals.
POST = cython.declare(cython.long, 0)
COMPLETE = cython.declare(cython.long, 1)
_EMPTY = cython.declare(Payload, of_bytes(b""))


class Epoch(Completion):
    member: Member
    ranks: list[int]
    lanes: list[Lane]
    exclusive: cython.bint
    live: cython.bint  # It is open or opening.

    def open(self) -> cython.int:
        """Start opening, or raise if the epoch is out of turn."""
        return 0

    def close(self) -> Operation:
        return DONE

    def leave(self) -> cython.int:
        """Let the targets go, now that this epoch's operations are complete."""
        return 0

    def again(self) -> Epoch:
        """Return a fresh epoch like this one."""
        epoch: Epoch = type(self)()
        epoch.member = self.member
        epoch.call = self.call
        epoch.ranks = self.ranks
        epoch.exclusive = self.exclusive
        return epoch

    def withdraw(self) -> cython.int:
        """Undo the opening, as far as it has come."""
        return 0

    def abandon(self, plain: cython.bint) -> cython.bint:
        self.fail(CancelledError())
        if self.live and not self.member.scope.closed:
            self.withdraw()
        return True

    def _take_lanes(self) -> cython.int:
        member: Member = self.member
        if member.unfenced:
            why = "operations since the last fence are still open. Call fence() first"
            raise member.out_of_turn(self.call, why)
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
            return DONE
        flush: Operation = flush_lanes(self.lanes, call, False, self.leave)
        for lane in self.lanes:
            lane.release = flush
        return flush

    def _signal(self, tag: cython.long) -> cython.int:
        """A rank that cannot be told is gone, which the wait for it raises."""
        for rank in self.ranks:
            self.member.actor.send(self.member.signals, rank, tag, _EMPTY)
        return 0

    def _expect(self, rank: cython.long, tag: cython.long) -> Operation:
        signal: Receive = _Signal.__new__(_Signal)
        signal.expect(self.member.signals, rank, tag)
        signal.payload = _EMPTY
        return self.member.actor.post(signal)


@cython.cclass
class _Signal(Receive):
    def describe(self) -> str:
        rank = self.channel.local_rank(self.source)
        if self.tag == POST:
            return f"access, which waits for rank {rank} to enter expose()"
        return f"expose, which waits for rank {rank} to leave access()"


class Locking(Epoch):
    """Takes its locks in rank order, so that two of them cannot wait for each other."""

    asked: cython.Py_ssize_t
    awaiting: Operation | None  # The latest claim.

    def open(self) -> cython.int:
        member: Member = self.member
        if member.starting:
            raise member.out_of_turn(self.call, "it is inside access(). Leave that block first")
        self._take_lanes()
        member.passive += 1
        self.step()
        return 0

    def step(self) -> object:
        while not self.finished:
            claim: Operation | None = self.awaiting
            if claim is not None and not claim.finished:
                return claim.listen(self)
            if claim is not None and claim.error is not None:
                self.withdraw()
                return self.fail(claim.error)
            if self.asked == len(self.lanes):
                self._mark(LOCKED)
                return self.finish()
            lane: Lane = self.lanes[self.asked]
            if lane.release is not None and not lane.release.finished:
                return lane.release.listen(self)
            lane.release = None
            self.asked += 1
            self.awaiting = self.member.locks.acquire(lane, self.exclusive)
        return None

    def notify(self, operation: Operation) -> cython.int:
        return self.member.scope.node.schedule(self)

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

    def describe(self) -> str:
        waits = self.awaiting is not None and not self.awaiting.finished
        return self.awaiting.describe() if waits else self.call  # type: ignore[union-attr]

    def needs(self) -> Iterable[int]:
        if self.awaiting is not None and not self.awaiting.finished:
            return self.awaiting.needs()
        return () if self.asked == len(self.lanes) else self.lanes[self.asked].needs()


class Access(Epoch):
    """MPI's start and complete. A post that a cancelled opening has seen serves the next."""

    def open(self) -> cython.int:
        member: Member = self.member
        if member.passive or member.starting:
            member.refuse_open_epochs("enter access()")
        self._take_lanes()
        member.starting = True
        for rank in self.ranks:
            post: Operation | None = member.posts.get(rank)
            if post is None or post.error is not None:
                member.posts[rank] = self._expect(rank, POST)
        self.hasty = True
        self.cover(self.call, [member.posts[rank] for rank in self.ranks])
        return 0

    def conclude(self, error: object) -> cython.int:
        if error is None:
            self._mark(STARTED)
        else:
            self.withdraw()
        return Completion.conclude(self, error)

    def withdraw(self) -> cython.int:
        self.live = self.member.starting = False
        return self._mark(SHUT)

    def close(self) -> Operation:
        self.member.starting = False
        for rank in self.ranks:
            del self.member.posts[rank]
        return self._drain("end of access")

    def leave(self) -> cython.int:
        return self._signal(COMPLETE)


class Exposure(Epoch):
    """MPI's post and wait."""

    def open(self) -> cython.int:
        member: Member = self.member
        if member.exposed or (member.passive and member.lane(member.channel.rank).epoch != SHUT):
            what = "exposed" if member.exposed else "locked"
            raise member.out_of_turn(self.call, f"its window is {what} already")
        self.live = member.exposed = True
        member.locks.expose(True)
        fence()
        self._signal(POST)
        return self.finish()

    def withdraw(self) -> cython.int:
        self.close()
        return 0

    def close(self) -> Operation:
        member: Member = self.member
        self.live = member.exposed = False
        member.locks.expose(False)
        signals = [self._expect(rank, COMPLETE) for rank in self.ranks]
        wait: Completion = Completion.__new__(Completion)
        wait.hasty = True
        return wait.cover("expose", signals)
