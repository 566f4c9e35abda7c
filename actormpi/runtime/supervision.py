"""What a process tells the launcher that started it. Without a launcher, nothing is told.

Invariant: a failure is told before any peer can notice it, so the launcher hears of a
cause ahead of its effects. Reports are msgpack lists on a Unix socket that only the
job's owner may use.
"""

import atexit
import os
import re
import socket
import sys
import traceback
from contextlib import suppress
from functools import cache
from types import TracebackType
from typing import Any

import msgpack

from actormpi.base.credentials import peer_credentials
from actormpi.base.errors import DeadlockError, MPIError, RankFailedError, RevokedError

LAUNCHER = "ACTORMPI_LAUNCHER"
_JOINED = "ACTORMPI_JOINED"  # A process id and a coordinator, for that process's children.
PIECE = 1 << 20
# Every PULSE seconds, a process says so if it has waited for STALL seconds with no traffic.
PULSE = 1.0
STALL = 30.0

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_LIBRARY = re.compile(
    rf"<frozen |<string>|actormpi/|{re.escape(_PACKAGE)}/|.*/launcher/(host_agent|program)\.py$"
    r"|.*/((asyncio|uvloop|concurrent/futures)/\w+|threading|selectors)\.py$"
)

_told: list[BaseException] = []


def pack(*fields: object) -> bytes:
    """Encode one message. File names and arguments need not be valid UTF-8."""
    return bytes(msgpack.packb(fields, unicode_errors="surrogateescape"))


def unpacker() -> Any:
    """Return a decoder for a stream of messages."""
    return msgpack.Unpacker(unicode_errors="surrogateescape")


def is_users_code(file: str) -> bool:
    """Return whether a frame in `file` is worth showing: it is neither ours nor the loop's."""
    return not _LIBRARY.match(file)


@cache
def _connect(name: str) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    if connection.connect_ex("\0" + name) == 0 and peer_credentials(connection).ours:
        atexit.register(connection.close)
        return connection
    connection.close()
    return None


def tell(kind: str, *fields: object, payload: bytes = b"") -> bool:
    """Send a report, and return whether a launcher listens."""
    name = os.environ.get(LAUNCHER)
    if not name or (launcher := _connect(name)) is None:
        return False
    try:
        for start in range(0, len(payload), PIECE):
            launcher.sendall(pack("piece", payload[start : start + PIECE]), socket.MSG_NOSIGNAL)
        launcher.sendall(pack(kind, *fields), socket.MSG_NOSIGNAL)
    except OSError:
        return False
    return True


def tell_joining() -> None:
    """Report that this process now waits for all others."""
    _refuse_child_of_rank()
    tell_uncaught()
    tell("joining")


def tell_failure(error: BaseException, rank: int | None = None) -> None:
    """Report what ends `rank`, or this whole process. The launcher then prints the traceback."""
    if not os.environ.get(LAUNCHER) or any(error is told for told in _told):
        return
    if isinstance(error, SystemExit):
        if error.code:
            status = error.code % 256 if isinstance(error.code, int) else 1
            tell("exiting", rank, status or 1, _is_knock_on(error))
        _told.append(error)
        return
    if not isinstance(error, KeyboardInterrupt):
        headline = f"{type(error).__name__}: {error}".strip(": ").splitlines()[0]
        details = _users_traceback(error)
        texts = [text.encode(errors="backslashreplace").decode() for text in (headline, details)]
        if not tell("raised", rank, *texts, _is_knock_on(error), payload=_pickled(error)):
            return
    _told.append(error)


def tell_uncaught() -> None:
    """From now on, have the launcher hear of an uncaught exception, and print it in our place."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        tell_failure(error)
        if previous is not sys.__excepthook__ or not any(error is told for told in _told):
            previous(kind, error, trace)

    if os.environ.get(LAUNCHER) and getattr(previous, "__module__", None) != __name__:
        sys.excepthook = hook


def _refuse_child_of_rank() -> None:
    """A program that a rank has started inherits its place, and would wait for ever to take it."""
    coordinator, own = os.environ.get("ACTORMPI_COORDINATOR"), str(os.getpid())
    pid, _, joined = os.environ.get(_JOINED, "").partition(" ")
    if coordinator and joined == coordinator and pid != own:
        os.environ.pop(LAUNCHER, None)
        raise MPIError(
            f"this program was started by a rank (process {pid}), and cannot join that rank's job. "
            "Give it a job of its own with `actormpi run -n 1 ...`, or use `launch`."
        )
    if coordinator:
        os.environ[_JOINED] = f"{own} {coordinator}"


def _users_traceback(error: BaseException) -> str:
    """Begin at the user's first frame. An `MPIError` explains itself, so end it at their last."""
    shown = traceback.TracebackException.from_exception(error)
    theirs = [at for at, frame in enumerate(shown.stack) if is_users_code(frame.filename)]
    if theirs:
        shown.stack[:] = shown.stack[
            theirs[0] : theirs[-1] + 1 if isinstance(error, MPIError) else None
        ]
    elif isinstance(error, MPIError | SyntaxError):
        shown.stack.clear()
    return "".join(shown.format())


def _is_knock_on(error: BaseException) -> bool:
    """Return whether `error` may be the mere effect of another rank's end."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        if isinstance(link, RankFailedError | DeadlockError | RevokedError):
            return True
        if isinstance(link, BaseExceptionGroup):
            return all(map(_is_knock_on, link.exceptions))
        link = link.__cause__ or link.__context__
    return False


def _pickled(error: BaseException) -> bytes:
    """Return the pickle of `error`, or nothing if it has none: its text travels in any case."""
    import cloudpickle

    with suppress(Exception):
        return bytes(cloudpickle.dumps(error))
    return b""


# What becomes of a rank's own children is no concern of the job's.
os.register_at_fork(after_in_child=lambda: os.environ.pop(LAUNCHER, None))
