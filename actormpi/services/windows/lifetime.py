"""Make windows, route their control messages, and end them.

Invariant: a rank keeps its window's memory, and serves it, until every other member has
freed the window, closed or died. A window that is never freed lasts until close.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actormpi.actor.actor import Actor
from actormpi.actor.channel import Channel, Scope
from actormpi.actor.node import handles
from actormpi.actor.routine import Routine
from actormpi.base.arena import alloc
from actormpi.base.errors import ArgumentTypeError, CollectiveMismatchError, name_ranks
from actormpi.base.operation import Operation
from actormpi.services.collectives.allreduce import barrier
from actormpi.services.collectives.collective import Collective, begin
from actormpi.services.collectives.exchange import allgather
from actormpi.services.collectives.kinds import kind_of
from actormpi.services.collectives.team import Team
from actormpi.services.windows.member import Member, Part
from actormpi.services.windows.ordering import Policy
from actormpi.services.windows.signals import control_size
from actormpi.transport.sharing import open_shared, share

Info = Mapping[str, object] | None


class Introduction(NamedTuple):
    """What a rank tells the others of its part."""

    contexts: list[int]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    control: Any  # Handles, by which peers on its host map the memory.
    array: Any


class Windows:
    """An actor's windows that other ranks may still use, by context."""

    def __init__(self, actor: Actor) -> None:
        self.members: dict[int, Member] = {}
        self._parents: dict[Member, Channel] = {}
        actor.on_sweep.append(self._sweep)

    def add(self, member: Member, parent: Channel) -> None:
        self.members[member.channel.context] = member
        self._parents[member] = parent

    def remove(self, member: Member) -> None:
        del self.members[member.channel.context], self._parents[member]
        member.dismantle()

    def _sweep(self) -> None:
        for member, parent in list(self._parents.items()):
            if parent.revoked and not member.channel.revoked:
                for channel in member.channels():
                    channel.revoked = True
                member.actor.node.disturb()
            if member.scope.index in member.actor.scopes:
                member.review()


def windows_of(actor: Actor) -> Windows:
    if Windows not in actor.services:
        actor.services[Windows] = Windows(actor)
    windows: Windows = actor.services[Windows]
    return windows


class Creation(Routine):
    """Makes a window. `memory` returns the rank's array, or raises, which fails every rank."""

    array: NDArray[Any]
    member: Member | None = None
    settled = False  # It is known which array the window keeps.

    def __init__(
        self,
        team: Team,
        parent: Channel,
        call: str,
        memory: Callable[[], NDArray[Any]],
        info: Info,
        wrap: Callable[[Member], object],
    ) -> None:
        self.team, self.actor, self.parent, self.call = team, team.actor, parent, call
        self.shared = call == "win_allocate"
        everyone = begin(team, kind_of(call), self._introduce, (memory, info), None)
        self.start(parent.scope, self._assemble(everyone, wrap))

    def _introduce(self, collective: Collective, arguments: Any, out: None) -> Any:
        memory, info = arguments
        self.policy = Policy().with_info(info)
        self.array = memory()
        if self.array.dtype.hasobject or not self.array.itemsize:
            raise ArgumentTypeError(
                f"a window cannot hold the dtype {self.array.dtype}. Use one of a fixed size, "
                "without Python objects."
            )
        self.control = alloc(control_size(self.parent.size), np.uint8)
        routes = self.actor.node.routes
        links = {routes[rank] for rank in self.parent.members if self._is_near(rank)}
        handles = share(self.control, links), share(self.array, links) if self.shared else None
        # Odd ones, so that closing never takes what is left on them for the user's messages.
        contexts = [self.actor.new_context() + 1 for _ in range(2)]
        dtype = self.array.dtype
        name = dtype.str if dtype.isbuiltin == 1 else dtype  # Plain data is quicker than a pickle.
        return allgather(collective, [contexts, name, list(self.array.shape), *handles], None)

    async def _assemble(self, gathering: Operation, wrap: Callable[[Member], object]) -> object:
        everyone = [
            Introduction(contexts, np.dtype(dtype), tuple(shape), *handles)
            for contexts, dtype, shape, *handles in await _result(gathering)
        ]
        dtype = everyone[0].dtype
        for rank, introduction in enumerate(everyone):
            if introduction.dtype != dtype:
                raise CollectiveMismatchError(
                    f"{self.call}() has dtype {dtype} on rank 0, but {introduction.dtype} on rank "
                    f"{rank}. Give every rank the same dtype; the shapes may differ."
                )
        parts = [self._part(rank, introduction) for rank, introduction in enumerate(everyone)]
        member = self.member = Member(
            self.actor, self.parent, everyone[0].contexts, parts, self.policy
        )
        member.team.share_plans(self.team)
        windows_of(self.actor).add(member, self.parent)
        # No rank may be sent a control message before it knows the window.
        await begin(member.team, kind_of(self.call), barrier, None, None)
        return wrap(member)

    def _part(self, rank: int, introduction: Introduction) -> Part:
        size, world_rank = math.prod(introduction.shape), self.parent.world_rank(rank)
        if rank == self.parent.rank:
            return Part(size, self.array, self.control)
        if not self._is_near(world_rank):
            return Part(size)
        link = self.actor.node.routes[world_rank]
        control = open_shared(link, introduction.control)
        if not self.shared:
            return Part(size, None, control)
        return Part(
            size,
            np.ndarray(
                introduction.shape, introduction.dtype, open_shared(link, introduction.array)
            ),
            control,
        )

    def _is_near(self, world_rank: int) -> bool:
        hosts = self.actor.node.hosts
        return hosts[world_rank] == hosts[self.actor.rank]

    def outcome(self) -> Any:
        if self.member is not None and not self.settled:
            self.settled = True
            self.member.region.publish()
        return self.value

    def abandon(self, plain: bool) -> bool:
        """The window goes on, for the other ranks, on a copy of the caller's array."""
        if not self.shared and not self.settled:
            self.settled = True
            self.array = self.array.copy()
            if self.member is not None:
                self.member.region.adopt(self.array)
        return True

    def describe(self) -> str:
        return self.call


