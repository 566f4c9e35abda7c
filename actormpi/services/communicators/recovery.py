"""What `agree` and `shrink` vote on, and what a rank remembers of their decisions.

Sets of ranks travel as bitmaps, so that a control message holds any of them.
"""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial, reduce
from operator import and_
from typing import Any, TypeVar

import numpy as np

from actormpi.actor.actor import Actor
from actormpi.actor.channel import Channel, Scope
from actormpi.base.errors import (
    ArgumentError,
    ArgumentTypeError,
    CollectiveMismatchError,
    DeadlockError,
    RankFailedError,
    RevokedError,
    name_ranks,
)
from actormpi.services.communicators.agreement import Agreement
from actormpi.services.communicators.forming import compact

T = TypeVar("T")

Vote = tuple[str, int, bytes]  # The call, its flag, and the ranks known to have failed.
_AGREED, _SHRUNK = "agreed failures", "shrunk"  # Keys in `Scope.services`.


def failed(channel: Channel) -> tuple[int, ...]:
    """Return the ranks that this rank has seen die, or has agreed to be dead."""
    agreed = channel.scope.services.get(_AGREED, ())
    if not agreed:
        return channel.failed()
    ranks = {*channel.failed(), *map(channel.local_rank, agreed)} - {-1}
    return tuple(sorted(ranks))


def as_flag(flag: Any) -> int:
    if isinstance(flag, (bool, np.bool)):
        return bool(flag)
    if not isinstance(flag, (int, np.integer)):
        raise ArgumentTypeError(f"flag must be a bool or an integer, not {flag!r}.", "ERR_ARG")
    if not -(1 << 63) <= int(flag) < 1 << 64:
        raise ArgumentError(f"flag is {flag}, which does not fit into 64 bits.")
    return int(flag)


async def agree(actor: Actor, channel: Channel, flag: int) -> int:
    value: int = (await _decide(actor, channel, "agree", flag))[0]
    return value


async def shrink(
    actor: Actor, channel: Channel, build: Callable[[int, Sequence[int], int], T]
) -> T:
    """Return `build(context, members, rank)` for the survivors."""
    context, dead = await _decide(actor, channel, "shrink", 0)
    channel.scope.services.setdefault(_SHRUNK, set()).add(channel.context)
    rank = channel.rank - sum(other < channel.rank for other in _ranks(dead))
    return build(context, _survivors(channel.members, dead), rank)


def forgive(scope: Scope) -> None:
    """At close, drop the unseen errors from which the program has recovered by shrinking."""
    shrunk = scope.services.get(_SHRUNK, ())
    for operation in list(scope.unseen) if shrunk else ():
        channel = getattr(operation, "channel", None)
        recovered = channel is None or channel.context & ~1 in shrunk
        if recovered and isinstance(operation.error, RankFailedError | RevokedError):
            del scope.unseen[operation]


async def _decide(actor: Actor, channel: Channel, call: str, flag: int) -> tuple[int, bytes]:
    vote = call, flag, _bitmap(failed(channel))
    agreement = Agreement(actor, channel, call, vote, partial(_propose, actor, channel))
    value, dead, closed, matching = await agreement.decision()
    if dead:
        agreed = channel.scope.services.setdefault(_AGREED, set())
        agreed.update(map(channel.world_rank, _ranks(dead)))
    cannot = f"rank {channel.rank} cannot finish {call}()"
    if closed:
        cause = f"{name_ranks(_ranks(closed))} closed without a matching call"
        raise DeadlockError(f"{cannot}: {cause}.")
    if not matching:
        raise CollectiveMismatchError(f"{cannot}: some ranks called agree(), and some shrink().")
    if channel.rank in _ranks(dead):
        cause = "another rank has lost touch with it, so all count it as failed"
        raise RankFailedError(f"{cannot}: {cause}.", [channel.rank])
    return value, dead


def _propose(
    actor: Actor, channel: Channel, votes: list[Vote], absent: list[int]
) -> tuple[int, bytes, bytes, bool]:
    """Return the result, the dead ranks, the closed ones, and whether all made the same call."""
    calls, flags, bitmaps = zip(*votes, strict=True)
    dead = set(channel.failed()).union(*map(_ranks, set(bitmaps)))
    value = actor.new_context() if "shrink" in calls else reduce(and_, flags)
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
