"""The calls that wait on a communicator's shared segment. `records.py` has its memory.

Invariant: this rank's floor is the tag of its oldest call that may still read, so a call's
records stay as they are until that call ends.
"""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.actormpi.base.operation import DONE

from actormpi.actor.routine import Routine
from actormpi.base.operation import Operation
from actormpi.services.collectives.records import Call, Records
from actormpi.transport.progress import ProgressEngine

SPINS_MAX = cython.declare(cython.long, 200)
CALLS_WITHOUT_SPIN = cython.declare(cython.long, 4)  # After one that has spun in vain.
IDLE_POLLS_MAX = cython.declare(cython.long, 1024)  # Then the engine stops polling the segment.


class Participant(Call):
    segment: SharedSegment  # None unless all ranks use it for this call.
    waiter: Operation | None
    next_reader: Participant | None
    reading: cython.bint

    def expect(self, sources: cython.size_t) -> cython.bint:
        """Say, inside the call, whose records it will read. True means that all are there."""
        if self.segment is None:
            self.by_message = sources
            return False
        self.missing = sources
        self.segment.enlist(self)
        return self.segment.is_complete(self)

    def arrival(self) -> Operation:
        """Return what finishes when no source is `missing`, or one more is `by_message`."""
        segment: SharedSegment = self.segment
        if segment.scan(self):
            return DONE
        if not segment.polled:
            segment.polled = True
            self.session.engine.add_poller(segment)
        self.session.engine.schedule_poll()
        self.waiter = Operation.__new__(Operation)
        return self.waiter

    def finish(self) -> cython.int:
        if self.segment is not None:
            self.segment.release(self)
        return Routine.finish(self)


class SharedSegment(Records):
    # The calls that may still read, linked in the order of their tags.
    oldest: Participant | None
    newest: Participant | None
    waiting: Participant | None  # None before this one misses a source.
    readers: cython.long
    polls: cython.long
    polled: cython.bint  # The engine polls it.
    spins_to_omit: cython.long
    leaving: cython.bint

    def join(self, memory: Any) -> None:
        self.attach(memory)
        if self.leaving:
            self.leave()

    def leave(self) -> bool:
        """Detach once no call reads. Return what `detach` does, if that is now."""
        self.leaving = True
        return self.base != 0 and self.oldest is None and self.detach()

    def stop_polling(self) -> None:
        if self.polled:
            self.polled = False
            self.context.session.engine.remove_poller(self)

    def enlist(self, call: Participant) -> cython.int:
        call.reading = True
        if self.newest is None:
            self.oldest = call
        else:
            self.newest.next_reader = call
        self.newest = call
        if self.waiting is None:
            self.waiting = call
        self.readers += 1
        return 0

    def release(self, call: Participant) -> cython.int:
        """Note that a call has ended, and let the writers have the slots that it has read."""
        call.reading, call.missing, call.waiter = False, 0, None
        oldest: Participant | None = self.oldest
        while oldest is not None and not oldest.reading:
            self.oldest, oldest.next_reader = oldest.next_reader, None
            if self.waiting is oldest:
                self.waiting = self.oldest
            oldest = self.oldest
            self.readers -= 1
        if oldest is None:
            self.newest = None
        if self.base:
            self.raise_floor(self.context.counter if oldest is None else oldest.tag)
            # As for a reply through a ring, the next call starts by prefetching its slot.
            engine: ProgressEngine = call.session.engine
            engine.next_line = self._slot(self.context.counter, self.context.rank)
            engine.answered = engine.frames - 1
            if self.leaving:
                self.leave()
        return 0

    def is_complete(self, call: Participant) -> cython.bint:
        """Say whether all of a new call's records are there, or come within a microsecond or two.

        Ranks that are in step then need no coroutine, which would cost as much as the rest.
        """
        spins: cython.long = 0
        while not self.scan(call):
            if not spins and not self._may_spin(call):
                return False
            spins += 1
            if spins == SPINS_MAX:
                self.spins_to_omit = CALLS_WITHOUT_SPIN
                return False
        return not call.by_message

    def _may_spin(self, call: Participant) -> cython.bint:
        engine: ProgressEngine = call.session.engine
        self.spins_to_omit = max(self.spins_to_omit - 1, 0)
        busy: cython.bint = engine.oversubscribed or engine.throttled or self.readers > 1
        return not (busy or self.spins_to_omit or call.missing & self.local)

    def poll(self) -> cython.bint:
        call: Participant | None = self.waiting
        while call is not None and not call.missing:
            call = self.waiting = call.next_reader
        self.polls += 1
        if call is None:
            if self.polls < IDLE_POLLS_MAX:
                return False
            self.stop_polling()
            return True  # The engine has skipped its next poller, and must poll again.
        if self._resume(call):
            self.polls = 0
            return True
        if self.polls < self.readers:
            return False
        # A later call may wait for other ranks. Looking seldom keeps the cost of a poll constant.
        self.polls = 0
        moved: cython.bint = False
        call = call.next_reader
        while call is not None:
            moved |= self._resume(call)
            call = call.next_reader
        return moved

    def arm(self) -> cython.int:
        if self.waiting is not None and self.base:
            self.polls = max(self.polls, self.readers)
            self.ask_to_be_woken()
        return 0

    def _resume(self, call: Participant) -> cython.bint:
        waiter: Operation | None = call.waiter
        if waiter is None or not self.scan(call):
            return False
        # Stepping it at once gets its receives posted ahead of any message that follows a skip.
        call.waiter = waiter.listener = None
        waiter.finish()
        call.step()
        return True
