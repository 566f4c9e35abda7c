"""Merge what processes print.

Invariant: no line of the result mixes two sources, and no byte is lost. A terminal also
shows an unfinished line, such as a prompt; if another source cuts in, that line is shown
again from its start.
"""

import asyncio
from collections.abc import Callable, Hashable

# An unfinished line goes out in parts of this size, so that binary output takes bounded memory.
LONGEST_LINE = 1 << 24
PROMPT_DELAY = 0.1


class Cursor:
    """Whose unfinished line ends a file. Two streams share one if they share the file."""

    def __init__(self) -> None:
        self.source: Hashable = None
        self.shown = 0


class Stream:
    """Standard output or standard error of the job."""

    def __init__(
        self, write: Callable[[bytes], None], terminal: bool = False, cursor: Cursor | None = None
    ) -> None:
        self._write = write
        self._terminal = terminal
        self._cursor = cursor or Cursor()
        self._unfinished: dict[Hashable, bytearray] = {}
        self._prompt: asyncio.TimerHandle | None = None

    def feed(self, source: Hashable, data: bytes, tag: bytes = b"") -> None:
        """Take what `source` wrote, and pass on its finished lines, each behind `tag`."""
        held = self._unfinished.setdefault(source, bytearray())
        lines, newline, rest = data.rpartition(b"\n")
        if newline:
            self._show(source, bytes(held) + lines + newline, tag)
            held.clear()
        held += rest
        if len(held) >= LONGEST_LINE:
            self._release(source, tag)
        elif held and self._terminal and self._prompt is None:
            loop = asyncio.get_running_loop()
            self._prompt = loop.call_later(PROMPT_DELAY, self._show_prompt, source, tag)

    def end(self, source: Hashable, tag: bytes = b"") -> None:
        """Pass on the last line of `source`, which may lack its newline."""
        if self._unfinished.get(source):
            if self._terminal or tag:
                self.feed(source, b"\n", tag)
            else:
                self._release(source, tag)

    def say(self, text: str) -> None:
        """Write lines of the launcher's own."""
        self._show(None, text.rstrip("\n").encode(errors="backslashreplace") + b"\n", b"")

    def _release(self, source: Hashable, tag: bytes) -> None:
        self._show(source, bytes(self._unfinished.pop(source)), tag)
        self._cursor.shown = 0

    def _show_prompt(self, source: Hashable, tag: bytes) -> None:
        self._prompt = None
        if held := self._unfinished.get(source):
            self._show(source, bytes(held), tag)

    def _show(self, source: Hashable, text: bytes, tag: bytes) -> None:
        """Write `text`, which begins where the held line of `source` does."""
        cursor, finished = self._cursor, text.endswith(b"\n")
        if cursor.source == (self, source):
            lead, fresh = b"", text[cursor.shown :]
        else:
            lead, fresh = (tag if cursor.source is None else b"\n" + tag), text
        if tag:
            fresh = fresh[:-1].replace(b"\n", b"\n" + tag) + fresh[-1:]
        cursor.source, cursor.shown = (None, 0) if finished else ((self, source), len(text))
        self._write(lead + fresh)
