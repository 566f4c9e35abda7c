"""Counters by which the ranks of a window tell each other how far they have come.

After its lock table, each rank's control memory holds, each from a new cache line:

    asleep     nonzero while one of its waits sleeps until a message comes
    posts      for each rank, how often that has exposed its window to this one;
    completes  and how often it has ended an access to this one
    arrivals   in rank 0's alone, for each rank: its number of the window's collectives
               (54 bits), and the kinds of the last two (5 bits each)

A rank that maps a counter raises it itself; any other sends a message to its owner.
Arrivals serve only where a few ranks share a host. A wait polls for a moment, and then sleeps.
"""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Iterable
from typing import Any

import cython
import numpy as np
from cython.cimports.actormpi.base.arrays import array_address
from cython.cimports.actormpi.base.native import add, load, store, swap
from cython.cimports.actormpi.base.operation import DONE
from cython.cimports.actormpi.services.windows.control import counters_span, signals_offset

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context
from actormpi.base.errors import CollectiveMismatchError
from actormpi.base.operation import Operation
from actormpi.services.collectives.kinds import NAMES
from actormpi.services.windows.directory import Directory
from actormpi.services.windows.staging import Staging

POST, COMPLETE, ARRIVAL = range(3)
POLLS_BEFORE_SLEEP = cython.declare(cython.int, 1000)  # Some tens of microseconds.
# Each rank reads all arrivals. Among more ranks than this, the barrier of a communicator is faster.
ARRIVALS_MAX_RANKS = 64


class SignalWait(Operation):
    """Waits for a signal of one kind from each of some ranks."""

    signals: Signals
    kind: cython.int
    ranks: list[int]
    passed: cython.Py_ssize_t  # How many of the first have been seen.
    polls: cython.int

    def look(self) -> cython.bint:
        """Finish if the signals are there, and say whether the wait is over."""
        self.passed = self.signals.count_passed(self.kind, self.ranks, self.passed)
        if self.passed == len(self.ranks):
            error = self.signals.mismatch() if self.kind == ARRIVAL else None
            if self.kind == ARRIVAL and self.signals.staging is not None and not self.finished:
                self.signals.staging.end_epoch()
            if error is not None:
                self.fail(error)
            self.finish()
        return self.finished

    def step(self) -> object:
        if self.signals.stopped:
            return self.fail(CancelledError())
        if self.finished or self.look():
            return None
        self.polls += 1
        if self.polls < POLLS_BEFORE_SLEEP:
            return self.signals.actor.engine.schedule(self)
        return self.signals.sleep(self)

    def abandon(self, plain: cython.bint) -> cython.bint:
        if self.kind != ARRIVAL:  # A later wait also waits for the signals that this one wanted.
            self.signals.asleep.pop(self, None)
            self.fail(CancelledError())
        return True

    def missing(self) -> list[int]:
        return [rank for rank in self.ranks if not self.signals.has(self.kind, rank)]

    def describe(self) -> str:
        if self.kind == ARRIVAL:
            return f"{NAMES[self.signals.arrival & 31]}() on a window"
        if self.kind == POST:
            return "access, which waits for its targets to enter expose()"
        return "expose, which waits for its origins to leave access()"

    def needs(self) -> Iterable[int]:
        return [] if self.finished else [self.signals.context.world_rank(r) for r in self.missing()]


