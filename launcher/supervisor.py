"""Run a job to its end: start the keepers, merge the output, stop all at the first failure.

Invariant: when `run` returns or raises, every keeper has gone, and every process with it.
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

from actormpi.base.version import VERSION
from actormpi.runtime.inspect_socket import Answer

from .connection import Connection
from .forking import Plan
from .hosts import is_local
from .job import Job
from .outcome import Failure, JobOutcome, Process
from .output import Stream

# Seconds between the signal that lets ranks run their `finally` blocks, and SIGKILL.
GRACE = 1.0
# Seconds that a knock-on failure waits for its cause to be heard of.
CAUSE_DELAY = 0.5
# Seconds past the grace after which a silent host is given up.
HANG_UP_DELAY = 3.0
# Seconds after which a report goes without a host that has not answered.
SURVEY_DELAY = 5.0


class Supervisor:
    """One launcher's view of a job."""

    def __init__(self, job: Job, stdout: Stream, stderr: Stream, tag_output: bool = False) -> None:
        self.job = job
        self.name = f"{os.getpid()}-{os.urandom(8).hex()}"
        self._streams = {1: stdout, 2: stderr}
        self._tag_output = tag_output
        self._hosted = {host: self._divide(host) for host in job.placement}
        self.verdict = JobOutcome(
            [p for hosted in self._hosted.values() for p in hosted], job.survive
        )
        self.on_trace: Callable[[Iterable[Sequence[Any]]], None] | None = None
        self._connections: list[Connection] = []
        self._hellos: dict[Connection, tuple[list[str], int | None]] = {}
        self._timers: list[asyncio.TimerHandle] = []
        self._surveys: dict[Connection, asyncio.Future[list[list[Any]]]] = {}
        self._surveying = asyncio.Lock()
        self._losses_told = 0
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
        job, listening = self.job, []
        try:
            for host, ranks in job.placement.items():
                first = ranks.start == 0
                picks_port = first and len(job.placement) > 1 and job.coordinator is None
                self._connections.append(Connection(job, host, first and job.stdin, picks_port))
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
        return self.verdict

    def fail(self, failure: Failure, number: int = signal.SIGINT, grace: float = GRACE) -> None:
        """End the job for a reason of the launcher's own, such as Ctrl-C."""
        if not self._stopping:
            self.verdict.failures.append(failure)
        self.stop(number, grace)

    def stop(self, number: int = signal.SIGINT, grace: float = GRACE) -> None:
        """Signal the ranks, and kill those that remain after `grace` seconds."""
        if self._stopping and number != signal.SIGKILL:
            return
        self._stopping = True
        for connection in self._connections:
            if not self._running():
                connection.hang_up()
                continue
            # A process that has failed is on its way out; a signal would cut its cleanup short.
            hosted = self._hosted[connection.host]
            spared = [index for index, process in enumerate(hosted) if process.failure]
            connection.send("stop", number, grace, spared)
            self._after(grace + HANG_UP_DELAY, connection.hang_up)

    def forward(self, number: int) -> None:
        """Pass a signal on to every process."""
        for connection in self._running():
            connection.send("signal", number)

    async def query_job(self) -> list[tuple[str | None, Answer]]:
        """Ask every process what it is doing. Return the answers that come, each with its host."""
        async with self._surveying:
            loop = asyncio.get_running_loop()
            self._surveys = {connection: loop.create_future() for connection in self._running()}
            for connection in self._surveys:
                connection.send("survey")
            if self._surveys:
                await asyncio.wait(self._surveys.values(), timeout=SURVEY_DELAY)
            return [
                (self._hosted[connection.host][0].host, Answer(*fields))
                for connection, query_job in self._surveys.items()
                for fields in (query_job.result() if query_job.done() else ())
            ]

    def _running(self) -> list[Connection]:
        """Return the connections whose keepers take orders: all have their plans, or none."""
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
            match message:
                case "output", index, number, data:
                    self._streams[number].feed(hosted[index], data, self._tag(hosted[index]))
                case "report", index, report:
                    self._hear(hosted[index], report)
                case "exited", index, status, stopped:
                    self._end_output(hosted[index])
                    self.verdict.exited(hosted[index], status, stopped)
                    self._judge()
                case "hello", version, route, port:
                    self._greet(connection, version, route, port)
                case "started", pids:
                    for process, pid in zip(hosted, pids, strict=True):
                        process.pid = pid
                case "answers", answers if not self._surveys[connection].done():
                    self._surveys[connection].set_result(answers)
                case ["hungry"]:
                    _send_input(connection)
        stderr.end(connection, tag)
        for process in hosted:
            self._end_output(process)
            if not process.ended and not self._stopping:
                self.verdict.lost(process, _lost_with_keeper(connection, process))
                self.verdict.exited(process, 0, stopped=True)
                self._judge()

    def _tag(self, process: Process) -> bytes:
        return f"[{process.label}] ".encode() if self._tag_output else b""

    def _end_output(self, process: Process) -> None:
        for stream in self._streams.values():
            stream.end(process, self._tag(process))

    def _hear(self, process: Process, report: list[Any]) -> None:
        match report:
            case "piece", data:
                process.payload += data
            case ["returned"]:
                process.results, process.payload = process.payload, bytearray()
            case "trace", batch if self.on_trace:
                self.on_trace(msgpack.unpackb(batch, use_list=False))
            case ["stalled"]:
                process.stalled_at = time.monotonic()
            case ["joining"]:
                self.verdict.joining(process)
            case "joined", first:
                self.verdict.joined(process, first)
            case "raised", *details:
                self.verdict.raised(process, *details)
            case "exiting", rank, status, knock_on:
                self.verdict.exiting(process, rank, status, knock_on or self._stopping)
            case "aborted", *details:
                self.verdict.aborted(process, *details)
        self._judge()

    def _judge(self) -> None:
        if self._stopping:
            return
        for loss in self.verdict.losses[self._losses_told :]:
            self.say(f"{loss.summary}; the job goes on")
        self._losses_told = len(self.verdict.losses)
        if cause := self.verdict.cause:
            if cause.knock_on:
                self._after(CAUSE_DELAY, self.stop)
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
        for each in self._connections:
            processes = [(process.first, process.count) for process in self._hosted[each.host]]
            plan = Plan(
                self.name, job.kind, job.argv, processes, shared, job.bind_to, job.call, each.stdin
            )
            each.send_plan(asdict(plan))

    def _coordinator(self) -> str:
        """Return where rank 0 listens. ssh knows the addresses, even of a host with an alias."""
        if self.job.coordinator is not None:
            return self.job.coordinator
        first = self._connections[0]
        remote = next((each for each in self._connections if not each.local), None)
        if remote is None or len(self._connections) == 1:
            return f"@actormpi/job/{self.name}"
        if route := self._hellos[remote][0]:
            address = route[0] if first.local else route[2]
        else:
            address = os.uname().nodename if first.local else first.host.rpartition("@")[2]
        port = self._hellos[first][1]
        return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def _lost_with_keeper(connection: Connection, process: Process) -> Failure:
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
    """Send the next portion of standard input to a remote rank 0."""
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
