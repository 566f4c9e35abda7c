"""The spaces in which one actor's messages match, and who can still be reached in them.

A `Scope` is the actor's side of a session; the k-th session of each rank belong together.
A `Channel` is a numbered group of ranks within one. Messages on different channels never
match. A channel's context is never used again.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from typing import Any

import cython

from actormpi.actor.node import Node
from actormpi.base.errors import DeadlockError, MPIError, RankFailedError, RevokedError, name_ranks
from actormpi.base.operation import Operation

ANY = -1  # A wildcard source or tag, inside the library.


@lru_cache(64)
def positions_in(members: Sequence[int]) -> dict[int, int]:
    """Return each member's place. The actors of a process share the table."""
    return {member: rank for rank, member in enumerate(members)}


class Scope:
    node: Node
    rank: cython.long  # The actor's, in the world.
    index: cython.long
    departed: dict[int, str | None]
    channels: dict[int, Channel]  # By context.
    unseen: dict[Operation, None]  # Failed, and nobody has been told.
    # Routines that closing waits for. The list never shrinks, which would cost a `realloc`.
    routines: list[Any]
    busy: cython.Py_ssize_t  # How many there are.
    on_close: list[Callable[[], Awaitable[object]]]  # Awaited once peers have been told.
    services: dict[object, Any]  # What a service keeps for this session, under its own key.
    closed: cython.bint

    def __init__(self, node: Node, rank: int, index: int) -> None:
        self.node = node
        self.rank = rank
        self.index = index
        self.departed = node.departed(index)
        self.channels = {}
        self.unseen = {}
        self.routines = []
        self.on_close = []
        self.services = {}

    def running(self) -> list[Operation]:
        return self.routines[: self.busy]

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


class Channel:
    scope: Scope
    context: cython.size_t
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
    epoch: cython.long  # That of the node, when the next two were computed.
    failures: tuple[int, ...]
    deserted: cython.bint

    def __init__(
        self, scope: Scope, context: int, members: Sequence[int], rank: int, purpose: str
    ) -> None:
        self.scope = scope
        self.context = context
        self.members = members if isinstance(members, range) else tuple(members)
        self.rank = rank
        self.size = len(members)
        self.purpose = purpose
        self.acknowledged = set()
        self.identity = members == range(self.size)
        self.epoch = -1
        scope.channels[context] = self

    def free(self) -> None:
        """Leave the scope. Operations that are under way still finish."""
        self.scope.channels.pop(self.context, None)

    def world_rank(self, rank: cython.long) -> cython.long:
        return rank if self.identity else self.members[rank]

    def local_rank(self, world_rank: cython.long) -> cython.long:
        """Return a world rank's rank in this channel, or -1."""
        if self.identity:
            return world_rank if world_rank < self.size else -1
        if self.positions is None:
            self.positions = positions_in(self.members)
        return self.positions.get(world_rank, -1)

    def troubled(self) -> cython.bint:
        """Say whether `doom` could return anything."""
        return self.revoked or len(self.scope.departed) > 0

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
        failure = self.scope.departed.get(world_rank)
        return failure or (self.scope.node.lost.get(world_rank) if self.lingers else None)

    def doom(self, world_rank: cython.long, operation: Operation) -> MPIError | None:
        """Return the error for an operation that needs this rank, or any, if it cannot finish."""
        if self.revoked:
            return RevokedError(self._cannot(operation, "the communicator has been revoked"))
        if world_rank == ANY:
            fresh = [rank for rank in self.failed() if rank not in self.acknowledged]
            return self.death(fresh, operation) if fresh else None
        if world_rank not in self.scope.departed:
            return None
        rank: cython.long = self.local_rank(world_rank)
        if self.failure(world_rank):
            return self.death([rank], operation)
        if self.lingers:
            return None
        return DeadlockError(
            self._cannot(operation, f"rank {rank} has closed its session without a matching call")
        )

    def acknowledge(self, world_rank: int, error: MPIError) -> None:
        """Note that `doom`'s error has been raised. A wildcard raises each failure once."""
        if world_rank == ANY and isinstance(error, RankFailedError):
            self.acknowledged.update(error.ranks)

    def death(self, ranks: Sequence[int], operation: Operation) -> RankFailedError:
        cause = f"{name_ranks(ranks)} failed ({self.failure(self.members[ranks[0]])})"
        return RankFailedError(self._cannot(operation, cause), ranks)

    def _cannot(self, operation: Operation, cause: str) -> str:
        return f"rank {self.rank} cannot finish its {operation.describe()}: {cause}."

    def _refresh(self) -> cython.int:
        if self.epoch == self.scope.node.epoch:
            return 0
        self.epoch = self.scope.node.epoch
        gone = [
            rank for rank in self.scope.departed if self.local_rank(rank) not in (-1, self.rank)
        ]
        self.failures = tuple(
            sorted([self.local_rank(rank) for rank in gone if self.failure(rank)])
        )
        self.deserted = len(self.failures if self.lingers else gone) == self.size - 1
        return 0
