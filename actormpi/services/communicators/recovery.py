"""What `agree` and `shrink` vote on, and what a rank remembers of their decisions.

Sets of ranks travel as bitmaps, so that a control message holds any of them.
"""

from collections.abc import Callable, Collection, Sequence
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
from actormpi.services.communicators.agreement import Agreement, Agreements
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
    rank = context.rank - sum(other < context.rank for other in _ranks(dead))
    return build(context_id, _survivors(context.members, dead), rank)


def clear_errors(session: SessionState) -> None:
    """At close, drop the unseen errors from which the program has recovered by shrinking."""
    shrunk = session.shrunk
    for operation in list(session.unseen) if shrunk else ():
        context = getattr(operation, "context", None)
        recovered = context is None or context.context_id & ~1 in shrunk
        if recovered and isinstance(operation.error, RankFailedError | RevokedError):
            del session.unseen[operation]


async def _decide(
    agreements: Agreements, context: Context, call: str, flag: int
) -> tuple[int, bytes]:
    actor = agreements.actor
    vote = call, flag, _bitmap(failed(context))
    agreement = Agreement(actor, context, call, vote, partial(_propose, actor, context))
    value, dead, closed, matching = await agreement.decision(agreements)
    if dead:
        context.session.agreed_dead.update(map(context.world_rank, _ranks(dead)))
    cannot = f"rank {context.rank} cannot finish {call}()"
    if closed:
        cause = f"{name_ranks(_ranks(closed))} closed without a matching call"
        raise DeadlockError(f"{cannot}: {cause}.")
    if not matching:
        raise CollectiveMismatchError(f"{cannot}: some ranks called agree(), and some shrink().")
    if context.rank in _ranks(dead):
        cause = "another rank has lost touch with it, so all count it as failed"
        raise RankFailedError(f"{cannot}: {cause}.", [context.rank])
    return value, dead


def _propose(
    actor: Actor, context: Context, votes: list[Vote], absent: list[int]
) -> tuple[int, bytes, bytes, bool]:
    """Return the result, the dead ranks, the closed ones, and whether all made the same call."""
    calls, flags, bitmaps = zip(*votes, strict=True)
    dead = set(context.failed()).union(*map(_ranks, set(bitmaps)))
    value = actor.new_context_id() if "shrink" in calls else reduce(and_, flags)
    return value, _bitmap(dead), _bitmap(set(absent) - dead), len(set(calls)) == 1


def _bitmap(ranks: Collection[int]) -> bytes:
    if not ranks:
        return b""
    bits = sum(1 << rank for rank in ranks)
    return bits.to_bytes((bits.bit_length() + 7) // 8, "little")


@lru_cache(16)
def _ranks(bitmap: bytes) -> list[Any]:
    bits = np.unpackbits(np.frombuffer(bitmap, np.uint8), bitorder="little")
    return np.flatnonzero(bits).tolist()


@lru_cache(16)
def _survivors(members: Sequence[int], dead: bytes) -> Any:
    """The cache lets the actors of a process share one tuple."""
    gone = set(_ranks(dead))
    return compact([member for rank, member in enumerate(members) if rank not in gone])
