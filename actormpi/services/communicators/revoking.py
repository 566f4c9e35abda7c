"""Revoke a communicator on all its ranks, even if the rank that began it dies halfway.

Invariant: a process that knows of a revocation, and has the communicator, has told the
processes of all its members. One that learns of it earlier does so on making the communicator.
"""

from collections.abc import Iterator
from typing import Any

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context
from actormpi.actor.node import Node


class Revocations:
    """The communicators that this process knows to be revoked."""

    def __init__(self, node: Node, actors: list[Actor]) -> None:
        self._node = node
        self._actors = actors
        self.known: dict[int, bool] = {}  # By context id: whether this process has told the others.
        node.handlers["revoked"] = lambda _, context_id: self.revoke(context_id)

    def revoke(self, context_id: int) -> None:
        """Fail the communicator's operations, present and future, on every rank."""
        if not self.known.setdefault(context_id, False):
            self._node.revoked.update((context_id, context_id + 1))
            self._node.schedule_failure_sweep()
            for actor in self._actors:
                for context in _contexts(actor, context_id):
                    self.shut(context)

    def shut(self, context: Context) -> None:
        """Revoke one of a communicator's two contexts on this rank."""
        node, context_id = self._node, context.context_id & ~1
        context.revoke()
        if not self.known.get(context_id):
            self.known[context_id] = True
            for link in {node.routes[member] for member in context.members}:
                node.tell(context.session.rank, link, -1, "revoked", context_id)


def _contexts(actor: Actor, context_id: int) -> Iterator[Context]:
    found = [actor.find_context(context_id), actor.find_context(context_id + 1)]
    if None in found:  # It may have been freed while operations are under way.
        operations: list[Any] = [*actor.inbox.posted.entries(), *actor.outbox.sends.values()]
        found += [operation.context for operation in operations]
    return (context for context in found if context and context.context_id & ~1 == context_id)
