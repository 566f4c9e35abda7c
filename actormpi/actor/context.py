"""The spaces in which one actor's messages match, and who can still be reached in them.

A `SessionState` is the actor's side of a session; the k-th sessions of all ranks belong together.
A `Context` is a numbered group of ranks within one. Messages in different contexts never match,
and a context id is never used again.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cython

from actormpi.actor.node import Node
from actormpi.base.errors import DeadlockError, MPIError, RankFailedError, RevokedError, name_ranks
from actormpi.base.lock import Lock
from actormpi.base.operation import Operation
from actormpi.transport.link import Link
from actormpi.transport.progress import ProgressEngine

ANY = -1  # A wildcard source or tag, inside the library.


@lru_cache(64)
def positions_in(members: Sequence[int]) -> dict[int, int]:
    """Return each member's place. The actors of a process share the table."""
    return {member: rank for rank, member in enumerate(members)}


class SessionState:
    node: Node
    engine: ProgressEngine
    lock: Lock  # The engine's.
    rank: cython.long  # The actor's, in the world.
    index: cython.long
    departed: dict[int, str | None]
    contexts: dict[int, Context]  # By id.
    unretrieved: dict[Operation, None]  # Failed, and nobody has been told.
    # Routines that closing waits for. The list never shrinks, which would cost a `realloc`.
    routines: list[Any]
    busy: cython.Py_ssize_t  # How many there are.
    close_notice: Operation | None  # Finishes when all processes know that it has closed.
    unacknowledged: set[Link]  # The processes that have yet to say so.
    agreed_dead: set[int]  # World ranks that an agreement has declared dead.
    shrunk: set[int]  # The context ids of the communicators that have been shrunk.
    closed: cython.bint

    def __init__(self, node: Node, rank: int, index: int) -> None:
        self.node = node
        self.engine = node.engine
        self.lock = node.engine.lock
        self.rank = rank
        self.index = index
        self.departed = node.departed(index)
        self.contexts = {}
        self.unretrieved = {}
        self.routines = []
        self.agreed_dead = set()
        self.shrunk = set()
        self.unacknowledged = set()

    def running(self) -> list[Operation]:
        return self.routines[: self.busy]

    def has_left(self, link: Link) -> bool:
        return link.dead or all(rank in self.departed for rank in link.ranks)

    def acknowledge_close(self, link: Link) -> None:
        self.unacknowledged.discard(link)
        if not self.unacknowledged and self.close_notice is not None:
            self.close_notice.finish()

    def enlist(self, routine: Operation) -> cython.int:
        if self.busy == len(self.routines):
            self.routines.append(None)
        routine.slot = self.busy
        self.routines[self.busy] = routine
        self.busy += 1
        return 0

    def discharge(self, routine: Operation) -> cython.int:
        self.busy -= 1
        last: Operation = self.routines[self.busy]
        last.slot = routine.slot
        self.routines[routine.slot] = last
        self.routines[self.busy] = None
        return 0


class Context:
    session: SessionState
    context_id: cython.size_t
    members: Sequence[int]  # World ranks.
    rank: cython.long
    size: cython.long
    purpose: str  # "messages", "collectives" or "window".
    revoked: cython.bint
    lingers: cython.bint  # Members serve it after they have said that they are closing.
    counter: cython.long  # The next collective tag.
    acknowledged: set[int]  # The failed ranks that a wildcard receive has already raised.
    identity: cython.bint
    positions: dict[int, int] | None
    failure_generation: cython.long  # The node's, when the next two were computed.
    failures: tuple[int, ...]
    deserted: cython.bint

    def __init__(
        self,
        session: SessionState,
        context_id: int,
        members: Sequence[int],
        rank: int,
        purpose: str,
    ) -> None:
        self.session = session
        self.context_id = context_id
        self.members = members if isinstance(members, range) else tuple(members)
        self.rank = rank
        self.size = len(members)
        self.purpose = purpose
        self.acknowledged = set()
        self.identity = members == range(self.size)
        self.failure_generation = -1
        session.contexts[context_id] = self

    def free(self) -> None:
        """Leave the scope. Operations that are under way still finish."""
        self.session.contexts.pop(self.context_id, None)

    def revoke(self) -> None:
        """Fail its operations, present and future, and drop its unmatched messages."""
        self.revoked = True
        self.session.node.revoked.add(self.context_id)
        self.session.node.schedule_failure_sweep()

    def world_rank(self, rank: cython.long) -> cython.long:
        return rank if self.identity else self.members[rank]

    def local_rank(self, world_rank: cython.long) -> cython.long:
        """Return a world rank's rank in this context, or -1."""
        if self.identity:
            return world_rank if world_rank < self.size else -1
        if self.positions is None:
            self.positions = positions_in(self.members)
        return self.positions.get(world_rank, -1)

    def has_failures(self) -> cython.bint:
        """Say whether `error_for` could return anything."""
        return self.revoked or len(self.session.departed) > 0

    def failed(self) -> tuple[int, ...]:
        """Return the ranks that are known to have died."""
        self._refresh()
        return self.failures

    def is_deserted(self) -> bool:
        """Say whether every other member has closed or died."""
        self._refresh()
        return self.deserted

    def failure(self, world_rank: int) -> str | None:
        """Return why a rank counts as dead, if it does."""
        failure = self.session.departed.get(world_rank)
        return failure or (self.session.node.lost.get(world_rank) if self.lingers else None)

    def error_for(self, world_rank: cython.long, operation: Operation) -> MPIError | None:
        """Return the error for an operation that needs this rank, or any, if it cannot finish."""
        if self.revoked:
            return self._name(RevokedError("the communicator has been revoked."), operation)
        if world_rank == ANY:
            fresh = [rank for rank in self.failed() if rank not in self.acknowledged]
            return self.death(fresh, operation) if fresh else None
        if world_rank not in self.session.departed:
            return None
        rank: cython.long = self.local_rank(world_rank)
        if self.failure(world_rank):
            return self.death([rank], operation)
        if self.lingers:
            return None
        cause = f"rank {rank} has closed its session without a matching call."
        return self._name(DeadlockError(cause), operation)

    def acknowledge(self, world_rank: int, error: MPIError) -> None:
        """Note that `error_for`'s error has been raised. A wildcard raises each failure once."""
        if world_rank == ANY and isinstance(error, RankFailedError):
            self.acknowledged.update(error.ranks)

    def death(self, ranks: Sequence[int], operation: Operation) -> MPIError:
        cause = f"{name_ranks(ranks)} failed ({self.failure(self.members[ranks[0]])})."
        return self._name(RankFailedError(cause, ranks), operation)

    def _name(self, error: MPIError, operation: Operation) -> MPIError:
        return error._at(self.rank, f"its {operation.describe()}")

    def _refresh(self) -> cython.int:
        if self.failure_generation == self.session.node.failure_generation:
            return 0
        self.failure_generation = self.session.node.failure_generation
        gone = [
            rank for rank in self.session.departed if self.local_rank(rank) not in (-1, self.rank)
        ]
        self.failures = tuple(
            sorted([self.local_rank(rank) for rank in gone if self.failure(rank)])
        )
        self.deserted = len(self.failures if self.lingers else gone) == self.size - 1
        return 0
