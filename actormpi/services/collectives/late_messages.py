"""Drop the messages that still come for collectives that have failed on this rank.

Each such call leaves a standing receive. Once a few have gathered, the rank asks the others
for the oldest call that they are still in. An answer arrives after all that its sender has
sent for older calls, so the receives for those can go.
"""

from __future__ import annotations

import sys
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from cython.cimports.actormpi.actor.context import ANY

from actormpi.actor.actor import Actor
from actormpi.actor.context import Context, SessionState
from actormpi.actor.receive import Receive
from actormpi.base.errors import RankFailedError
from actormpi.services.collectives.collective import Collective

MIN_FAILURES_TO_ASK = 16
MAX_FREED_REMEMBERED = 1024

Key = tuple[int, int]  # A context's id and a tag.


class _Failures:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.sinks: dict[int, _Sink] = {}
        self.unheard: set[int] = set()  # World ranks that have been asked.
        self.oldest = 0  # The lowest tag among their answers.


class LateMessages:
    """One actor's standing receives, by context and tag."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self._failures: dict[int, _Failures] = {}
        # Tells a context that has been freed here from one that is yet to be made.
        self.freed: OrderedDict[int, None] = OrderedDict()
        self._added = 0  # Since the others were last asked.
        actor.handlers["oldest collective?"] = self._answer
        actor.handlers["oldest collective"] = lambda source, value: self._hear(source, *value)

    def drop(self, context: Context, tag: int, error: Sequence[Any]) -> None:
        failures = self._failures.setdefault(context.context_id, _Failures(context))
        if tag in failures.sinks:
            return
        failures.sinks[tag] = _Sink(self._actor, context, tag, error)
        self._added += 1
        if self._added >= max(MIN_FAILURES_TO_ASK, context.size, len(self._failures) // 2):
            self._added = 0
            for each in self._failures.values():
                self._ask(each)

    def error_of(self, key: Key) -> Sequence[Any] | None:
        """Return how a call has failed, unless no rank can still be in it."""
        failures = self._failures.get(key[0])
        return failures.sinks[key[1]].failure if failures and key[1] in failures.sinks else None

    def free(self, context: Context) -> None:
        self.freed[context.context_id] = None
        if len(self.freed) > MAX_FREED_REMEMBERED:
            self.freed.popitem(last=False)

    def close(self, session: SessionState) -> None:
        self._failures = {
            key: each for key, each in self._failures.items() if each.context.session is not session
        }

    def _ask(self, failures: _Failures) -> None:
        context = failures.context
        failures.unheard.difference_update(context.session.departed)
        if not failures.unheard:
            failures.unheard = set(context.members).difference(context.session.departed)
            failures.oldest = context.counter
            for rank in list(failures.unheard):
                self._actor.tell(rank, "oldest collective?", context.context_id)

    def _answer(self, source: int, context_id: int) -> None:
        tags = [
            routine.tag
            for session in self._actor.sessions.values()
            for routine in session.running()
            if isinstance(routine, Collective) and routine.context.context_id == context_id
        ]
        context = self._actor.find_context(context_id)
        absent = sys.maxsize if context_id in self.freed else 0
        oldest = min(tags, default=absent if context is None else context.counter)
        self._actor.tell(source, "oldest collective", (context_id, oldest))

    def _hear(self, source: int, context_id: int, oldest: int) -> None:
        failures = self._failures.get(context_id)
        if failures is None or source not in failures.unheard:
            return
        failures.oldest = min(failures.oldest, oldest)
        failures.unheard.remove(source)
        if not failures.unheard:
            for tag in [tag for tag in failures.sinks if tag < failures.oldest]:
                failures.sinks.pop(tag).cancel()
            if not failures.sinks:
                del self._failures[context_id]


class _Sink(Receive):
    """Drops every message of one tag, until it is cancelled."""

    def __init__(self, actor: Actor, context: Context, tag: int, failure: Sequence[Any]) -> None:
        self.expect(context, ANY, tag)
        self.actor = actor
        self.failure = failure
        self.claims = True
        self._post()

    def _post(self) -> None:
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
            self._post()
        return 0

    def fail(self, error: Any) -> int:
        if isinstance(error, RankFailedError):  # A wildcard hears of each death once.
            self._post()
        return 0
