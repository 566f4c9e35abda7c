"""What `agree` and `shrink` vote on, and what a rank remembers of their decisions."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from operator import and_
from typing import Any, TypeVar

import numpy as np

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context, SessionState
from actormpi.base.errors import (
    ArgumentError,
    ArgumentTypeError,
    CollectiveMismatchError,
    DeadlockError,
    RankFailedError,
    RevokedError,
    name_ranks,
)
from actormpi.services.communicators.agreement import Agreement, Agreements, from_bitmap, to_bitmap
from actormpi.services.communicators.construct import compact

T = TypeVar("T")

Vote = tuple[str, int, bytes]  # The call, its flag, and the ranks known to have failed.


def failed(context: Context) -> tuple[int, ...]:
    """Return the ranks that this rank has seen die, or has agreed to be dead."""
    agreed = context.session.agreed_dead
    if not agreed:
        return context.failed()
    ranks = {*context.failed(), *map(context.local_rank, agreed)} - {-1}
    return tuple(sorted(ranks))


def as_flag(flag: Any) -> int:
    if isinstance(flag, (bool, np.bool)):
        return bool(flag)
    if not isinstance(flag, (int, np.integer)):
        raise ArgumentTypeError(f"flag must be a bool or an integer, not {flag!r}.", "ERR_ARG")
    if not -(1 << 63) <= int(flag) < 1 << 64:
        raise ArgumentError(f"flag is {flag}, which does not fit into 64 bits.")
    return int(flag)


async def agree(agreements: Agreements, context: Context, flag: int) -> int:
    value: int = (await _decide(agreements, context, "agree", flag))[0]
    return value


async def shrink(
    agreements: Agreements, context: Context, build: Callable[[int, Sequence[int], int], T]
) -> T:
    """Return `build(context_id, members, rank)` for the survivors."""
    context_id, dead = await _decide(agreements, context, "shrink", 0)
    context.session.shrunk.add(context.context_id)
    rank = context.rank - sum(other < context.rank for other in from_bitmap(dead))
    return build(context_id, _survivors(context.members, dead), rank)


def clear_errors(session: SessionState) -> None:
    """At close, drop the unseen errors from which the program has recovered by shrinking."""
    shrunk = session.shrunk
    for operation in list(session.unretrieved) if shrunk else ():
        context = getattr(operation, "context", None)
        recovered = context is None or context.context_id & ~1 in shrunk
        if recovered and isinstance(operation.error, RankFailedError | RevokedError):
            del session.unretrieved[operation]


async def _decide(
    agreements: Agreements, context: Context, call: str, flag: int
) -> tuple[int, bytes]:
    actor = agreements.actor
    vote = call, flag, to_bitmap(failed(context))
    agreement = Agreement(actor, context, call, vote, partial(_propose, actor, context))
    if actor.rank in context.session.agreed_dead:  # The others have gone on without it.
        raise _lost(context, call)
    value, dead, closed, matching = await agreement.decision(agreements)
    context.session.agreed_dead.update(map(context.world_rank, from_bitmap(dead)))
    if context.rank in from_bitmap(dead):
        raise _lost(context, call)
    if closed:
        cause = f"{name_ranks(from_bitmap(closed))} closed without a matching call."
        raise DeadlockError(cause)._at(context.rank, f"{call}()")
    if not matching:
        cause = "some ranks called agree(), and some shrink()."
        raise CollectiveMismatchError(cause)._at(context.rank, f"{call}()")
    return value, dead


def _lost(context: Context, call: str) -> RankFailedError:
    cause = "another rank has lost touch with it, so all count it as failed."
    return RankFailedError(cause, [context.rank])._at(context.rank, f"{call}()")


def _propose(
    actor: Actor, context: Context, votes: list[Vote], absent: list[int]
) -> tuple[int, bytes, bytes, bool]:
    """Return the result, the dead ranks, the closed ones, and whether all made the same call."""
    calls, flags, bitmaps = zip(*votes, strict=True)
    dead = set(context.failed()).union(*map(from_bitmap, set(bitmaps)))
    value = actor.new_context_id() if "shrink" in calls else reduce(and_, flags)
    return value, to_bitmap(dead), to_bitmap(set(absent) - dead), len(set(calls)) == 1


@lru_cache(16)
def _survivors(members: Sequence[int], dead: bytes) -> Any:
    """The cache lets the actors of a process share one tuple."""
    gone = set(from_bitmap(dead))
    return compact([member for rank, member in enumerate(members) if rank not in gone])
