"""The steps by which an actor leaves a session, in good order or after an error."""

from asyncio import CancelledError
from typing import Any

from actormpi.actor.actor import Actor
from actormpi.actor.context import SessionState
from actormpi.base.errors import CollectiveMismatchError, name_ranks, report
from actormpi.base.operation import Operation

FIRST_NEW_CONTEXT = 1 << 40


class CloseNotice(Operation):
    """Tells every process that this rank has closed, and finishes when each one knows.

    From then on nothing more arrives: what is in the mailbox is all that nobody received.
    """

    def __init__(self, actor: Actor, session: SessionState) -> None:
        self.session = session
        session.close_notice = self
        session.unacknowledged.update(actor.engine.links)
        announce(actor, session, None)

    def describe(self) -> str:
        return f"close, which {name_ranks(self.needs())} must acknowledge"

    def needs(self) -> list[int]:
        return [rank for link in self.session.unacknowledged for rank in link.ranks]


def announce(actor: Actor, session: SessionState, failure: str | None) -> None:
    for link in actor.engine.links:
        actor.node.tell(actor.rank, link, -1, "left", (session.index, failure))


def posted_receives(actor: Actor, session: SessionState) -> list[Any]:
    entries: list[Any] = actor.inbox.posted.entries()
    return [receive for receive in entries if receive.context.session is session]


def transfers(actor: Actor, session: SessionState) -> list[Any]:
    """Return the session's unfinished sends, and the receives whose bodies are on their way."""
    receives = [arrival.receive for arrival in actor.inbox.unfinished.values() if arrival.receive]
    operations: list[Any] = [*actor.outbox.sends.values(), *receives]
    return [operation for operation in operations if operation.context.session is session]


def stop_everything(actor: Actor, session: SessionState) -> list[Operation]:
    """End all operations of the session at once, as cancelled. Return those that had begun."""
    stopped = [*session.running(), *transfers(actor, session)]
    for routine in session.running():
        routine.fail(CancelledError())
    for receive in posted_receives(actor, session):
        receive.cancel()
    for arrival in list(actor.inbox.unfinished.values()):
        if arrival.receive is not None and arrival.receive.context.session is session:
            actor.inbox.forget(arrival)
    for operation in stopped:
        operation.fail(CancelledError())
    return stopped


def take_leftovers(actor: Actor, session: SessionState) -> list[Any]:
    """Empty the mailbox of the session. Return the envelopes whose senders think them taken."""
    last = len(actor.sessions) == 1
    arrivals: list[Any] = [*actor.inbox.unexpected.entries(), *actor.inbox.claimed]
    unreported = []
    for arrival in arrivals:
        if arrival.context_id in session.contexts or (
            last and arrival.context_id >= FIRST_NEW_CONTEXT
        ):
            if not arrival.unacknowledged:
                unreported.append(arrival.frame)
            actor.inbox.forget(arrival)
    return unreported


def check_leftovers(actor: Actor, session: SessionState, envelopes: list[Any]) -> None:
    """Report messages that nobody received. Raise if one belongs to a collective."""
    unreceived = []
    strays = set()
    for frame in envelopes:
        context = session.contexts.get(frame.context_id)
        if context is not None and context.revoked:
            continue
        if context is not None and context.purpose == "collectives" and not context.failed():
            strays.add(frame.source)
        elif context.purpose == "messages" if context is not None else frame.context_id % 2 == 0:
            unreceived.append(frame)
    if unreceived:
        first = unreceived[0]
        report(
            f"rank {actor.rank} closed with {len(unreceived)} message(s) that nobody received, "
            f"from {name_ranks({frame.source for frame in unreceived})}; the first has tag "
            f"{first.tag} and {first.nbytes} bytes."
        )
    if strays:
        raise CollectiveMismatchError(
            f"rank {actor.rank} closed with data left over from a collective call of "
            f"{name_ranks(strays)}. All ranks must make the same collective calls, in the same "
            "order and with the same root."
        )


def raise_unretrieved(session: SessionState) -> None:
    """Raise the first error that no wait has raised. That of a cancelled call is reported."""
    operations = list(session.unretrieved)
    session.unretrieved.clear()
    for operation in operations:
        if operation.abandoned:
            report(f"a call went on after its wait was cancelled, and failed: {operation.error}")
    errors = [op.error for op in operations if op.error is not None and not op.abandoned]
    if errors:
        errors[0].add_note(f"Raised at close, for {len(errors)} failed request(s) never awaited.")
        raise errors[0]
