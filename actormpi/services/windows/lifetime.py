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
from actormpi.actor.context import Context, SessionState
from actormpi.actor.routine import Routine
from actormpi.base.arena import alloc
from actormpi.base.errors import (
    ArgumentTypeError,
    CollectiveMismatchError,
    ProtocolError,
    name_ranks,
)
from actormpi.base.operation import Operation
from actormpi.services.collectives.allreduce import barrier
from actormpi.services.collectives.collective import Collective, begin
from actormpi.services.collectives.context import CollectiveContext
from actormpi.services.collectives.exchange import allgather
from actormpi.services.collectives.kinds import kind_of
from actormpi.services.windows.ordering import Policy
from actormpi.services.windows.signals import control_size
from actormpi.services.windows.state import Part, WindowState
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
        self.members: dict[int, WindowState] = {}
        self._parents: dict[WindowState, Context] = {}
        actor.on_sweep.append(self._sweep)
        for topic, handler in _HANDLERS.items():
            actor.handlers[topic] = partial(self._route, handler)

    def _route(self, handler: Callable[..., object], source: int, value: Any) -> None:
        """Pass `(member, sender, *values)` to `handler`, unless the window has ended here."""
        context_id, *values = value
        member = self.members.get(context_id)
        if member is not None and member.session.index in member.actor.sessions:
            sender = member.context.local_rank(source)
            if sender < 0:
                raise ProtocolError(f"rank {source} is no member of the window")
            handler(member, sender, *values)

    def add(self, member: WindowState, parent: Context) -> None:
        self.members[member.context.context_id] = member
        self._parents[member] = parent

    def remove(self, member: WindowState) -> None:
        del self.members[member.context.context_id], self._parents[member]
        member.dismantle()

    def _sweep(self) -> None:
        for member, parent in list(self._parents.items()):
            if parent.revoked and not member.context.revoked:
                for context in member.contexts():
                    context.revoked = True
                member.actor.node.schedule_failure_sweep()
            if member.session.index in member.actor.sessions:
                member.review()


class Creation(Routine):
    """Makes a window. `memory` returns the rank's array, or raises, which fails every rank."""

    array: NDArray[Any]
    member: WindowState | None = None
    settled = False  # It is known which array the window keeps.

    def __init__(
        self,
        windows: Windows,
        coll: CollectiveContext,
        parent: Context,
        call: str,
        memory: Callable[[], NDArray[Any]],
        info: Info,
        wrap: Callable[[WindowState], object],
    ) -> None:
        self.coll, self.actor, self.parent, self.call = coll, coll.actor, parent, call
        self.windows = windows
        self.shared = call == "win_allocate"
        everyone = begin(coll, kind_of(call), self._introduce, (memory, info), None)
        self.start(parent.session, self._assemble(everyone, wrap))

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
        contexts = [self.actor.new_context_id() + 1 for _ in range(2)]
        dtype = self.array.dtype
        name = dtype.str if dtype.isbuiltin == 1 else dtype  # Plain data is quicker than a pickle.
        return allgather(collective, [contexts, name, list(self.array.shape), *handles], None)

    async def _assemble(
        self, gathering: Operation, wrap: Callable[[WindowState], object]
    ) -> object:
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
        member = self.member = WindowState(
            self.coll, self.parent, everyone[0].contexts, parts, self.policy
        )
        member.coll.share_plans(self.coll)
        self.windows.add(member, self.parent)
        # No rank may be sent a control message before it knows the window.
        await begin(member.coll, kind_of(self.call), barrier, None, None)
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


def set_info(member: WindowState, info: Info) -> Operation:
    """Start the collective. A rank that refuses `info` fails it, and no rank changes."""
    policies = []

    def check(collective: Collective, data: None, out: None) -> Any:
        policies.append(member.actions.policy.with_info(info))
        return barrier(collective, None, None)

    def apply() -> None:
        member.set_policy(policies[0])

    return member.meet("set_info", kind_of("set_info"), check, apply)


def free(windows: Windows, member: WindowState) -> Operation:
    member.refuse_open_epochs("free its window")
    member.freed = True
    remove = partial(windows.remove, member)
    return member.meet("free", kind_of("free"), barrier, remove)


class ServeUntilPeersClose(Operation):
    """Serves a closing rank's unfreed windows until their other members have left too."""

    def __init__(self, windows: Windows, actor: Actor, session: SessionState) -> None:
        self.windows, self.actor, self.session = windows, actor, session
        self.members = [m for m in windows.members.values() if m.session is session]
        self.awaited = {rank for member in self.members for rank in member.context.members}
        self.awaited.discard(actor.rank)
        for member in self.members:
            member.drop_locks()
        actor.on_sweep.append(self._review)
        self._review()

    def _review(self) -> None:
        self.awaited.difference_update(self.session.departed)
        if not self.awaited:
            self.actor.on_sweep.remove(self._review)
            for member in self.members:
                self.windows.remove(member)
            self.finish()

    def describe(self) -> str:
        return f"close, which serves an unfreed window to {name_ranks(self.awaited)}"

    def needs(self) -> set[int]:
        return self.awaited


_HANDLERS: dict[str, Callable[..., object]] = {
    "window origin": WindowState.serve,
    "window lock": lambda member, *values: member.locks.hear_lock(*values),
    "window unlock": lambda member, origin: member.locks.hear_unlock(origin),
    "window answer": lambda member, *values: member.locks.hear_answer(*values),
    "window wake": lambda member, sender: member.review(),
    "window signal": lambda member, *values: member.signals.hear(*values),
}
