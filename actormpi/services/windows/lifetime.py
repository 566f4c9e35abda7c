"""An actor's windows: route their control messages, and end them.

Invariant: a rank reuses no memory that it has let others map until each of them has left the
window. A rank leaves by freeing it, by leaving its session, or by dying, and touches no other
rank's memory afterwards.

A `free` that goes well ends in a barrier, so all ranks have then left. After a failure they
cannot count on one, and each tells the others that it has left.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from actormpi.actor.actor import Actor
from actormpi.actor.context import SessionState
from actormpi.actor.routine import Routine
from actormpi.base.errors import (
    CollectiveMismatchError,
    MPIError,
    ProtocolError,
    RankFailedError,
    name_ranks,
)
from actormpi.base.operation import Operation
from actormpi.services.collectives.allreduce import barrier
from actormpi.services.collectives.collective import Collective
from actormpi.services.collectives.kinds import kind_of
from actormpi.services.windows.ordering import Ordering, Policy
from actormpi.services.windows.state import WindowCollective, WindowState

Info = Mapping[str, object] | None

_HANDLERS: dict[str, Callable[..., object]] = {
    "window origin": WindowState.serve,
    "window lock": lambda window, *values: window.locks.hear_lock(*values),
    "window unlock": lambda window, origin: window.locks.hear_unlock(origin),
    "window answer": lambda window, *values: window.locks.hear_answer(*values),
    "window wake": lambda window, sender: window.review(),
    "window signal": lambda window, *values: window.signals.hear(*values),
}


class Windows:
    """The service that holds an actor's windows, for as long as other ranks may use them."""

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self.ordering = Ordering()
        self.memberships: dict[int, Membership] = {}  # By context id.
        actor.on_sweep.append(self._sweep)
        actor.handlers["window left"] = self._hear_left
        for topic, handler in _HANDLERS.items():
            actor.handlers[topic] = partial(self._route, handler)

    def join(self, window: WindowState, policy: Policy, blocks: list[Any]) -> "Membership":
        """Start serving a window. `blocks` are the arrays that other ranks may map."""
        membership = Membership(self, window, blocks)
        self.memberships[membership.id] = membership
        self.ordering.adopt(membership.id, policy)
        return membership

    def of_session(self, session: SessionState) -> list["Membership"]:
        return [each for each in self.memberships.values() if each.window.session is session]

    def release_locks(self, session: SessionState) -> None:
        """Give up a closing session's locks, before the other ranks hear that it has left."""
        for membership in self.of_session(session):
            membership.window.release_locks()

    def abandon(self, session: SessionState) -> bool:
        """End the windows of a session that an exception has left, before others hear of that.

        False asks to be called again later: a peer is still in the middle of a copy.
        """
        stopped = [membership.stop() for membership in self.of_session(session)]
        return all(stopped)

    def _route(self, handler: Callable[..., object], source: int, value: Any) -> None:
        """Pass `(window, sender, *values)` to `handler`, unless the window has ended here."""
        context_id, *values = value
        membership = self.memberships.get(context_id)
        if membership is not None and not membership.window.stopped:
            sender = membership.window.context.local_rank(source)
            if sender < 0:
                raise ProtocolError(f"rank {source} is no member of the window")
            handler(membership.window, sender, *values)

    def _hear_left(self, source: int, value: Any) -> None:
        context_id, revoked, wants_answer = value
        if (membership := self.memberships.get(context_id)) is not None:
            membership.left.add(source)
            if revoked:
                membership.window.revoke()
            membership.review()
        elif wants_answer:
            self.actor.tell(source, "window left", (context_id, False, False))

    def _sweep(self) -> None:
        for membership in list(self.memberships.values()):
            window = membership.window
            if window.parent.context_id in self.actor.node.revoked:  # Even if it has been freed.
                window.revoke()
            if not window.stopped:
                window.review()
            membership.review()


