"""The ordering service: which of an actor's window operations may pass which others.

No I/O happens here. The flag "XaY" forbids a later X to pass an earlier Y from the same
origin, where they overlap in one target. An operation that reads and writes is both.
"""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from actormpi.base.errors import ArgumentError, report
from actormpi.base.settings import info_items

READ, WRITE = 1, 2

# Each flag, with the later access and the earlier one that it keeps in order.
FLAGS = {"rar": (READ, READ), "raw": (READ, WRITE), "war": (WRITE, READ), "waw": (WRITE, WRITE)}
_PROMISES = ("same_op_no_op", "same_op")


@dataclass(frozen=True, slots=True)
class Policy:
    """The info of one rank's window. It is always valid: bad text is refused whole."""

    accumulate_ordering: tuple[str, ...] = tuple(FLAGS)
    accumulate_ops: str = _PROMISES[0]

    def stays_behind(self, later: int) -> int:
        """Return the kinds of earlier access that an operation of these kinds may not pass."""
        pairs = [FLAGS[flag] for flag in self.accumulate_ordering]
        return sum({earlier for kind, earlier in pairs if kind & later})

    def with_info(self, info: Mapping[str, object] | None) -> Self:
        """Return this policy changed by `info`. As in MPI, unknown keys are ignored."""
        policy = self
        for key, text in info_items(info):
            if key == "accumulate_ordering":
                policy = replace(policy, accumulate_ordering=_flags(text))
            elif key == "accumulate_ops":
                policy = replace(policy, accumulate_ops=_promise(text))
            elif near := difflib.get_close_matches(key, self.info(), n=1, cutoff=0.8):
                report(f"the unknown info key {key!r} is ignored. Did you mean {near[0]!r}?")
        return policy

    def info(self) -> dict[str, str]:
        """Return every info key with its value, as text that `with_info` accepts."""
        return {
            "accumulate_ordering": ",".join(self.accumulate_ordering) or "none",
            "accumulate_ops": self.accumulate_ops,
        }


class Ordering:
    """Keeps the policy of each of an actor's windows, by the window's context id."""

    def __init__(self) -> None:
        self._policies: dict[int, Policy] = {}

    def policy_of(self, window: int) -> Policy:
        return self._policies[window]

    def propose(self, window: int | None, info: Mapping[str, object] | None) -> Policy:
        """Return the policy that `info` would give a window, or a new one. Nothing changes yet."""
        return (_STRICT if window is None else self._policies[window]).with_info(info)

    def adopt(self, window: int, policy: Policy) -> None:
        """Put a policy in force, once every rank has accepted its own."""
        self._policies[window] = policy

    def forget(self, window: int) -> None:
        self._policies.pop(window, None)


_STRICT = Policy()


def _flags(text: str) -> tuple[str, ...]:
    words = {word.strip() for word in text.lower().split(",")}
    if words != {"none"} and not words <= FLAGS.keys():
        raise ArgumentError(
            f"the info key accumulate_ordering is {text!r}. Give the text none, or some of "
            f"{', '.join(FLAGS)} with commas between them.",
            "ERR_INFO_VALUE",
        )
    return tuple(flag for flag in FLAGS if flag in words)


def _promise(text: str) -> str:
    word = text.strip().lower()
    if word not in _PROMISES:
        raise ArgumentError(
            f"the info key accumulate_ops is {text!r}. Give {' or '.join(_PROMISES)}.",
            "ERR_INFO_VALUE",
        )
    return word
