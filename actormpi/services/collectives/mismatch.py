"""Say what each side passed to a collective on which ranks disagree.

Messages carry only a signature. So the rank that finds a mismatch asks the other for its
arguments, which that rank remembers for a while after it has finished.
"""

from __future__ import annotations

import cython

from actormpi.base.errors import CollectiveMismatchError
from actormpi.base.pytree import describe
from actormpi.services.collectives.kinds import name_in

CURE = "All ranks must make the same collective calls, in the same order."
MAX_CALL_CHARS = 3500  # Even at four bytes each, they fit into a control message.
SHOWN_CHARS = 400
MAX_LEAVES = 200
MAX_TEXTS = 256
RECENT_CALLS = cython.declare(cython.size_t, 16)  # The length of the arrays in mismatch.pxd.


class UnexplainedMismatch(CollectiveMismatchError):
    """A message has the wrong signature, and its sender has yet to say what it called."""

    def __init__(self, sender: int, signature: int) -> None:
        super().__init__(f"rank {sender} called {name_in(signature)} differently. {CURE}")
        self.sender = sender
        self.signature = signature


class History:
    """What one actor remembers of its latest calls. It holds none of the user's objects."""

    texts: dict[int, str]  # By signature.
    context_ids: list[int]
    tags: list[int]
    signatures: list[int]
    count: cython.size_t

    def __init__(self) -> None:
        self.texts = {}

    def add(self, context_id: cython.size_t, tag: cython.long, signature: cython.uint) -> None:
        index: cython.size_t = self.count & (RECENT_CALLS - 1)
        self.context_ids[index] = context_id
        self.tags[index] = tag
        self.signatures[index] = signature
        self.count += 1

    def explain(self, signature: cython.uint, text: str) -> cython.int:
        if len(self.texts) == MAX_TEXTS:
            self.texts.clear()
        self.texts[signature] = text
        return 0

    def call(self, context_id: int, tag: int, signature: int | None) -> str | None:
        """Return what was called with this tag, or else with this signature, if that is known."""
        for index in range(RECENT_CALLS):
            if self.context_ids[index] == context_id and self.tags[index] == tag:
                signature = self.signatures[index]
        return None if signature is None else self.texts.get(signature, name_in(signature))


def mismatch(rank: int, call: str, other: int, other_call: str) -> CollectiveMismatchError:
    """Return the error that shows two ranks' calls, cut down to where they differ."""
    if call == other_call:
        cause = f"ranks {rank} and {other} both called {call[:SHOWN_CHARS]}, but their settings "
        return CollectiveMismatchError(f"{cause}differ, or a part that is not shown. {CURE}")
    pairs = enumerate(zip(call, other_call, strict=False))
    start = min([at for at, (ours, theirs) in pairs if ours != theirs] or [0]) - SHOWN_CHARS // 2
    if start > 0:
        name = call.partition("(")[0]
        call, other_call = f"{name}(...{call[start:]}", f"{name}(...{other_call[start:]}"
    (rank, call), (other, other_call) = sorted([(rank, call), (other, other_call)])
    return CollectiveMismatchError(
        f"rank {rank} called {call[:SHOWN_CHARS]}, but rank {other} called "
        f"{other_call[:SHOWN_CHARS]}. {CURE}"
    )


def outline(value: object, leaves: int = MAX_LEAVES) -> str:
    """Show a value's structure, with the dtype and shape of about so many of its leaves."""
    if not isinstance(value, dict | list | tuple) or len(value) > leaves or leaves < 2:
        return describe(value)
    share = leaves // max(len(value), 2)
    if isinstance(value, dict):
        entries = [f"{key!r:.60}: {outline(value[key], share)}" for key in value]
        return f"{{{', '.join(entries)}}}"
    return f"[{', '.join([outline(entry, share) for entry in value])}]"
