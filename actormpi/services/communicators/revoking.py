"""Revoke a communicator on all its ranks, even if the rank that began it dies halfway.

Invariant: a process that knows of a revocation, and has the communicator, has told the
processes of all its members. One that learns of it earlier does so on making the communicator.
"""

from collections.abc import Iterator
from typing import Any, cast

from actormpi.actor.actor import Actor
from actormpi.actor.channel import Channel
from actormpi.actor.node import Node, handles


def revoked_in(node: Node) -> dict[int, bool]:
    """Return the revoked contexts, and for each whether this process has spread the news."""
    services = cast(Actor, node.actors[0]).services
    if revoked_in not in services:
        services[revoked_in] = {}
    return cast(dict[int, bool], services[revoked_in])


def revoke(node: Node, context: int) -> None:
    """Fail the communicator's operations, present and future, on every rank."""
    if not revoked_in(node).setdefault(context, False):
        for actor in cast(list[Actor], node.actors):
            for channel in _channels(actor, context):
                shut(channel)


def shut(channel: Channel) -> None:
    """Revoke one of a communicator's two channels on this rank."""
    node, context = channel.scope.node, channel.context & ~1
    channel.revoked = True
    node.disturb()
    if not revoked_in(node).get(context):
        revoked_in(node)[context] = True
        for link in {node.routes[member] for member in channel.members}:
            node.tell(channel.scope.rank, link, -1, "revoked", context)


def _channels(actor: Actor, context: int) -> Iterator[Channel]:
    found = [actor.find_channel(context), actor.find_channel(context + 1)]
    if None in found:  # It may have been freed while operations are under way.
        operations: list[Any] = [*actor.inbox.posted.entries(), *actor.outbox.sends.values()]
        found += [operation.channel for operation in operations]
    return (channel for channel in found if channel and channel.context & ~1 == context)


@handles("revoked")
def _revoked(node: Node, source: int, context: int) -> None:
    revoke(node, int(context))
