"""Turn a collective that cannot finish into an error on every rank that waits for it.

A rank whose call fails tells the ranks that depend on it, and they tell theirs. It also
drops whatever still comes for that tag, so no sender waits for it. A mismatch fails every
rank. Calls that differ so much that no message meets a receive are found by asking: one
that has waited a second sends its signature to the ranks that it waits for.
"""

from __future__ import annotations

import time
from asyncio import CancelledError
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context
from actormpi.actor.receive import Receive
from actormpi.base.errors import (
    CollectiveMismatchError,
    DeadlockError,
    MPIError,
    RankFailedError,
    RevokedError,
)
from actormpi.services.collectives.kinds import NAMES, name_in

if TYPE_CHECKING:
    from actormpi.services.collectives.collective import Collective

PATIENCE = 1.0  # Seconds of waiting before a collective asks.
QUESTIONS = 256  # After so many, younger collectives wait for the next look.
ANY, BROADCAST = -1, 0
_KNOWN_TO_ALL = (RevokedError, CancelledError)  # The second comes from a session that breaks off.
_CURE = "All ranks must make the same collective calls, in the same order."

Key = tuple[int, int]  # A context's context and a tag.
Notice = tuple[str, str, tuple[int, ...], bool]  # Error class, text, dead ranks, all were told.
Question = tuple[int, Key, int, str]  # Who asks, about which call, its signature and its text.


def mismatch(ours: int, rank: int, theirs: int, call: str = "") -> CollectiveMismatchError:
    """Return the error for a rank whose signature is `theirs`."""
    call = call or name_in(theirs)
    if name_in(theirs) == name_in(ours):
        call += " with another root, op, structure, shape, dtype or setting"
    return CollectiveMismatchError(f"rank {rank} called {call}. {_CURE}")


class CollectiveErrors:
    """One actor's record of collectives in trouble. Those that go well never come here."""

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self.early: dict[Key, tuple[list[Notice], list[Question]]] = {}  # Not started here yet.
        self._aborted: dict[Key, Notice] = {}
        self._told: dict[Collective, bool] = {}  # Whether the notice that ends it went to all.
        self._index: dict[Key, Collective] = {}
        self._indexed: dict[int, int] = {}  # By context, the tag below which `_index` is whole.
        self._waiting: dict[Key, tuple[float, set[object]]] = {}  # Since when; asked about what.
        self._next_look = 0.0
        actor.on_tick.append(self._look)
        actor.handlers["collective failed"] = lambda _, value: self.hear(*value)
        actor.handlers["collective waits"] = lambda source, value: self.answer(
            (source, value[0], value[1], value[2])
        )
        actor.handlers["collective over"] = lambda source, value: self.hear_over(source, *value)

    def abort(self, collective: Collective, error: BaseException) -> None:
        """Withdraw a failing collective from the ranks that it deals with."""
        context, key = collective.context, (collective.context_id, collective.tag)
        all_told = self._told.pop(collective, False)
        notice = _notice(collective, error)
        for receive in collective.pieces():
            receive.cancel()
        everyone = isinstance(error, CollectiveMismatchError)
        if (collective.settled and not everyone) or isinstance(error, _KNOWN_TO_ALL):
            return
        self._sink(context, key, notice)
        if all_told:
            return
        ranks = range(context.size) if everyone else _dependents(collective)
        notice = (*notice[:3], len(ranks) == context.size)
        for rank in map(context.world_rank, ranks):
            if rank != self.actor.rank and rank not in context.session.departed:
                self.actor.tell(rank, "collective failed", (key, notice))

    def catch_up(self, collective: Collective) -> list[Question] | None:
        """Apply what came for a collective before it began. Return the questions to answer."""
        notices, questions = self.early.pop((collective.context_id, collective.tag), ([], None))
        for notice in notices[:1]:
            collective.verdict = _error(notice)
            self._told[collective] = notice[3]
        return questions

    def answer_all(self, questions: Iterable[Question]) -> None:
        for question in questions:
            self.answer(question)

    def hear(self, key: Key, notice: Notice) -> None:
        """Learn that another rank's call has failed."""
        collective, context = self._find(key)
        if collective is not None:
            if notice[0] == CollectiveMismatchError.error_class or not collective.settled:
                self._told[collective] = notice[3]
                collective.verdict = _error(notice)
                collective.fail(collective.verdict)
        elif context is None or context.counter <= key[1]:
            self.early.setdefault(key, ([], []))[0].append(notice)
        elif notice[0] == CollectiveMismatchError.error_class:
            self._sink(context, key, notice)

    def answer(self, question: Question) -> None:
        source, key, signature, call = question
        collective, context = self._find(key)
        if collective is not None:
            if (collective.common or collective.signature) != signature:
                rank = collective.context.local_rank(source)
                collective.fail(mismatch(collective.signature, rank, signature, call))
        elif context is None or context.counter <= key[1]:
            self.early.setdefault(key, ([], []))[1].append(question)
        else:
            self.actor.tell(source, "collective over", (key, self._aborted.get(key)))

    def hear_over(self, source: int, key: Key, notice: Notice | None) -> None:
        """Learn that a rank has left a collective. All that it sent has come before this."""
        collective = self._find(key)[0]
        if collective is None:
            return
        stuck = [transfer for transfer in _unmatched(collective) if source in transfer.needs()]
        if notice is None and stuck:
            rank = collective.context.local_rank(source)
            text = f"rank {rank} has finished a different collective in its place. {_CURE}"
            collective.fail(CollectiveMismatchError(text))
        elif notice is not None and any(isinstance(transfer, Receive) for transfer in stuck):
            self.hear(key, (*notice[:3], False))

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
        sessions = self.actor.sessions.values()
        routines: Iterable[Any] = (routine for session in sessions for routine in session.running())
        return {(r.context_id, r.tag): r for r in routines if hasattr(r, "verdict")}

    def _look(self) -> None:
        """Ask about the transfers of collectives that have waited long."""
        now = time.monotonic()
        if now < self._next_look:
            return
        self._index, self._indexed = {}, {}
        running = self._running()
        self._told = {key: told for key, told in self._told.items() if not key.finished}
        self._waiting = {key: self._waiting.get(key) or (now, set()) for key in running}
        questions = 0
        for key in sorted(
            key for key, (since, _) in self._waiting.items() if now >= since + PATIENCE
        ):
            collective, asked = running[key], self._waiting[key][1]
            fresh = set(_unmatched(collective)) - asked
            asked.update(fresh)
            for rank in {rank for transfer in fresh for rank in transfer.needs()}:
                signature = collective.common or collective.signature
                question = (key, signature, collective.describe()[:1000])
                self.actor.tell(rank, "collective waits", question)
                questions += 1
            if questions >= QUESTIONS:
                break
        # However many are running, looking takes only a small share of the time.
        self._next_look = now + max(PATIENCE / 5, 20 * (time.monotonic() - now))

    def _sink(self, context: Context, key: Key, notice: Notice) -> None:
        if key not in self._aborted:
            self._aborted[key] = notice
            _Sink(self.actor, context, key[1]).stand()