async def _result(operation: Operation) -> Any:
    await operation
    return operation.outcome()


def set_info(member: Member, info: Info) -> Operation:
    """Start the collective. A rank that refuses `info` fails it, and no rank changes."""
    policies = []

    def check(collective: Collective, data: None, out: None) -> Any:
        policies.append(member.actions.policy.with_info(info))
        return barrier(collective, None, None)

    def apply() -> None:
        member.set_policy(policies[0])

    return member.meet("set_info", kind_of("set_info"), check, apply)


def free(member: Member) -> Operation:
    member.refuse_open_epochs("free its window")
    member.freed = True
    remove = partial(windows_of(member.actor).remove, member)
    return member.meet("free", kind_of("free"), barrier, remove)


class Vigil(Operation):
    """Serves a closing rank's unfreed windows until their other members have left too."""

    def __init__(self, actor: Actor, scope: Scope) -> None:
        self.actor, self.scope = actor, scope
        self.members = [m for m in windows_of(actor).members.values() if m.scope is scope]
        self.awaited = {rank for member in self.members for rank in member.channel.members}
        self.awaited.discard(actor.rank)
        for member in self.members:
            member.drop_locks()
        actor.on_sweep.append(self._review)
        self._review()

    def _review(self) -> None:
        self.awaited.difference_update(self.scope.departed)
        if not self.awaited:
            self.actor.on_sweep.remove(self._review)
            for member in self.members:
                windows_of(self.actor).remove(member)
            self.finish()

    def describe(self) -> str:
        return f"close, which serves an unfreed window to {name_ranks(self.awaited)}"

    def needs(self) -> set[int]:
        return self.awaited


def _route(topic: str, handler: Callable[..., object]) -> None:
    """Pass `(member, sender, *values)` to `handler`, unless the window has ended here."""

    @handles(topic)
    def route(actor: Actor, source: int, value: Any) -> None:
        context, *values = value
        member = windows_of(actor).members.get(context)
        if member is not None and member.scope.index in actor.scopes:
            sender = member.channel.local_rank(source)
            if sender < 0:
                raise ValueError(f"rank {source} is no member of the window")
            handler(member, sender, *values)


_route("window origin", Member.serve)
_route("window lock", lambda member, *values: member.locks.hear_lock(*values))
_route("window unlock", lambda member, origin: member.locks.hear_unlock(origin))
_route("window answer", lambda member, *values: member.locks.hear_answer(*values))
_route("window wake", lambda member, sender: member.review())
_route("window signal", lambda member, *values: member.signals.hear(*values))
