"""Turn a collective that cannot finish into an error on every rank that waits for it.

A rank whose call fails tells the ranks that depend on it, and they tell theirs. It also
drops whatever still comes for that tag, so no sender waits for it, until every rank is known
to have left that call. A mismatch fails every rank. Calls that differ so much that no message
meets a receive are found by asking: one that has waited a second sends its signature to the
ranks that it waits for.
"""

from __future__ import annotations

import time
from asyncio import CancelledError
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context, SessionState
from actormpi.actor.outbox import Send
from actormpi.base.errors import (
    CollectiveMismatchError,
    MPIError,
    RevokedError,
    from_wire,
    to_wire,
)
from actormpi.base.operation import Operation
from actormpi.services.collectives.collective import Collective
from actormpi.services.collectives.kinds import name_in
from actormpi.services.collectives.late_messages import Key, LateMessages
from actormpi.services.collectives.mismatch import (
    MAX_CALL_CHARS,
    History,
    UnexplainedMismatch,
    mismatch,
)
from actormpi.services.collectives.segments import Segments

ASK_AFTER_SECONDS = 1.0  # Also how long a rank waits to hear what another has passed.
MAX_RANKS_TO_REPEAT = 64  # Among more, a notice that has gone to all is not passed on.
MAX_QUESTIONS = 256  # In one check. Younger collectives wait for the next.


class Notice(NamedTuple):
    """The failure of one rank's call, as others hear of it."""

    error: Sequence[Any]  # From `to_wire`.
    to_all: bool  # Every rank has been sent it.

    @property
    def is_mismatch(self) -> bool:
        return isinstance(from_wire(self.error), CollectiveMismatchError)


class Question(NamedTuple):
    """Asks a rank whether it is in the same call."""

    source: int
    key: Key
    signature: int
    call: str
    received: int | None  # The wrong signature, if the source has already been sent one.