class _Sink(Receive):
    """Drops every message of one tag, for as long as the session lasts."""

    def __init__(self, actor: Actor, context: Context, tag: int) -> None:
        self.expect(context, ANY, tag)
        self.actor = actor
        self.claims = True
        self.standing = False

    def stand(self) -> None:
        self.standing = False
        while self.actor.inbox.try_match(self):
            pass
        self.standing = True
        self.actor.post(self)

    def complete(self) -> int:
        assert self.arrival is not None
        self.actor.inbox.discard(self.arrival)
        self.arrival = None
        if self.standing:
            self.stand()
        return 0

    def fail(self, error: Any) -> int:
        if isinstance(error, RankFailedError):  # A wildcard hears of each death once.
            self.stand()
        return 0


def _unmatched(collective: Collective) -> list[Any]:
    sends: list[Any] = collective.sends or []
    return [
        *(piece for piece in collective.pieces() if piece.is_unmatched()),
        *(send for send in sends if not send.finished and send.unmatched),
    ]


def _dependents(collective: Collective) -> range | list[int]:
    """Return the ranks that may be waiting for this rank's messages."""
    name, root, coll = NAMES[collective.kind], collective.root, collective.coll
    rank, size = collective.context.rank, collective.context.size
    if name == "bcast":
        return coll.plan(BROADCAST, root).children
    if name == "reduce" and collective.op is not None:
        # The tree depends on the size of the operand, which may be what the call has refused.
        plans = [coll.reduction(collective.op.commute, nbytes, root) for nbytes in (0, 1)]
        return list({plan.parent for plan in plans} - {-1})
    if name in ("scan", "exscan"):
        return range(rank, size)
    if name == "gather":
        return [root]
    return [] if name == "scatter" and rank != root else range(size)


def _notice(collective: Collective, error: BaseException) -> Notice:
    """Name the call in `error`, and return what other ranks are to be told of it."""
    error_class = getattr(error, "error_class", "ERR_OP" if collective.op else "ERR_OTHER")
    dead = error.ranks if isinstance(error, RankFailedError) else ()
    call = f"rank {collective.context.rank} cannot finish {collective.describe()}"
    if error is collective.verdict:
        text = str(error)
        if not isinstance(error, RevokedError):
            cause = text.replace(f" cannot finish {collective.describe()}:", " could not:", 1)
            error.args = (f"{call}, because {cause}",)
    elif isinstance(error, MPIError):
        # A transfer's error begins by naming the transfer, which the caller never made.
        cause = error.cause
        error.args = (text := f"{call}: {cause}",)
    else:
        error.add_note(call)
        text = f"{call}: {error!r}"
    return error_class, text[:2000], dead[:1000], False


def _error(notice: Notice) -> MPIError:
    error_class, text, dead, _ = notice
    if error_class == RankFailedError.error_class:
        return RankFailedError(text, dead)
    kinds = (CollectiveMismatchError, DeadlockError)
    kind = next((kind for kind in kinds if kind.error_class == error_class), MPIError)
    return kind(text, error_class)
