"""The launcher's process on each host: it forks the ranks, relays their output and cleans up.

It talks to the supervisor on its standard input and output, directly or through ssh.

Invariant: no process of the host outlives the agent, and the agent outlives that connection by
the grace period at most. All that a process wrote or reported is relayed ahead of its exit.
"""

import math
import os
import selectors
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple
from functools import partial
from typing import Any, NoReturn

from actormpi.base.credentials import peer_credentials
from actormpi.base.descriptors import limits_named, process_descriptor
from actormpi.base.version import VERSION
from actormpi.runtime.supervision import CHUNK_BYTES, pack, unpacker

from .forking import Child, Plan, fork_children
from .program import run_program
from .query import query_job
from .ssh_link import SAMPLE_SECONDS, wait_until_cut

# Ends whatever a login shell prints ahead of our messages.
GREETING = b"\nactormpi host agent\n"
# How long the children of ranks, such as a `tee`, may go on writing after the last rank.
_LINGER_SECONDS = 0.5
# The longest that we send nothing: a cut link shows only in packets that go unacknowledged.
_HEARTBEAT_SECONDS = SAMPLE_SECONDS / 2


def main() -> None:
    """Be the host agent. This returns only in a child, once its program has ended."""
    if sys.argv[1:] == ["remote"]:
        _restart_in_environment()
    inward, outward = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    with _exit_on_os_error():
        parent = process_descriptor(os.getppid())
    port = _free_port() if _read_one(inward) else None
    _write(outward, GREETING + pack("hello", VERSION, _ssh_connection(), port))
    plan = Plan(**_read_one(inward))
    stdin, feed = os.pipe() if plan.stdin == -1 else (plan.stdin, None)
    private = [fd for fd in (inward, outward, parent, stdin, feed) if fd is not None]
    with _exit_on_os_error(), limits_named(f"start {len(plan.processes)} processes"):
        children = fork_children(plan, stdin, private)
    if children is None:
        run_program(plan.kind, plan.argv, plan.call)
        return
    if stdin is not None:
        os.close(stdin)
    with _exit_on_os_error(), limits_named(f"run {len(plan.processes)} processes"):
        HostAgent(plan, children, inward, outward, parent, feed).serve()


@contextmanager
def _exit_on_os_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        sys.exit(f"actormpi: {error.strerror}")


def _ssh_connection() -> list[str]:
    """Return the client's address and port, then the server's, if sshd has started us."""
    return os.environ.get("SSH_CONNECTION", "").split()


def _restart_in_environment() -> NoReturn:
    """Start anew, since variables such as PYTHONPATH and LD_LIBRARY_PATH act only at a start."""
    directory, exports = _read_one(0)
    try:
        os.chdir(directory)
    except OSError as error:
        sys.exit(f"actormpi: cannot enter {directory}: {error.strerror}. Name another with --wdir.")
    os.execve(sys.executable, sys.orig_argv[:-1], {**os.environ, **exports, "PWD": directory})


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def _read_one(descriptor: int) -> Any:
    """Read one of the opening messages, which state their length so that we take no more."""

    def read(count: int) -> bytes:
        data = b""
        while len(data) < count:
            data += os.read(descriptor, count - len(data)) or sys.exit(1)
        return data

    decoder = unpacker()
    decoder.feed(read(int.from_bytes(read(4))))
    return next(decoder)[0]


def opening(message: object) -> bytes:
    """Encode a message for `_read_one`."""
    packed = pack(message)
    return len(packed).to_bytes(4) + packed