class CollectiveErrors:
    """One actor's record of collectives in trouble."""

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self.history = History()
        # What has come for calls that this rank has yet to make.
        self.early: dict[Key, list[Notice | Question]] = {}
        self.segments = Segments(actor)
        self._late = LateMessages(actor)
        self._unexplained: dict[Collective, tuple[UnexplainedMismatch, float]] = {}  # Till when.
        self._index: dict[Key, Collective] = {}
        self._indexed: dict[int, int] = {}  # By context, the tag below which `_index` is whole.
        self._waiting: dict[Key, tuple[float, set[object]]] = {}  # Since when; asked about what.
        self._next_check = 0.0
        actor.on_tick.append(self._check)
        actor.handlers["collective failed"] = lambda _, v: self._hear(v[0], Notice(*v[1]))
        actor.handlers["collective waits"] = lambda source, v: self._answer(Question(source, *v))
        actor.handlers["collective over"] = lambda source, v: self._hear_over(source, *v)

    def abort(self, collective: Collective, error: BaseException) -> None:
        """Name the call in its error, and withdraw it from the ranks that it deals with."""
        context, key = collective.context, _key(collective)
        self._unexplained.pop(collective, None)
        self._index.pop(key, None)
        notice = collective.notice
        if notice is None or error is not collective.remote_error:
            notice = Notice(_named(collective, error), False)
        for receive in collective.receives_under_way():
            receive.cancel()
        everyone = isinstance(error, CollectiveMismatchError)
        # Only a session that breaks off cancels a collective, and all ranks hear of that.
        if (collective.settled and not everyone) or isinstance(
            error, RevokedError | CancelledError
        ):
            return
        self._late.drop(context, collective.tag, notice.error)
        # Repeating a notice keeps this rank's close from overtaking it, and hiding the cause.
        if notice.to_all and context.size > MAX_RANKS_TO_REPEAT:
            return
        ranks = collective.dependents
        ranks = range(context.size) if everyone or ranks is None else ranks
        message = key, (notice.error, len(ranks) == context.size)
        for rank in map(context.world_rank, ranks):
            if rank != self.actor.rank and rank not in context.session.departed:
                self.actor.tell(rank, "collective failed", message)

    def inquire(self, collective: Collective, error: UnexplainedMismatch) -> None:
        """Ask a mismatched message's sender what it called. The answer fails the collective."""
        self._unexplained[collective] = error, time.monotonic() + ASK_AFTER_SECONDS
        self._ask(collective, collective.context.world_rank(error.sender), error.signature)

    def catch_up(self, collective: Collective) -> list[Question]:
        """Apply what came for a collective before it began. Return the questions to answer."""
        early = self.early.pop(_key(collective), [])
        for notice in [each for each in early if isinstance(each, Notice)][:1]:
            self._adopt(collective, notice)
        return [each for each in early if isinstance(each, Question)]

    def answer_all(self, questions: Iterable[Question]) -> None:
        for question in questions:
            self._answer(question)

    def free(self, context: Context) -> None:
        self._late.free(context)
        self.segments.free(context)

    def close(self, session: SessionState) -> None:
        """Forget a session that has ended."""
        self._late.close(session)
        self.segments.close(session)
        self._index, self._indexed = {}, {}

    def _adopt(self, collective: Collective, notice: Notice) -> MPIError:
        collective.notice = notice
        error = collective.remote_error = from_wire(notice.error)
        if not isinstance(error, CollectiveMismatchError):
            call = "it" if error.call == collective.describe() else error.call
            error.cause = f"rank {error.rank} could not finish {call}: {error.cause}"
        return error._at(collective.context.rank, collective.describe())

    def _hear(self, key: Key, notice: Notice) -> None:
        """Learn that another rank's call has failed."""
        collective, context = self._find(key)
        if collective is not None:
            if not collective.settled or notice.is_mismatch:
                collective.fail(self._adopt(collective, notice))
        elif not self._has_begun(key, context):
            self.early.setdefault(key, []).append(notice)
        elif context is not None and notice.is_mismatch:
            self._late.drop(context, key[1], notice.error)

    def _has_begun(self, key: Key, context: Context | None) -> bool:
        return key[0] in self._late.freed if context is None else key[1] < context.counter

    def _ask(self, collective: Collective, world_rank: int, received: int | None = None) -> None:
        signature = collective.common or collective.signature
        question = _key(collective), signature, _in_full(collective), received
        self.actor.tell(world_rank, "collective waits", question)

    def _answer(self, question: Question) -> None:
        source, key, signature, call, received = question
        collective, context = self._find(key)
        if collective is not None:
            if received is not None or signature != (collective.common or collective.signature):
                _fail_as_mismatch(collective, source, call)
        elif self._has_begun(key, context) or received is not None:
            answer = key, self._late.error_of(key), self.history.call(*key, received)
            self.actor.tell(source, "collective over", answer)
        else:
            self.early.setdefault(key, []).append(question)

    def _hear_over(
        self, source: int, key: Key, error: Sequence[Any] | None, call: str | None
    ) -> None:
        """Learn that a rank has left a collective. All that it sent has come before this."""
        collective = self._find(key)[0]
        if collective is None:
            return
        stuck = [transfer for transfer, rank in _unmatched(collective) if rank == source]
        unexplained = collective in self._unexplained
        if error is None:
            if stuck or unexplained:
                _fail_as_mismatch(collective, source, call or "another collective")
        elif unexplained or any(not isinstance(transfer, Send) for transfer in stuck):
            self._hear(key, Notice(error, False))

    def _find(self, key: Key) -> tuple[Collective | None, Context | None]:
        """Return the unfinished collective with this key, and its context, as far as they exist."""
        context_id, tag = key
        context = self.actor.find_context(context_id)
        begun = context is None or tag < context.counter
        if begun and key not in self._index and tag >= self._indexed.get(context_id, 0):
            self._index = self._running()
            self._indexed = {} if context is None else {context_id: context.counter}
        collective = self._index.get(key)
        if collective is None:
            return None, context
        return None if collective.finished else collective, collective.context

    def _running(self) -> dict[Key, Collective]:
        routines = (each for session in self.actor.sessions.values() for each in session.running())
        return {_key(each): each for each in routines if isinstance(each, Collective)}

    def _check(self) -> None:
        """Ask about the transfers of collectives that have waited long."""
        now = time.monotonic()
        if now < self._next_check:
            return
        for collective, (error, deadline) in list(self._unexplained.items()):
            sender = collective.context.world_rank(error.sender)
            if now > deadline or sender in collective.context.session.departed:
                call = f"{name_in(error.signature)}, with arguments that it has not told"
                _fail_as_mismatch(collective, sender, call)
        self._index, self._indexed = {}, {}
        running = self._running()
        self._waiting = {key: self._waiting.get(key) or (now, set()) for key in running}
        long_ago = now - ASK_AFTER_SECONDS
        questions = 0
        for key in sorted(key for key, (since, _) in self._waiting.items() if since <= long_ago):
            collective, asked = running[key], self._waiting[key][1]
            fresh = set(_unmatched(collective)) - asked
            asked.update(fresh)
            for rank in {rank for _, rank in fresh}:
                self._ask(collective, rank)
                questions += 1
            if questions >= MAX_QUESTIONS:
                break
        # However many are running, checking takes only a small share of the time.
        self._next_check = now + max(ASK_AFTER_SECONDS / 5, 20 * (time.monotonic() - now))


def _key(collective: Collective) -> Key:
    return collective.context.context_id, collective.tag


def _in_full(collective: Collective) -> str:
    return collective.describe_in_full()[:MAX_CALL_CHARS]


def _fail_as_mismatch(collective: Collective, world_rank: int, call: str) -> None:
    context = collective.context
    collective.fail(
        mismatch(context.rank, _in_full(collective), context.local_rank(world_rank), call)
    )


def _unmatched(collective: Collective) -> list[tuple[Operation | None, int]]:
    """Return the transfers that a rank has yet to match, each with that rank. None is a record."""
    sends: list[Any] = collective.sends or []
    transfers = [
        *(recv for recv in collective.receives_under_way() if recv.is_unmatched()),
        *(send for send in sends if not send.finished and send.unmatched),
    ]
    pairs: list[tuple[Operation | None, int]] = [(None, rank) for rank in collective.unwritten()]
    return pairs + [(transfer, rank) for transfer in transfers for rank in transfer.needs()]


def _named(collective: Collective, error: BaseException) -> Sequence[Any]:
    """Name the call in `error`, and return what other ranks are to be told of it."""
    rank, call = collective.context.rank, collective.describe()
    if not isinstance(error, MPIError):
        error.add_note(f"rank {rank} cannot finish {call}")
        error = MPIError(repr(error), "ERR_OP" if collective.op else "ERR_OTHER")
    return to_wire(error._at(rank, call))
