"""One rank: what services and the API call, and where its frames arrive."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cython

from actormpi.actor.channel import Channel, Scope
from actormpi.actor.inbox import Inbox
from actormpi.actor.node import Endpoint, Node
from actormpi.actor.outbox import Accounts, Outbox
from actormpi.actor.receive import Receive
from actormpi.base.frame import Frame
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload
from actormpi.base.settings import Settings

if not cython.compiled:
    from actormpi.base.frame import DATA, STRICT_OFFER, WITHDRAW


class Actor(Endpoint):
    node: Node
    rank: cython.long  # In the world.
    settings: Settings
    inbox: Inbox
    outbox: Outbox
    scopes: dict[int, Scope]  # The open ones, by index.
    services: dict[object, Any]  # What a service keeps for this actor, under its own key.
    on_sweep: list[Callable[[], object]]  # Called after a rank has left, or `node.disturb()`.
    on_tick: list[Callable[[], object]]  # Called four times a second or more while a task waits.
    opened: cython.long
    contexts: cython.long

    def __init__(self, node: Node, rank: int, settings: Settings) -> None:
        self.node = node
        self.rank = rank
        self.settings = settings
        # A quarter of the budget is shared out among senders; the rest takes in their offers.
        eager = settings.memory_budget // 4
        accounts = Accounts(eager // node.size)
        self.inbox = Inbox(node, rank, accounts, settings.memory_budget - eager)
        self.outbox = Outbox(node, rank, accounts)
        self.scopes = {}
        self.services = {}
        self.on_sweep = []
        self.on_tick = []

    def open_scope(self) -> Scope:
        scope = self.scopes[self.opened] = Scope(self.node, self.rank, self.opened)
        self.opened += 1
        return scope

    def new_context(self) -> int:
        """Return an even context that no other call, on any rank, returns.

        A communicator's collectives use the odd one after it. Contexts below 2**40 are
        left for the communicators of sessions, which are numbered without talking.
        """
        self.contexts += 2
        return (self.rank + 1) << 40 | self.contexts

    def find_channel(self, context: int) -> Channel | None:
        for scope in self.scopes.values():
            if context in scope.channels:
                return scope.channels[context]
        return None

    def send(
        self,
        channel: Channel,
        dest: cython.long,
        tag: cython.long,
        payload: Payload,
        synchronous: cython.bint = False,
        signature: cython.uint = 0,
    ) -> Operation:
        """Start a send to a rank of the channel. One that is over at once returns `DONE`."""
        return self.outbox.send(channel, dest, tag, payload, synchronous, signature)

    def post(self, receive: Receive) -> Receive:
        self.inbox.post(receive)
        return receive

    def tell(self, world_rank: int, topic: str, value: object) -> None:
        """Send up to 16 KiB of plain data to the `handles(topic)` function of a rank."""
        self.node.tell(self.rank, self.node.routes[world_rank], world_rank, topic, value)

    def deliver(self, frame: Frame) -> cython.int:
        if frame.kind == DATA:
            return self.inbox.take_data(frame)
        if frame.kind <= STRICT_OFFER:
            return self.inbox.arrive(frame)
        if frame.kind == WITHDRAW:
            return self.inbox.retract(frame)
        return self.outbox.answer(frame)

    def sweep(self) -> cython.int:
        self.inbox.sweep()
        self.outbox.sweep()
        for callback in tuple(self.on_sweep):
            callback()
        return 0

    def stall(self) -> cython.int:
        # With nothing posted, it waits for its sends. So, very likely, do those who offer.
        if self.outbox.sends and not self.inbox.posted.count:
            self.inbox.pull_offers(True)
        return 0

    def tick(self) -> cython.int:
        self.inbox.pull_offers(False)
        for callback in tuple(self.on_tick):
            callback()
        return 0


def new_node(size: int, ranks: range) -> Node:
    """Return a node with an actor for each of `ranks`, and no links to other processes yet."""
    node = Node(size, ranks)
    settings = Settings.from_environment()
    node.actors.extend([Actor(node, rank, settings) for rank in ranks])
    return node
