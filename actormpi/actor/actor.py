"""One rank: what services and the API call, and where its frames arrive."""

from __future__ import annotations

from collections.abc import Callable

import cython
from cython.cimports.actormpi.base.frame import DATA, RTS_SYNC, WITHDRAW

from actormpi.actor.context import Context, SessionState
from actormpi.actor.inbox import Inbox
from actormpi.actor.node import Endpoint, Node
from actormpi.actor.outbox import Accounts, Outbox
from actormpi.actor.receive import Receive
from actormpi.base.frame import Frame
from actormpi.base.operation import Operation
from actormpi.base.payload import Payload
from actormpi.base.settings import Settings
from actormpi.transport.progress import ProgressEngine


class Actor(Endpoint):
    node: Node
    engine: ProgressEngine
    rank: cython.long  # In the world.
    settings: Settings
    inbox: Inbox
    outbox: Outbox
    sessions: dict[int, SessionState]  # The open ones, by index.
    # Called after a rank has left, or `node.schedule_failure_sweep()`.
    on_sweep: list[Callable[[], object]]
    on_tick: list[Callable[[], object]]  # Called four times a second or more during a wait.
    opened: cython.long  # How many sessions, ever.
    context_count: cython.long

    def __init__(self, node: Node, rank: int, settings: Settings) -> None:
        self.node = node
        self.engine = node.engine
        self.rank = rank
        self.settings = settings
        # A quarter of the budget is the senders' eager credits; the rest is the inbox's reserve.
        eager = settings.memory_budget // 4
        accounts = Accounts(eager // node.size)
        self.inbox = Inbox(node, rank, accounts, settings.memory_budget - eager)
        self.outbox = Outbox(node, rank, accounts)
        self.sessions = {}
        self.handlers = {"heard": self._hear_acknowledgement}
        self.on_sweep = []
        self.on_tick = []

    def open_session(self) -> SessionState:
        session = self.sessions[self.opened] = SessionState(self.node, self.rank, self.opened)
        self.opened += 1
        return session

    def new_context_id(self) -> int:
        """Return an even context id that no other call, on any rank, returns.

        A communicator's collectives use the odd one after it. Ids below 2**40 are
        left for the communicators of sessions, which are numbered without talking.
        """
        self.context_count += 2
        return (self.rank + 1) << 40 | self.context_count

    def find_context(self, context_id: int) -> Context | None:
        for session in self.sessions.values():
            if context_id in session.contexts:
                return session.contexts[context_id]
        return None

    def send(
        self,
        context: Context,
        dest: cython.long,
        tag: cython.long,
        payload: Payload,
        synchronous: cython.bint = False,
        signature: cython.uint = 0,
    ) -> Operation:
        """Start a send to a rank of the context. One that is over at once returns `DONE`."""
        return self.outbox.send(context, dest, tag, payload, synchronous, signature)

    def post(self, receive: Receive) -> Receive:
        self.inbox.post(receive)
        return receive

    def tell(self, world_rank: int, topic: str, value: object) -> None:
        """Send up to 16 KiB of plain data to a rank, for its `handlers[topic]`."""
        self.node.tell(self.rank, self.node.routes[world_rank], world_rank, topic, value)

    def _hear_acknowledgement(self, source: int, index: int) -> None:
        if index in self.sessions:
            self.sessions[index].acknowledge_close(self.node.routes[source])

    def deliver(self, frame: Frame) -> cython.int:
        if frame.kind == DATA:
            return self.inbox.take_data(frame)
        if frame.kind <= RTS_SYNC:
            return self.inbox.arrive(frame)
        if frame.kind == WITHDRAW:
            return self.inbox.retract(frame)
        return self.outbox.answer(frame)

    def destination(self, frame: Frame) -> Payload | None:
        return self.inbox.destination(frame)

    def sweep(self) -> cython.int:
        self.inbox.sweep()
        self.outbox.sweep()
        for session in self.sessions.values():
            # A process whose ranks have all left may never acknowledge a close, and need not.
            for link in [link for link in session.unacknowledged if session.has_left(link)]:
                session.acknowledge_close(link)
        for callback in tuple(self.on_sweep):
            callback()
        return 0

    def is_busy(self) -> bool:
        if self.inbox.posted.count or self.outbox.sends:
            return True
        arriving = any(arrival.receive is not None for arrival in self.inbox.unfinished.values())
        return arriving or any(session.busy for session in self.sessions.values())

    def stall(self) -> cython.int:
        # We are blocked in a send with no receive posted, and the peer probably is too.
        # Buffer its pending messages to break the deadlock.
        if self.outbox.sends and not self.inbox.posted.count:
            self.inbox.pull_unmatched(True)
        return 0

    def tick(self) -> cython.int:
        self.inbox.pull_unmatched(False)
        for callback in tuple(self.on_tick):
            callback()
        return 0
