"""The launcher's process on each host: it forks the ranks, relays their news and cleans up.

It talks to the supervisor on its standard input and output, directly or through ssh.

Invariant: no process of the host outlives the keeper, and the keeper does not outlive
that connection. All that a process wrote or reported is relayed ahead of its exit.
"""

import os
import selectors
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import astuple
from functools import partial
from typing import Any, NoReturn

from actormpi.base.credentials import peer_credentials
from actormpi.base.descriptors import process_descriptor
from actormpi.base.version import VERSION
from actormpi.runtime.inspect_socket import query_job
from actormpi.runtime.supervision import PIECE, pack, unpacker

from .forking import Child, Plan, fork_children
from .leaving import Inheritance
from .program import run_program

# Ends whatever a login shell prints ahead of our messages.
GREETING = b"\nactormpi keeper\n"
# How long the children of ranks, such as a `tee`, may go on writing after the last rank.
LINGER = 0.5
# The longest that we say nothing. sshd notices a cut link only when it has something to send.
SILENCE = 5.0


def main() -> None:
    """Be the keeper. This returns only in a child, once its program has ended."""
    if sys.argv[1:] == ["remote"]:
        _restart_in_environment()
    inward, outward = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    parent = process_descriptor(os.getppid())
    port = _free_port() if _read_one(inward) else None
    hello = pack("hello", VERSION, os.environ.get("SSH_CONNECTION", "").split(), port)
    _write(outward, GREETING + hello)
    plan = Plan(**_read_one(inward))
    stdin, feed = os.pipe() if plan.stdin == -1 else (plan.stdin, None)
    private = [fd for fd in (inward, outward, parent, stdin, feed) if fd is not None]
    try:
        children = fork_children(plan, stdin, private)
    except OSError as error:
        sys.exit(f"actormpi: cannot start {len(plan.processes)} processes: {error}")
    if children is None:
        inheritance = Inheritance()
        run_program(plan.kind, plan.argv, plan.call)
        inheritance.leave()
        return
    if stdin is not None:
        os.close(stdin)
    HostAgent(plan.name, children, outward, feed).serve(inward, parent)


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

    def __init__(self, job: str, children: list[Child], outward: int, feed: int | None) -> None:
        self._job = job
        self._children = children
        self._outward = outward
        self._sending = threading.Lock()
        self._feed = feed
        self._unfed = b""
        self._selector = selectors.DefaultSelector()
        self._reports: dict[Child, dict[socket.socket, Any]] = {child: {} for child in children}
        self._deadline: float | None = None

    def serve(self, inward: int, parent: int) -> NoReturn:
        """Relay until the children or the supervisor have gone."""
        for number in (signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, lambda *_: sys.exit(1))
        try:
            with suppress(ConnectionError):
                self._watch(parent, sys.exit)
                self._watch(inward, partial(self._obey, inward, unpacker()))
                self._relay()
        finally:
            for child in self._children:
                child.send_signal(signal.SIGKILL)
            for child in self._children:
                os.waitpid(child.pid, 0)
        os._exit(0)

    def _relay(self) -> None:
        self._send("started", [child.pid for child in self._children])
        if self._feed is not None:
            os.set_blocking(self._feed, False)
            self._send("hungry")
        for child in self._children:
            self._watch(child.listener, partial(self._accept, child))
            for number, pipe in child.outputs.items():
                os.set_blocking(pipe, False)
                self._watch(pipe, partial(self._copy_output, child, number))
            pidfd = process_descriptor(child.pid)
            self._watch(pidfd, partial(self._note_exit, child, pidfd))
        while any(child.running for child in self._children):
            if not self._turn():
                self._deadline = None
                self._signal(signal.SIGKILL)
        self._end_within(LINGER)
        while any(child.outputs for child in self._children) and self._turn():
            pass

    def _turn(self) -> bool:
        """Handle what is ready, and return whether time remains."""
        timeout = SILENCE if self._deadline is None else self._deadline - time.monotonic()
        if not (ready := self._selector.select(timeout)):
            self._send("alive")
        for key, _ in ready:
            if self._selector.get_map().get(key.fd) is key:
                key.data()
        return self._deadline is None or time.monotonic() < self._deadline

    def _end_within(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self._deadline = min(deadline, self._deadline or deadline)

    def _watch(self, source: int | socket.socket, handler: Callable[[], object]) -> None:
        self._selector.register(source, selectors.EVENT_READ, handler)

    def _send(self, *fields: object) -> None:
        with self._sending:
            _write(self._outward, pack(*fields))

    def _obey(self, inward: int, decoder: Any) -> None:
        decoder.feed(os.read(inward, PIECE) or sys.exit())
        for order in decoder:
            match order:
                case "signal", number:
                    self._signal(number, stopping=False)
                case "stop", number, grace, spared:
                    self._signal(number, spared)
                    self._end_within(grace)
                case ["survey"]:
                    threading.Thread(target=self._survey, daemon=True).start()
                case "input", data if self._feed is not None:
                    self._unfed = data
                    writable = partial(self._feed_input, self._feed)
                    self._selector.register(self._feed, selectors.EVENT_WRITE, writable)

    def _survey(self) -> None:
        with suppress(ConnectionError):
            self._send("answers", [astuple(answer) for answer in query_job(self._job)])

    def _signal(self, number: int, spared: Container[int] = (), stopping: bool = True) -> None:
        for child in self._children:
            if child.running and child.index not in spared:
                child.send_signal(number)
                if stopping:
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
            self._send("hungry")

    def _copy_output(self, child: Child, number: int) -> None:
        """Relay all that the pipe holds: one read is larger than a pipe can be."""
        with suppress(BlockingIOError):
            if data := os.read(child.outputs[number], PIECE):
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
                    self._watch(connection, partial(self._copy_reports, child, connection))

    def _copy_reports(self, child: Child, connection: socket.socket) -> bool:
        """Relay one portion, so that a tracing rank starves no other. Say whether there was one."""
        decoder = self._reports[child][connection]
        with suppress(BlockingIOError):
            if data := connection.recv(PIECE):
                decoder.feed(data)
                for report in decoder:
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
        for number in list(child.outputs):
            self._copy_output(child, number)
        # The zombie stays until the end, so that nobody else can get the id of its group.
        end = os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert end is not None
        child.running = False
        if end.si_code == os.CLD_EXITED:
            self._send("exited", child.index, end.si_status, bool(child.signals))
        else:
            self._send("exited", child.index, -end.si_status, end.si_status in child.signals)
