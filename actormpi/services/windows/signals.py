"""Counters by which the ranks of a window tell each other how far they have come.

After its lock table, each rank's control memory holds, each from a new cache line:

    asleep     nonzero while one of its watches waits for a message
    posts      for each rank, how often that has exposed its window to this one;
    completes  and how often it has ended an access to this one
    arrivals   in rank 0's alone, for each rank: its number of the window's collectives
               (54 bits), and the kinds of the last two (5 bits each)

A rank that maps a counter raises it itself; any other sends a message to its owner.
Arrivals serve only where all ranks share a host. A watch polls for a moment, and then sleeps.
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

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context
from actormpi.actor.node import Node
from actormpi.base.errors import CollectiveMismatchError
from actormpi.base.operation import Operation
from actormpi.services.collectives.kinds import NAMES
from actormpi.services.windows.locks import table_end

POST, COMPLETE, ARRIVAL = range(3)
POLLS = cython.declare(cython.int, 1000)  # Some tens of microseconds.


def control_size(ranks: int) -> int:
    """Return the bytes of control memory that each rank of a window needs."""
    return _lines(table_end(ranks)) + 64 + 3 * _lines(8 * ranks)


def _lines(nbytes: int) -> int:
    return (nbytes + 63) // 64 * 64


class SignalWait(Operation):
    """Waits for a signal of one kind from each of some ranks."""

    signals: Signals
    kind: cython.int
    ranks: list[int]
    passed: cython.Py_ssize_t  # How many of the first have been seen.
    polls: cython.int

    def look(self) -> cython.bint:
        """Finish if the signals are there, and say whether the watch is over."""
        self.passed = self.signals.count_passed(self.kind, self.ranks, self.passed)
        if self.passed == len(self.ranks):
            error = self.signals.mismatch() if self.kind == ARRIVAL else None
            if error is not None:
                self.fail(error)
            self.finish()
        return self.finished

    def step(self) -> object:
        if self.finished or self.look():
            return None
        self.polls += 1
        if self.polls < POLLS:
            return self.signals.actor.node.schedule(self)
        return self.signals.sleep(self)

    def abandon(self, plain: cython.bint) -> cython.bint:
        if self.kind != ARRIVAL:  # A later watch also waits for the signals that this one wanted.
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
    controls: list[Any]
    areas: list[int]  # By rank: the address of its `asleep`, or 0 if that is not mapped here.
    home: cython.size_t
    barrier_address: cython.size_t  # The address of the arrivals, if all ranks map them.
    span: cython.size_t  # The bytes of the counters of one kind.
    counts: Any  # Laid out as the posts and completes: the values that are waited for.
    expected: cython.size_t
    arrival: cython.size_t  # This rank's word.
    everyone: list[int]
    polling: cython.bint
    asleep: dict[SignalWait, None]

    def __init__(self, actor: Actor, context: Context, window: int, controls: list[Any]) -> None:
        node: Node = actor.node
        start = _lines(table_end(context.size))
        self.actor = actor
        self.context = context
        self.window = window
        self.controls = controls
        self.areas = [0 if memory is None else array_address(memory) + start for memory in controls]
        self.home = self.areas[context.rank]
        self.span = _lines(8 * context.size)
        self.barrier_address = self.areas[0] + 64 + ARRIVAL * self.span if all(self.areas) else 0
        self.counts = np.zeros(2 * self.span, np.uint8)
        self.expected = array_address(self.counts)
        self.everyone = list(range(context.size))
        alone = len(node.actors) == 1 and not node.oversubscribed and not node.throttled
        self.polling = alone and self.barrier_address != 0
        self.asleep = {}

    def send(self, kind: cython.int, ranks: list[Any]) -> cython.int:
        """Signal these ranks. One that has gone is for a watch to raise."""
        rank: cython.long
        for rank in ranks:
            area: cython.size_t = self.areas[rank]
            if area:
                # A full fence: pairs with the `swap` in `sleep`, so no wake-up is lost.
                add(area + 64 + kind * self.span + 8 * self.context.rank, 1)
                self._wake(rank)
            else:
                value = self.window, kind
                self.actor.tell(self.context.world_rank(rank), "window signal", value)
        return 0

    def hear(self, rank: int, kind: object) -> None:
        add(self.home + 64 + (self.span if kind == COMPLETE else 0) + 8 * rank, 1)
        self.review()

    def anticipate(self, kind: cython.int, ranks: list[Any], change: cython.long) -> cython.int:
        """Have watches wait for one more signal from each of these ranks, or one fewer."""
        rank: cython.long
        for rank in ranks:
            word: cython.size_t = self.expected + kind * self.span + 8 * rank
            store(word, load(word) + change)
        return 0

    def watch(self, kind: cython.int, ranks: list[Any]) -> Operation:
        passed: cython.Py_ssize_t = self.count_passed(kind, ranks, 0)
        if passed == len(ranks) and kind != ARRIVAL and not self.context.revoked:
            return DONE
        watch: SignalWait = SignalWait.__new__(SignalWait)
        watch.signals = self
        watch.kind = kind
        watch.ranks = ranks
        watch.passed = passed
        if self.context.revoked:
            watch.fail(self.context.error_for(self.actor.rank, watch))
        elif passed == len(ranks):
            watch.look()
            for rank in ranks:  # This may have been the last arrival.
                self._wake(rank)
        elif self.polling:
            self.actor.node.schedule(watch)
        else:
            self.sleep(watch)
        return watch

    def arrive(self, call: cython.int) -> Operation:
        """Wait for all ranks to reach the next collective. The last one here must have ended."""
        self.arrival = (self.arrival >> 10) + 1 << 10 | (self.arrival & 31) << 5 | call
        # A full fence: of all the ranks that arrive, at least the last sees every word.
        swap(self.barrier_address + 8 * self.context.rank, self.arrival)
        return self.watch(ARRIVAL, self.everyone)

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

    def sleep(self, watch: SignalWait) -> cython.int:
        self.asleep[watch] = None
        swap(self.home, 1)
        return self.review()

    def review(self) -> cython.int:
        """Look again at each sleeping watch, because a counter has risen or a rank has left."""
        watch: SignalWait
        for watch in list(self.asleep):
            if not watch.look() and self.context.has_failures():
                for rank in watch.missing():
                    error = self.context.error_for(self.context.world_rank(rank), watch)
                    if error is not None:
                        watch.fail(error)
                        break
            if watch.finished:
                self.asleep.pop(watch, None)
        if not self.asleep:
            store(self.home, 0)
        return 0

    def stop(self) -> None:
        """End the watches of a closing rank, before the counters are freed."""
        for watch in list(self.asleep):
            watch.fail(CancelledError())

    def _wake(self, rank: cython.long) -> cython.int:
        if not load(self.areas[rank]):
            return 0
        if rank == self.context.rank:
            return self.review()
        self.actor.tell(self.context.world_rank(rank), "window wake", (self.window,))
        return 0
