"""Run a job to its end: start the host agents, merge the output, stop all at the first failure.

Invariant: when `run` returns or raises, every local agent has gone, and every process with it.
"""

import asyncio
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

import msgpack

from actormpi.base.errors import name_ranks
from actormpi.base.version import VERSION
from actormpi.runtime.inspect_socket import Answer
from actormpi.runtime.supervision import SURVIVE
from actormpi.transport.schedulers import join_address

from .connection import Connection
from .forking import Plan
from .hosts import first_host_address, is_local
from .job import Job
from .outcome import Failure, JobOutcome, Process, signal_name
from .output import Stream

# How long a knock-on failure waits for its cause to be reported.
_CAUSE_DELAY_SECONDS = 0.5
# How long a host may stay silent after the grace period, before it is given up.
_HANG_UP_DELAY_SECONDS = 3.0
# How long a report waits for a host that has not answered.
_QUERY_TIMEOUT_SECONDS = 5.0
# How long ranks may take to stop before we say whom we are waiting for.
_SLOW_STOP_SECONDS = 3.0
# A scheduler sends these to every process of a job. ssh and the agents must outlive them.
_SCHEDULER_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


class Supervisor:
    """One launcher's view of a job."""

    def __init__(self, job: Job, stdout: Stream, stderr: Stream, tag_output: bool = False) -> None:
        self.job = job
        self.name = f"{os.getpid()}-{os.urandom(8).hex()}"
        self._streams = {1: stdout, 2: stderr}
        self._tag_output = tag_output
        self._hosted = {host: self._divide(host) for host in job.placement}
        self.outcome = JobOutcome(
            [p for hosted in self._hosted.values() for p in hosted], job.survive
        )
        self.on_trace: Callable[[Iterable[Sequence[Any]]], None] | None = None
        self.on_cause: Callable[[Failure], None] | None = None  # Called when the job is stopped.
        self._connections: list[Connection] = []
        self._hellos: dict[Connection, tuple[list[str], int | None]] = {}
        self._timers: list[asyncio.TimerHandle] = []
        self._queries: dict[Connection, asyncio.Future[list[list[Any]]]] = {}
        self._querying = asyncio.Lock()
        self._heard: set[Connection] = set()
        self._losses_shown = 0
        self._stopping = False

    def _divide(self, host: str) -> list[Process]:
        job, ranks = self.job, self.job.placement[host]
        shown = host if len(job.placement) > 1 or not is_local(host) else None
        step = job.ranks_per_process
        return [
            Process(shown, first if job.numbered else None, min(step, ranks.stop - first))
            for first in ranks[::step]
        ]

    async def run(self) -> JobOutcome:
        """Return once the job has ended. Cancelling stops the ranks first."""
        listening = []
        try:
            self._connect()
            listening = [asyncio.create_task(self._listen(c)) for c in self._connections]
            try:
                await asyncio.wait(listening, return_when=asyncio.FIRST_EXCEPTION)
            except asyncio.CancelledError:
                self.stop()
                await asyncio.wait(listening)
                raise
            for task in filter(asyncio.Task.done, listening):
                task.result()
        finally:
            for task in listening:
                task.cancel()
            for timer in self._timers:
                timer.cancel()
            await asyncio.gather(*(connection.close() for connection in self._connections))
        return self.outcome

    def _connect(self) -> None:
        job = self.job
        # Children inherit the mask of the thread that starts them.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SCHEDULER_SIGNALS)
        try:
            for host, ranks in job.placement.items():
                picks_port = ranks.start == 0 and len(job.placement) > 1 and job.coordinator is None
                reads_stdin = self._stdin_process(host) is not None
                self._connections.append(Connection(job, host, reads_stdin, picks_port))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _stdin_process(self, host: str) -> int | None:
        """Return the index on `host` of the process that reads our input, if it is there."""
        rank, ranks = self.job.stdin, self.job.placement[host]
        if rank is None or rank not in ranks:
            return None
        return ranks.index(rank) // self.job.ranks_per_process

    def fail(self, failure: Failure, number: int = signal.SIGINT) -> None:
        """End the job for a reason of the launcher's own, such as Ctrl-C."""
        if not self._stopping:
            self.outcome.failures.append(failure)
        self.stop(number)

    def stop(self, number: int = signal.SIGINT) -> None:
        """Signal the ranks, and kill those that remain after the grace period."""
        already_stopping, self._stopping = self._stopping, True
        if already_stopping and number != signal.SIGKILL:
            return
        grace = 0 if number == signal.SIGKILL else self.job.grace
        for connection in self._connections:
            if not self._running():
                connection.hang_up()
                continue
            # A process that has failed is on its way out; a signal would cut its cleanup short.
            hosted = self._hosted[connection.host]
            spared = [index for index, process in enumerate(hosted) if process.failure]
            connection.send("stop", number, grace, [] if number == signal.SIGKILL else spared)
            self._heard.add(connection)
            self._after(grace, partial(self._hang_up_if_silent, connection))
        if not already_stopping and self.on_cause and self.outcome.cause:
            self.on_cause(self.outcome.cause)
        if grace > 2 * _SLOW_STOP_SECONDS:
            self._after(_SLOW_STOP_SECONDS, self._name_slow_ranks)

    def _hang_up_if_silent(self, connection: Connection) -> None:
        """Give up on a host, unless its output is still arriving behind a slow reader."""
        if connection in self._heard:
            self._heard.remove(connection)
            self._after(_HANG_UP_DELAY_SECONDS, partial(self._hang_up_if_silent, connection))
        else:
            connection.hang_up()

    def _name_slow_ranks(self) -> None:
        if ranks := [r for p in self.outcome.processes if not p.ended for r in p.ranks]:
            self.say(f"giving {name_ranks(ranks)} up to {self.job.grace:g} s to clean up (--grace)")

    def forward(self, number: int) -> None:
        """Pass a signal on to every process."""
        for connection in self._running():
            connection.send("signal", number)

    async def query_job(self) -> list[tuple[str | None, Answer]]:
        """Ask every process what it is doing. Return the answers that come, each with its host."""
        async with self._querying:
            loop = asyncio.get_running_loop()
            self._queries = {connection: loop.create_future() for connection in self._running()}
            for connection in self._queries:
                connection.send("query")
            if self._queries:
                await asyncio.wait(self._queries.values(), timeout=_QUERY_TIMEOUT_SECONDS)
            return [
                (self._hosted[connection.host][0].host, Answer(*fields))
                for connection, answers in self._queries.items()
                for fields in (answers.result() if answers.done() else ())
            ]

    def _running(self) -> list[Connection]:
        """Return the connections whose agents take orders: all have their plans, or none."""
        return self._connections if len(self._hellos) == len(self._connections) else []

    def say(self, text: str) -> None:
        """Print a message of the launcher's own."""
        self._streams[2].say(f"actormpi: {text}")

    def _after(self, seconds: float, action: Callable[[], None]) -> None:
        self._timers.append(asyncio.get_running_loop().call_later(seconds, action))

    async def _listen(self, connection: Connection) -> None:
        hosted, stderr = self._hosted[connection.host], self._streams[2]
        tag = b"" if connection.local else f"{connection.host}: ".encode()
        async for message in connection.messages(partial(stderr.feed, connection, tag=tag)):
            if message != ["alive"]:
                self._heard.add(connection)
            match message:
                case "output", index, number, data:
                    self._streams[number].feed(hosted[index], data, self._tag(hosted[index]))
                case "report", index, report:
                    self._hear(hosted[index], report)
                case "exited", index, status, stopped:
                    self._end_output(hosted[index])
                    self.outcome.exited(hosted[index], status, stopped)
                    self._act_on_failures()
                case "hello", version, route, port:
                    self._greet(connection, version, route, port)
                case "started", pids:
                    for process, pid in zip(hosted, pids, strict=True):
                        process.pid = pid
                case "answers", answers if not self._queries[connection].done():
                    self._queries[connection].set_result(answers)
                case "signalled", number if not self.job.survive:
                    host = "" if connection.local else f" on {connection.host}"
                    summary = f"stopped by {signal_name(number)}{host}"
                    self.fail(Failure(summary, 128 + number), signal.SIGTERM)
                case ["finished"]:
                    connection.hang_up()
                case ["wants input"]:
                    _send_input(connection)
        stderr.end(connection, tag)
        for process in hosted:
            self._end_output(process)
            if not process.ended and not self._stopping:
                self.outcome.lost(process, _lost_with_agent(connection, process))
                self.outcome.exited(process, 0, stopped=True)
                self._act_on_failures()

    def _tag(self, process: Process) -> bytes:
        return f"[{process.label}] ".encode() if self._tag_output else b""

    def _end_output(self, process: Process) -> None:
        for stream in self._streams.values():
            stream.end(process, self._tag(process))

    def _hear(self, process: Process, report: list[Any]) -> None:
        match report:
            case "payload", data:
                process.payload += data
            case ["returned"]:
                process.results, process.payload = process.payload, bytearray()
            case "trace", batch if self.on_trace:
                self.on_trace(msgpack.unpackb(batch, use_list=False))
            case ["stalled"]:
                process.stalled_at = time.monotonic()
            case ["joining"]:
                self.outcome.joining(process)
            case "joined", first:
                self.outcome.joined(process, first)
            case "raised", *details:
                self.outcome.raised(process, *details)
            case "exiting", rank, status, knock_on:
                self.outcome.exiting(process, rank, status, knock_on or self._stopping)
            case "aborted", *details:
                self.outcome.aborted(process, *details)
        self._act_on_failures()

    def _act_on_failures(self) -> None:
        if self._stopping:
            return
        for loss in self.outcome.losses[self._losses_shown :]:
            self.say(f"{loss.summary}; the job goes on")
        self._losses_shown = len(self.outcome.losses)
        if cause := self.outcome.cause:
            if cause.knock_on:
                self._after(_CAUSE_DELAY_SECONDS, self.stop)
            else:
                self.stop()

    def _greet(
        self, connection: Connection, version: str, route: list[str], port: int | None
    ) -> None:
        """Start the processes once every host has answered."""
        if version != VERSION:
            summary = f"{connection.host} has actormpi {version}. Install {VERSION} on every host."
            self.fail(Failure(summary, 1))
        if self._stopping:
            return
        self._hellos[connection] = (route, port)
        if not self._running():
            return
        job = self.job
        shared = {"ACTORMPI_COORDINATOR": self._coordinator(), "ACTORMPI_SIZE": str(job.size)}
        shared[SURVIVE] = "1" if job.survive else ""
        for each in self._connections:
            processes = [(process.first, process.count) for process in self._hosted[each.host]]
            plan = Plan(
                self.name,
                job.kind,
                job.argv,
                processes,
                shared,
                job.bind_to,
                job.call,
                each.stdin,
                self._stdin_process(each.host),
                job.grace,
                remote=not each.local,
            )
            each.send_plan(asdict(plan))

    def _coordinator(self) -> str:
        """Return where rank 0 listens. ssh knows the addresses, even of a host with an alias."""
        if self.job.coordinator is not None:
            return self.job.coordinator
        first = self._connections[0]
        if len(self._connections) == 1 or all(each.local for each in self._connections):
            return f"@actormpi/job/{self.name}"
        address = first_host_address(
            {each.host: self._hellos[each][0] for each in self._connections}
        )
        return join_address(address, self._hellos[first][1] or 0)


def _lost_with_agent(connection: Connection, process: Process) -> Failure:
    if process.pid:
        summary = f"{process.name()} was lost with the launcher's process on its host"
    elif connection.local:
        summary = "could not start the ranks"
    else:
        summary = (
            f"could not start ranks on {connection.host}. It must accept ssh without a password "
            "and have actormpi in the same Python as here, or in the one that --python names."
        )
    return Failure(summary, 1, process.ranks)


def _send_input(connection: Connection) -> None:
    """Send the next portion of standard input to a remote rank."""
    loop = asyncio.get_running_loop()

    def read() -> None:
        # In the background of a shell, reading the terminal then fails and does not stop us.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])
        data = b""
        with suppress(OSError):
            data = os.read(0, 1 << 16)
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(connection.send, "input", data)

    # No selector takes a regular file, and an executor would wait for a terminal at exit.
    threading.Thread(target=read, daemon=True).start()