class Signals:
    actor: Actor
    context: Context  # That of the window's collectives.
    window: int  # The context by which control messages name the window.
    directory: Directory
    staging: Staging | None
    start: cython.size_t  # The offset of `asleep` in a control memory,
    home: cython.size_t  # and its address in this rank's.
    barrier_address: cython.size_t  # The address of the arrivals, if all ranks map them.
    span: cython.size_t  # The bytes of the counters of one kind.
    counts: Any  # Laid out as the posts and completes: the values that are waited for.
    expected: cython.size_t
    arrival: cython.size_t  # This rank's word.
    everyone: list[int] | None
    polling: cython.bint
    stopped: cython.bint
    asleep: dict[SignalWait, None]

    def __init__(
        self, actor: Actor, context: Context, directory: Directory, one_host: bool
    ) -> None:
        self.actor = actor
        self.context = context
        self.window = directory.context.context_id
        self.directory = directory
        self.start = signals_offset(context.size)
        self.home = directory.control_of(context.rank) + self.start
        self.span = counters_span(context.size)
        if one_host and context.size <= ARRIVALS_MAX_RANKS and directory.control_of(0):
            self.barrier_address = directory.control_of(0) + self.start + 64 + ARRIVAL * self.span
        engine = actor.engine
        alone = len(actor.node.ranks) == 1 and not engine.oversubscribed and not engine.throttled
        self.polling = alone and one_host
        self.asleep = {}

    def send(self, kind: cython.int, ranks: list[Any]) -> cython.int:
        """Signal these ranks. One that has gone is for a wait to raise."""
        rank: cython.long
        for rank in ranks:
            control: cython.size_t = self.directory.control_of(rank)
            if control:
                # A full fence: pairs with the `swap` in `sleep`, so no wake-up is lost.
                add(control + self.start + 64 + kind * self.span + 8 * self.context.rank, 1)
                self._wake(rank)
            else:
                value = self.window, kind
                self.actor.tell(self.context.world_rank(rank), "window signal", value)
        return 0

    def hear(self, rank: int, kind: object) -> None:
        add(self.home + 64 + (self.span if kind == COMPLETE else 0) + 8 * rank, 1)
        self.review()

    def anticipate(self, kind: cython.int, ranks: list[Any], change: cython.long) -> cython.int:
        """Have waits wait for one more signal from each of these ranks, or one fewer."""
        if self.counts is None:
            self.counts = np.zeros(2 * self.span, np.uint8)
            self.expected = array_address(self.counts)
        rank: cython.long
        for rank in ranks:
            word: cython.size_t = self.expected + kind * self.span + 8 * rank
            store(word, load(word) + change)
        return 0

    def wait_for(self, kind: cython.int, ranks: list[Any]) -> Operation:
        passed: cython.Py_ssize_t = self.count_passed(kind, ranks, 0)
        if passed == len(ranks) and kind != ARRIVAL and not self.context.revoked:
            return DONE
        wait: SignalWait = SignalWait.__new__(SignalWait)
        wait.signals = self
        wait.kind = kind
        wait.ranks = ranks
        wait.passed = passed
        if self.context.revoked:
            wait.fail(self.context.error_for(self.actor.rank, wait))
        elif passed == len(ranks):
            wait.look()
            for rank in ranks:  # This may have been the last arrival.
                self._wake(rank)
        elif self.polling:
            self.actor.engine.schedule(wait)
        else:
            self.sleep(wait)
        return wait

    def arrive(self, call: cython.int) -> Operation:
        """Wait for all ranks to reach the next collective. The last one here must have ended."""
        self.arrival = (self.arrival >> 10) + 1 << 10 | (self.arrival & 31) << 5 | call
        # A full fence: of all the ranks that arrive, at least the last sees every word.
        swap(self.barrier_address + 8 * self.context.rank, self.arrival)
        if self.everyone is None:
            self.everyone = list(range(self.context.size))
        return self.wait_for(ARRIVAL, self.everyone)

    def has(self, kind: cython.int, rank: cython.long) -> cython.bint:
        # Acquire: what a rank wrote before it signalled is visible after this.
        if kind == ARRIVAL:
            return load(self.barrier_address + 8 * rank) >> 10 >= self.arrival >> 10
        place: cython.size_t = kind * self.span + 8 * rank
        return load(self.home + 64 + place) >= load(self.expected + place)

    def count_passed(
        self, kind: cython.int, ranks: list[Any], passed: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        while passed < len(ranks) and self.has(kind, ranks[passed]):
            passed += 1
        return passed

    def mismatch(self) -> CollectiveMismatchError | None:
        """Compare the calls of the ranks, which have arrived, and may be one call further."""
        rank: cython.long
        for rank in range(self.context.size):
            word: cython.size_t = load(self.barrier_address + 8 * rank)
            call: cython.size_t = (word if word >> 10 == self.arrival >> 10 else word >> 5) & 31
            if call != self.arrival & 31:
                return CollectiveMismatchError(
                    f"rank {self.context.rank} called {NAMES[self.arrival & 31]}() on a window, "
                    f"but rank {rank} called {NAMES[call]}(). All ranks must make the same "
                    "collective calls, in the same order."
                )
        return None

    def sleep(self, wait: SignalWait) -> cython.int:
        self.asleep[wait] = None
        swap(self.home, 1)
        return self.review()

    def review(self) -> cython.int:
        """Look again at each sleeping wait, because a counter has risen or a rank has left."""
        wait: SignalWait
        for wait in list(self.asleep):
            if not wait.look() and self.context.has_failures():
                for rank in wait.missing():
                    error = self.context.error_for(self.context.world_rank(rank), wait)
                    if error is not None:
                        wait.fail(error)
                        break
            if wait.finished:
                self.asleep.pop(wait, None)
        if not self.asleep:
            store(self.home, 0)
        return 0

    def stop(self) -> None:
        """End all waits, before the counters are freed."""
        self.stopped = True
        for wait in list(self.asleep):
            wait.fail(self.context.error_for(self.actor.rank, wait) or CancelledError())
        self.asleep.clear()

    def _wake(self, rank: cython.long) -> cython.int:
        control: cython.size_t = self.directory.control_of(rank)
        if not control or not load(control + self.start):
            return 0
        if rank == self.context.rank:
            return self.review()
        self.actor.tell(self.context.world_rank(rank), "window wake", (self.window,))
        return 0