def _write(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


class HostAgent:
    """The event loop. Writing to the supervisor blocks, which holds back ranks that print fast."""

    def __init__(
        self,
        plan: Plan,
        children: list[Child],
        inward: int,
        outward: int,
        parent: int,
        feed: int | None,
    ) -> None:
        self._plan = plan
        self._children = children
        self._inward, self._outward = inward, outward
        self._parent = parent
        self._connected = True
        self._sending = threading.Lock()
        self._feed = feed
        self._unfed = b""
        self._selector = selectors.DefaultSelector()
        self._reports: dict[Child, dict[socket.socket, Any]] = {child: {} for child in children}
        self._seconds_left = math.inf
        self._stopping = False
        self._suspended = False

    def serve(self) -> NoReturn:
        """Relay until the children or the supervisor have gone."""
        try:
            self._on_readable(self._parent, self._lose_supervisor)
            self._on_readable(self._inward, partial(self._obey, unpacker()))
            self._handle_signals()
            if self._plan.remote and _ssh_connection():
                threading.Thread(target=self._monitor_link, daemon=True).start()
            self._relay()
        finally:
            for child in self._children:
                child.send_signal(signal.SIGKILL)
            for child in self._children:
                os.waitpid(child.pid, 0)
        self._send("finished")
        # The supervisor may be far behind with our output. If we left first, its next order would
        # fail, and it would drop the connection with the rest unread.
        while self._connected:
            self._turn()
        os._exit(0)

    def _relay(self) -> None:
        self._send("started", [child.pid for child in self._children])
        if self._feed is not None:
            os.set_blocking(self._feed, False)
            self._send("wants input")
        for child in self._children:
            self._on_readable(child.listener, partial(self._accept, child))
            for number, pipe in child.outputs.items():
                os.set_blocking(pipe, False)
                self._on_readable(pipe, partial(self._copy_output, child, number))
            pidfd = process_descriptor(child.pid)
            self._on_readable(pidfd, partial(self._note_exit, child, pidfd))
        while any(child.running for child in self._children):
            self._turn()
            if self._seconds_left <= 0:
                self._seconds_left = math.inf
                self._signal(signal.SIGKILL)
        self._seconds_left, self._suspended = _LINGER_SECONDS, False
        while any(child.outputs for child in self._children) and self._seconds_left > 0:
            self._turn()
        self._seconds_left = math.inf

    def _turn(self) -> None:
        """Handle what is ready, and count down the time that is left."""
        start, seconds_left = time.monotonic(), self._seconds_left
        if not (ready := self._selector.select(min(_HEARTBEAT_SECONDS, seconds_left))):
            self._send("alive")
        for key, _ in ready:
            if self._selector.get_map().get(key.fd) is key:
                key.data()
        # Time for which the ranks, or we ourselves, were stopped does not count against them.
        if not self._suspended:
            seconds_left -= min(time.monotonic() - start, 2 * _HEARTBEAT_SECONDS)
        self._seconds_left = min(self._seconds_left, seconds_left)

    def _on_readable(self, source: int | socket.socket, handler: Callable[[], object]) -> None:
        self._selector.register(source, selectors.EVENT_READ, handler)

    def _handle_signals(self) -> None:
        """Take SIGTERM and SIGHUP in the event loop. All other signals stay blocked."""
        reading, writing = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        self._on_readable(reading, lambda: self._take_signal(os.read(reading, 1)[0]))
        for number in (signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])

    def _take_signal(self, number: int) -> None:
        if number == signal.SIGHUP and self._plan.remote:
            self._lose_supervisor()
        else:
            self._send("signalled", number)
            self._stop(signal.SIGTERM, self._plan.grace)

    def _monitor_link(self) -> None:
        wait_until_cut(_ssh_connection())
        # The main thread may be blocked in a write to sshd. The signal makes it start over.
        with open(os.devnull, "wb") as nothing:
            os.dup2(nothing.fileno(), self._outward)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGHUP)

    def _lose_supervisor(self) -> None:
        """Kill local ranks with their launcher. Remote ones get the grace period.

        A scheduler that preempts a remote host signals its sshd too.
        """
        if not self._connected:
            return
        self._connected = False
        self._selector.unregister(self._inward)
        self._selector.unregister(self._parent)
        if self._plan.remote:
            self._stop(signal.SIGTERM, self._plan.grace)
        else:
            self._stop(signal.SIGKILL, 0)
        self._forward(signal.SIGCONT)

    def _send(self, *fields: object) -> None:
        """Send a message, or drop it if the supervisor has gone: reading then tells us so."""
        with self._sending, suppress(ConnectionError):
            if self._connected:
                _write(self._outward, pack(*fields))

    def _obey(self, decoder: Any) -> None:
        data = b""
        with suppress(ConnectionError):
            data = os.read(self._inward, CHUNK_BYTES)
        if not data:
            self._lose_supervisor()
        decoder.feed(data)
        for order in decoder:
            match order:
                case "signal", number:
                    self._forward(number)
                case "stop", number, grace, spared:
                    self._stop(number, grace, spared)
                case ["query"]:
                    threading.Thread(target=self._query, daemon=True).start()
                case "input", data if self._feed is not None:
                    self._unfed = data
                    writable = partial(self._feed_input, self._feed)
                    self._selector.register(self._feed, selectors.EVENT_WRITE, writable)

    def _query(self) -> None:
        self._send("answers", [astuple(answer) for answer in query_job(self._plan.name)])

    def _forward(self, number: int) -> None:
        if number in (signal.SIGSTOP, signal.SIGCONT):
            self._suspended = number == signal.SIGSTOP
        for child in self._children:
            if child.running:
                child.send_signal(number)

    def _stop(self, number: int, grace: float, spared: Container[int] = ()) -> None:
        """Ask the processes to stop, once: a second signal could interrupt their cleanup."""
        if not self._stopping or number == signal.SIGKILL:
            self._stopping = True
            self._signal(number, spared)
            self._seconds_left = min(self._seconds_left, grace)

    def _signal(self, number: int, spared: Container[int] = ()) -> None:
        for child in self._children:
            if child.running and child.index not in spared:
                child.send_signal(number)
                child.signals += (number,)

    def _feed_input(self, feed: int) -> None:
        """Pass the supervisor's input on. An empty portion is its end."""
        try:
            written = os.write(feed, self._unfed)
        except BrokenPipeError:
            written = 0
        self._unfed = self._unfed[written:]
        if not written:
            self._selector.unregister(feed)
            os.close(feed)
        elif not self._unfed:
            self._selector.unregister(feed)
            self._send("wants input")

    def _copy_outputs(self, child: Child) -> None:
        for number in list(child.outputs):
            self._copy_output(child, number)

    def _copy_output(self, child: Child, number: int) -> None:
        """Relay all that the pipe holds: one read is larger than a pipe can be."""
        with suppress(BlockingIOError):
            if data := os.read(child.outputs[number], CHUNK_BYTES):
                self._send("output", child.index, number, data)
            else:
                self._selector.unregister(child.outputs[number])
                os.close(child.outputs.pop(number))

    def _accept(self, child: Child) -> None:
        with suppress(BlockingIOError):
            while True:
                connection, _ = child.listener.accept()
                if not peer_credentials(connection).ours:
                    connection.close()
                else:
                    connection.setblocking(False)
                    self._reports[child][connection] = unpacker()
                    self._on_readable(connection, partial(self._copy_reports, child, connection))

    def _copy_reports(self, child: Child, connection: socket.socket) -> bool:
        """Relay one portion, so that a tracing rank starves no other. Say whether there was one."""
        decoder = self._reports[child][connection]
        with suppress(BlockingIOError):
            if data := connection.recv(CHUNK_BYTES):
                decoder.feed(data)
                for report in decoder:
                    # What a rank printed before it failed comes ahead of the failure.
                    self._copy_outputs(child)
                    self._send("report", child.index, report)
                return True
            self._selector.unregister(connection)
            del self._reports[child][connection]
            connection.close()
        return False

    def _note_exit(self, child: Child, pidfd: int) -> None:
        self._selector.unregister(pidfd)
        os.close(pidfd)
        self._accept(child)
        for connection in list(self._reports[child]):
            while self._copy_reports(child, connection):
                pass
        self._copy_outputs(child)
        # The zombie stays until the end, so that nobody else can get the id of its group.
        end = os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert end is not None
        child.running = False
        if end.si_code == os.CLD_EXITED:
            self._send("exited", child.index, end.si_status, bool(child.signals))
        else:
            self._send("exited", child.index, -end.si_status, end.si_status in child.signals)
