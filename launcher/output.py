"""Merge what processes print.

Invariant: no line of the result mixes two sources, and no byte is lost. An unfinished line is
shown early only if it is a progress bar, which redraws itself after a carriage return, or if
the output is a terminal, where it may be a prompt. If another source then cuts in, the line is
shown again from its start, or a bar from its last state.
"""

import asyncio
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

# An unfinished line goes out in parts of this size, so that binary output takes bounded memory.
MAX_LINE_BYTES = 1 << 24
UNFINISHED_DELAY_SECONDS = 0.1
_REDRAW = re.compile(rb"\r(?=[^\r\n])")
_LINE_START = re.compile(rb"\n(?=.)|" + _REDRAW.pattern, re.DOTALL)
_ERASE_LINE = b"\r\x1b[K"


@dataclass(eq=False)
class _Line:
    """The unfinished line of one source."""

    tag: bytes
    text: bytearray = field(default_factory=bytearray)
    shown: int = 0  # How much of `text` has been written.
    is_bar: bool = False
    timer: asyncio.TimerHandle | None = None


class Cursor:
    """Whose unfinished line ends a file. Two streams share one if they share the file."""

    line: _Line | None = None


class Stream:
    """Standard output or standard error of the job."""

    def __init__(
        self, write: Callable[[bytes], None], terminal: bool = False, cursor: Cursor | None = None
    ) -> None:
        self._write = write
        self._terminal = terminal
        self._cursor = cursor or Cursor()
        self._lines: dict[Hashable, _Line] = {}

    def feed(self, source: Hashable, data: bytes, tag: bytes = b"") -> None:
        """Take what `source` wrote, and pass on its finished lines, each behind `tag`."""
        line = self._lines.get(source) or self._lines.setdefault(source, _Line(tag))
        line.tag = tag
        finished, newline, rest = data.rpartition(b"\n")
        if newline:
            line.text += finished + newline
            self._release(line)
        searched = max(0, len(line.text) - 1)
        line.text += rest
        line.is_bar = line.is_bar or bool(_REDRAW.search(line.text, searched))
        if len(line.text) >= MAX_LINE_BYTES:
            self._release(line)
        elif rest and (self._terminal or line.is_bar) and line.timer is None:
            loop = asyncio.get_running_loop()
            line.timer = loop.call_later(UNFINISHED_DELAY_SECONDS, self._show_unfinished, line)

    def end(self, source: Hashable, tag: bytes = b"") -> None:
        """Pass on the last line of `source`, which may lack its newline."""
        if (line := self._lines.get(source)) and line.text:
            if self._terminal or tag:
                self.feed(source, b"\n", tag)
            else:
                self._release(line)

    def say(self, text: str) -> None:
        """Write lines of the launcher's own."""
        self.feed(None, text.rstrip("\n").encode(errors="backslashreplace") + b"\n")

    def _release(self, line: _Line) -> None:
        self._show(line)
        line.text, line.shown, line.is_bar = bytearray(), 0, False

    def _show_unfinished(self, line: _Line) -> None:
        line.timer = None
        if self._terminal or line.is_bar:
            self._show(line)
            # Only a bar's last state may have to be shown again.
            del line.text[: max(0, line.text.rfind(b"\r", 0, -1))]
            line.shown = len(line.text)

    def _show(self, line: _Line) -> None:
        if len(line.text) == line.shown:
            return
        last = self._cursor.line
        redrawn = _REDRAW.match(line.text, line.shown)
        fresh = bytes(line.text[line.shown if last is line or redrawn else 0 :])
        if line.tag:
            fresh = _LINE_START.sub(lambda start: start[0] + line.tag, fresh)
        if last is not line and not _REDRAW.match(fresh):
            fresh = line.tag + fresh
        if last is not line and last is not None:
            # On a terminal, bars take turns on the last line. Each is drawn again when it ends.
            erase = self._terminal and last.is_bar
            fresh = (_ERASE_LINE if erase else b"\n") + fresh
        self._cursor.line = None if fresh.endswith(b"\n") else line
        self._write(fresh)