class Membership:
    """One rank's part in the life of a window, which may outlast the program's use of it."""

    def __init__(self, windows: Windows, window: WindowState, blocks: list[Any]) -> None:
        self.windows, self.window, self.blocks = windows, window, blocks
        self.id = window.context.context_id
        self.left = {windows.actor.rank}  # The world ranks that have said so, and this one.
        self._gone = 0  # How many of the first ranks are known to have left.
        self._quiet = False  # It has stopped, and no copy is under way.
        self._waits: list[_PeersLeft] = []
        # Ranks that map each other's arrays need no service, even while they compute.
        self._serves = not (window.directory.shared and window.coll.layout().one_host)
        windows.actor.node.exposed_windows += self._serves

    def get_info(self) -> dict[str, str]:
        return self.windows.ordering.policy_of(self.id).info()

    def set_info(self, info: Info) -> Operation:
        """Start the collective. A rank that refuses `info` fails it, and no rank changes."""
        collective = self.window.next_collective("set_info")
        return collective.start(self.window.session, self._set_info(collective, info))

    async def _set_info(self, collective: WindowCollective, info: Info) -> None:
        policies = []

        def check(inner: Collective, data: None, out: None) -> Any:
            policies.append(self.windows.ordering.propose(self.id, info))
            return barrier(inner, None, None)

        await collective.synchronize(kind_of("set_info"), check)
        self.windows.ordering.adopt(self.id, policies[0])
        self.window.set_policy(policies[0])
        if collective.flush.error is not None:
            raise collective.flush.error

    def free(self) -> Operation:
        self.window.refuse_open_epochs("free its window")
        self.window.freed = True
        collective = self.window.next_collective("free")
        return collective.start(self.window.session, self._free(collective))

    async def _free(self, collective: WindowCollective) -> None:
        """Free the window whatever happens. Raise only a failure that is news since the call."""
        context = self.window.context
        was_revoked, were_dead = context.revoked, set(context.failed())
        try:
            await collective.synchronize(kind_of("free"), barrier)
        except MPIError as error:
            await self.leave(collective, revoke=isinstance(error, CollectiveMismatchError))
            known = isinstance(error, RankFailedError) and were_dead.issuperset(error.ranks)
            if not was_revoked and not known:
                raise
        else:
            for rank in self.left - {self.windows.actor.rank}:
                self.windows.actor.tell(rank, "window left", (self.id, False, False))
            self._gone = context.size
            await self.stopped(collective)
        if collective.flush.error is not None and not was_revoked:
            raise collective.flush.error

    async def leave(self, routine: Routine, *, revoke: bool) -> None:
        """Leave without a barrier. Unless the window is revoked, serve the living until they do."""
        actor, context = self.windows.actor, self.window.context
        if revoke:
            self.window.revoke()
        for rank in context.members:
            if rank != actor.rank and rank not in context.session.departed:
                actor.tell(rank, "window left", (self.id, context.revoked, True))
        await self.peers_left(or_revoked=True)
        await self.stopped(routine)

    def peers_left(self, *, or_revoked: bool) -> Operation:
        wait = _PeersLeft(self, or_revoked)
        self._waits.append(wait)
        self.review()
        return wait

    async def stopped(self, routine: Routine) -> None:
        while not self.stop():
            await routine.pause()

    def stop(self) -> bool:
        """Stop serving, and say whether the program's arrays are free."""
        self.windows.actor.node.exposed_windows -= self._serves
        self._serves = False
        self._quiet = self._quiet or self.window.stop(self._gone == self.window.context.size)
        self.review()
        return self._quiet

    def remaining(self) -> list[int]:
        """Return the world ranks that may still use the window."""
        return [rank for rank in self.window.context.members if not self._has_left(rank)]

    def review(self) -> None:
        """End the waits that can end. Once all ranks have left, give the memory back."""
        context = self.window.context
        while self._gone < context.size and self._has_left(context.world_rank(self._gone)):
            self._gone += 1
        deserted = self._gone == context.size
        for wait in self._waits:
            if deserted or (wait.or_revoked and context.revoked):
                wait.finish()
        if deserted and self._quiet and self.id in self.windows.memberships:
            del self.windows.memberships[self.id]
            self.windows.ordering.forget(self.id)
            self.blocks.clear()
            self._waits.clear()
            if context.failed():
                self._discard_messages()

    def _has_left(self, rank: int) -> bool:
        return rank in self.left or rank in self.window.session.departed

    def _discard_messages(self) -> None:
        inbox, ids = self.windows.actor.inbox, (self.id, self.window.coll.context.context_id)
        arrivals: list[Any] = inbox.unexpected.entries()
        for arrival in arrivals:
            if arrival.context_id in ids:
                inbox.discard(arrival)


class _PeersLeft(Operation):
    def __init__(self, membership: Membership, or_revoked: bool) -> None:
        self.membership, self.or_revoked = membership, or_revoked

    def describe(self) -> str:
        return f"close, which serves an unfreed window to {name_ranks(self.needs())}"

    def needs(self) -> list[int]:
        return self.membership.remaining()


class ServeUntilPeersClose(Routine):
    """Serves a closing rank's unfreed windows until their other members have left too."""

    def __init__(self, windows: Windows, actor: Actor, session: SessionState) -> None:
        self.start(session, self._serve(windows.of_session(session)), True)

    async def _serve(self, memberships: list[Membership]) -> None:
        for membership in memberships:
            if not membership.window.stopped:
                await membership.peers_left(or_revoked=False)
                await membership.stopped(self)
