"""What a process tells the launcher that started it. Without a launcher, nothing is told.

Invariant: a failure is told before any peer can notice it, so the launcher hears of a
cause ahead of its effects. Reports are msgpack lists on a Unix socket that only the
job's owner may use.
"""

import asyncio
import atexit
import io
import os
import re
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from types import TracebackType
from typing import Any

import msgpack

from actormpi.base import shipped
from actormpi.base.credentials import peer_credentials
from actormpi.base.errors import DeadlockError, MPIError, RankFailedError, RevokedError

LAUNCHER = "ACTORMPI_LAUNCHER"
SURVIVE = "ACTORMPI_SURVIVE"  # Not empty if the launcher lets the job go on after a death.
_JOINED = "ACTORMPI_JOINED"  # A process id and a coordinator, for that process's children.
CHUNK_BYTES = 1 << 20  # The most that is read from a socket or a pipe at once.
# At each heartbeat, a process says so if it has waited for `STALL_SECONDS` with no traffic.
HEARTBEAT_SECONDS = 1.0
STALL_SECONDS = 30.0

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_LIBRARY = re.compile(
    rf"<frozen |<string>|actormpi/|{re.escape(_PACKAGE)}/|.*/launcher/(host_agent|program)\.py$"
    r"|.*/((asyncio|uvloop|concurrent/futures)/\w+|threading|selectors)\.py$"
)
_PEER_ERRORS = (RankFailedError, DeadlockError, RevokedError)
# Marks an exception that has been reported. A list of them would keep their frames alive
# into the interpreter's shutdown, and with those the program's unflushed files.
_REPORTED = "_actormpi_reported"

_sending = threading.RLock()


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
        with _sending:
            for start in range(0, len(payload), CHUNK_BYTES):
                chunk = payload[start : start + CHUNK_BYTES]
                launcher.sendall(pack("payload", chunk), socket.MSG_NOSIGNAL)
            launcher.sendall(pack(kind, *fields), socket.MSG_NOSIGNAL)
    except OSError:
        return False
    return True


def tell_joining() -> None:
    """Report that this process now waits for all others."""
    _refuse_child_of_rank()
    tell_uncaught()
    if tell("joining"):
        complete_short_writes()


def has_joined() -> bool:
    """Return whether this process has begun to join a job."""
    return os.environ.get(_JOINED, "").startswith(f"{os.getpid()} ")


def complete_short_writes() -> None:
    """Keep a signal from cutting a large `print` short.

    Ranks run unbuffered, so that a killed one loses no output. In that mode Python makes a single
    `write` call, and drops the rest if a signal interrupts it while the pipe is full.
    """
    for stream in (sys.__stdout__, sys.__stderr__):
        if isinstance(file := getattr(stream, "buffer", None), io.FileIO):
            # Patched in place, since logging handlers and the like already hold the stream.
            vars(file).setdefault("write", partial(_write_all, file.write))


def _write_all(write: Callable[[bytes | memoryview], int | None], data: bytes) -> int:
    written = write(data) or 0
    while written < memoryview(data).nbytes:
        written += write(memoryview(data).cast("B")[written:]) or 0
    return written


def tell_failure(error: BaseException, rank: int | None = None) -> None:
    """Report what ends `rank`, or this whole process. The launcher then prints the traceback."""
    if not os.environ.get(LAUNCHER) or _REPORTED in vars(error):
        return
    if isinstance(error, SystemExit):
        if error.code:
            status = error.code % 256 if isinstance(error.code, int) else 1
            tell("exiting", rank, status or 1, _is_knock_on(error))
    elif not isinstance(error, KeyboardInterrupt):
        headline = f"{type(error).__name__}: {error}".strip(": ").splitlines()[0]
        details = _users_traceback(error)
        texts = [text.encode(errors="backslashreplace").decode() for text in (headline, details)]
        flags = _is_knock_on(error), raised_in_cleanup(error)
        if not tell("raised", rank, *texts, *flags, payload=_pickled(error)):
            return
    vars(error)[_REPORTED] = True


def tell_uncaught() -> None:
    """From now on, have the launcher hear of an uncaught exception, and print it in our place."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        tell_failure(error)
        if previous is not sys.__excepthook__ or _REPORTED not in vars(error):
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


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error`, then the exceptions that led to it."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _is_knock_on(error: BaseException) -> bool:
    """Return whether `error` may be the mere effect of another rank's end."""
    for link in _chain(error):
        if isinstance(link, _PEER_ERRORS):
            return True
        if isinstance(link, BaseExceptionGroup):
            return all(map(_is_knock_on, link.exceptions))
    return False


def raised_in_cleanup(error: BaseException) -> bool:
    """Return whether a `finally` or `except` block raised `error` while its rank was stopping."""
    _, *earlier = _chain(error)
    if any(isinstance(link, asyncio.CancelledError | KeyboardInterrupt) for link in earlier):
        return True
    # A peer's failure may arrive ahead of the signal, and so be what began the unwinding.
    is_new = not isinstance(error, _PEER_ERRORS) and error.__cause__ is None
    return is_new and any(map(_is_knock_on, earlier))


def _pickled(error: BaseException) -> bytes:
    """Return the pickle of `error`, or nothing if it has none: its text travels in any case."""
    with suppress(Exception):
        return shipped.dumps(error)
    return b""


# What becomes of a rank's own children is no concern of the job's.
os.register_at_fork(after_in_child=lambda: os.environ.pop(LAUNCHER, None))
