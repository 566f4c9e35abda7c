"""Have the surviving ranks of a communicator decide on one value, whoever dies meanwhile.

The lowest rank that has not left leads. It gathers every rank's VOTE, sends a PROPOSAL, waits
until each rank has ACCEPTED that, and then announces that it is DECIDED. If the leader
leaves, all vote again for the next, who repeats the proposal that it holds, if any.

Invariant: nobody decides until every living rank holds the proposal. So later leaders can
only repeat it, and a rank that has decided needs no memory: whoever comes to it with a
proposal has the right one. This rests on a death never being reported falsely, and after
all that the dead rank sent. Control messages carry it, so it works when revoked.

A cut between two hosts breaks that assumption: the leader goes on without a rank that others
still hear, and that may wait for them. So the decision lists the ranks that have not accepted
it, and whoever still reaches one passes the decision on.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any

import cython
import numpy as np

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context
from actormpi.base.operation import Operation

VOTE = cython.declare(cython.int, 0)
PROPOSAL = cython.declare(cython.int, 1)
ACCEPTED = cython.declare(cython.int, 2)
DECIDED = cython.declare(cython.int, 3)

Key = tuple[int, int]  # A context, and how many agreements came before on it.
# The votes in order of arrival, and the ranks that left without voting, give the proposal.
Propose = Callable[[list[Any], list[int]], Any]


class Agreement(Operation):
    """One rank's part. It finishes with the decided value in `proposal`."""

    actor: Actor
    context: Context
    members: Sequence[int]
    departed: dict[int, str | None]
    rank: cython.long
    call: str
    vote: Any
    propose: Propose
    key: tuple[Any, ...]
    proposal: Any
    proposer: cython.long
    leader: cython.long
    votes: dict[int, Any]
    missing: set[int]  # Whose vote or acceptance a leader waits for.

    def __init__(
        self, actor: Actor, context: Context, call: str, vote: Any, propose: Propose
    ) -> None:
        self.actor = actor
        self.context = context
        self.members = context.members
        self.departed = context.session.departed
        self.rank = context.rank
        self.call = call
        self.vote = vote
        self.propose = propose
        self.key = context.context_id, context.counter
        self.proposal = None
        self.proposer = -1
        self.leader = -1
        self.votes = {}
        self.missing = set()
        context.counter += 1

    async def decision(self, agreements: Agreements) -> Any:
        agreements.open[self.key] = self
        try:
            for source, (step, value) in agreements.early.pop(self.key, {}).items():
                self.hear(source, step, value)
            self.review()
            await self
        finally:
            del agreements.open[self.key]
        return self.proposal

    def review(self) -> cython.int:
        """Take account of the ranks that have left."""
        if self.finished:
            return 0
        rank = self.rank
        leader = max(self.leader, 0)
        while leader < rank and self._has_left(leader):
            leader += 1
        if leader != self.leader:
            self.leader = leader
            if leader == rank:
                self.votes[rank] = self.vote
                unheard = range(rank + 1, self.context.size) if self.proposal is None else ()
                self.missing = set(unheard).difference(self.votes)
            else:
                self._tell([leader], VOTE, (self.vote, self.proposal is not None))
        if leader == rank:
            self.missing = {other for other in self.missing if not self._has_left(other)}
            self._lead()
        return 0

    def hear(self, source: Any, step: cython.int, value: Any) -> cython.int:
        rank = self.context.local_rank(source)
        if self.finished:
            return 0
        if step == PROPOSAL and (rank > self.proposer or value == self.proposal):
            self.proposal, self.proposer = value, max(rank, self.proposer)
            self._tell([rank], ACCEPTED, None)
        elif step == DECIDED:
            self._conclude(value[0] or self.proposal, value[1])
        elif step in (VOTE, ACCEPTED):
            if step == VOTE:
                self.votes[rank] = value[0]
            if (step == ACCEPTED) == (self.proposer == self.rank):
                self.missing.discard(rank)
            if self.leader == self.rank:
                self._lead()
        return 0

    def _lead(self) -> cython.int:
        if self.missing:
            return 0
        rank, everyone = self.rank, range(self.context.size)
        others = [other for other in everyone[rank + 1 :] if not self._has_left(other)]
        if self.proposer != rank:
            if self.proposal is None:
                absent = [other for other in everyone if other not in self.votes]
                self.proposal = self.propose(list(self.votes.values()), absent)
            self.proposer = rank
            self.missing = set(others)
            self._tell(others, PROPOSAL, self.proposal)
        if not self.missing:
            skipped = (
                [other for other in everyone if self._has_left(other)] if self.departed else []
            )
            self._tell(others, DECIDED, (None, to_bitmap(skipped)))
            self.finish()
        return 0

    def _conclude(self, proposal: Any, skipped: bytes) -> cython.int:
        self.proposal = proposal
        # Those who have voted here took this rank for the next leader.
        waiting = {*self.votes, *from_bitmap(skipped)}
        present = [rank for rank in waiting if not self._has_left(rank)]
        self._tell(present, DECIDED, (proposal, b""))
        return self.finish()

    def _has_left(self, rank: cython.long) -> cython.bint:
        return len(self.departed) > 0 and self.members[rank] in self.departed

    def _tell(self, ranks: Iterable[int], step: cython.int, value: Any) -> cython.int:
        for rank in list(ranks):
            if rank != self.rank:
                self.actor.tell(self.members[rank], "agreement", (self.key, step, value))
        return 0

    def describe(self) -> str:
        return f"{self.call}()"

    def needs(self) -> Sequence[int]:
        ranks = self.missing if self.leader == self.rank else [self.leader]
        return [self.members[rank] for rank in ranks]


class Agreements:
    """One actor's agreements."""

    actor: Actor
    open: dict[Key, Agreement]
    early: dict[Key, dict[int, tuple[int, Any]]]  # Steps of those not begun here, by source.

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self.open = {}
        self.early = {}
        actor.on_sweep.append(self.review)
        actor.handlers["agreement"] = self.hear

    def review(self) -> None:
        agreement: Agreement
        for agreement in list(self.open.values()):
            agreement.review()

    def hear(self, source: int, message: tuple[Key, int, Any]) -> None:
        key, step, value = message
        agreement: Agreement | None = self.open.get(key)
        if agreement is not None and not agreement.finished:
            if source not in agreement.departed:
                agreement.hear(source, step, value)
        elif step == PROPOSAL:  # A proposal exists, so this rank has voted, and decided.
            self.actor.tell(source, "agreement", (key, ACCEPTED, None))
        elif step == VOTE and value[1]:
            self.actor.tell(source, "agreement", (key, DECIDED, (None, b"")))
        elif step == VOTE or (step == DECIDED and value[0] and not self._has_begun(key)):
            self.early.setdefault(key, {})[source] = step, value

    def _has_begun(self, key: Key) -> bool:
        context = self.actor.find_context(key[0])
        return context is not None and context.counter > key[1]


def to_bitmap(ranks: Collection[int]) -> bytes:
    """Return a set of ranks in a form that fits into a control message, however many they are."""
    bits = sum([1 << rank for rank in ranks])
    return bits.to_bytes((bits.bit_length() + 7) // 8, "little")


@lru_cache(16)
def from_bitmap(bitmap: bytes) -> list[Any]:
    bits = np.unpackbits(np.frombuffer(bitmap, np.uint8), bitorder="little")
    return np.flatnonzero(bits).tolist()
