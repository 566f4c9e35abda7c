"""Decide from the processes' reports whether a job has failed, and why. No I/O happens here.

Invariant: the cause is the earliest failure that is not a knock-on of another rank's end.
A knock-on is the cause only if nothing else has failed.
"""

import math
import signal
from dataclasses import dataclass, field


@dataclass
class Failure:
    """Why a job ends early, or why a rank was lost."""

    summary: str
    status: int
    ranks: tuple[int, ...] = ()
    knock_on: bool = False
    traceback: str = ""
    pickled: bytes = b""
    aborted: bool = False
    # Raised by a `finally` block of a rank that was stopping. Such an error is never hidden.
    in_cleanup: bool = False


@dataclass(eq=False)
class Process:
    """A process that hosts `count` ranks from `first`, which may be unknown until it joins."""

    host: str | None
    first: int | None
    count: int
    pid: int = 0
    joining: int = 0
    joined: int = 0
    ended: bool = False
    killed: bool = False  # By us, because it did not stop when asked.
    # When it last said that all its ranks have long been waiting.
    stalled_at: float = -math.inf
    failure: Failure | None = None
    payload: bytearray = field(default_factory=bytearray)
    results: bytearray | None = None

    @property
    def ranks(self) -> tuple[int, ...]:
        return () if self.first is None else tuple(range(self.first, self.first + self.count))

    @property
    def label(self) -> str:
        """Return "3", "4-7" or, before the ranks are known, "pid 1234"."""
        if self.first is None:
            return f"pid {self.pid}"
        return f"{self.first}-{self.ranks[-1]}" if self.count > 1 else str(self.first)

    def name(self, rank: int | None = None) -> str:
        """Name one of the ranks, or all of them, for a message."""
        if rank is not None:
            who = f"rank {rank}"
        elif self.first is None:
            who = f"a rank with {self.label}"
        else:
            who = f"the process of ranks {self.label}" if self.count > 1 else f"rank {self.label}"
        return f"{who} on {self.host}" if self.host else who


class JobOutcome:
    """The failures of a job, in the order in which they were heard."""

    def __init__(self, processes: list[Process], survive: bool) -> None:
        self.processes = processes
        self.failures: list[Failure] = []
        self.losses: list[Failure] = []
        self._survive = survive
        self._chosen_status = 0
        self._most_joins = 0
        self._first_to_leave: Process | None = None

    @property
    def cause(self) -> Failure | None:
        return min(self.failures, key=lambda failure: failure.knock_on, default=None)

    @property
    def status(self) -> int:
        """Return the job's exit status. A program's own `sys.exit` counts even if survived."""
        if self.cause:
            return self.cause.status
        if len(self.losses) == len(self.processes):
            return self.losses[0].status
        return self._chosen_status

    def joining(self, process: Process) -> None:
        process.joining += 1
        self._most_joins = max(self._most_joins, process.joining)
        self._check_bootstrap()

    def joined(self, process: Process, first: int) -> None:
        process.joined += 1
        process.first = first

    def raised(
        self,
        process: Process,
        rank: int | None,
        headline: str,
        traceback: str,
        knock_on: bool,
        in_cleanup: bool = False,
    ) -> None:
        pickled, process.payload = bytes(process.payload), bytearray()
        ranks = process.ranks if rank is None else (rank,)
        summary = f"{process.name(rank)} raised {headline}"
        failure = Failure(summary, 1, ranks, knock_on, traceback, pickled, in_cleanup=in_cleanup)
        if in_cleanup and process.failure is not None:
            self.failures.append(failure)
        self._fail(process, failure)

    def aborted(self, process: Process, rank: int, code: int) -> None:
        summary = f"{process.name(rank)} called abort({code})"
        self._fail(process, Failure(summary, code % 256 or int(code != 0), (rank,), aborted=True))

    def exiting(self, process: Process, rank: int | None, status: int, knock_on: bool) -> None:
        """Note a `sys.exit` that has yet to end the process."""
        summary = f"{process.name(rank)} exited with status {status}"
        self.lost(process, Failure(summary, status, process.ranks, knock_on))
        if status != 128 + signal.SIGTERM:
            self._chosen_status = self._chosen_status or status

    def exited(self, process: Process, status: int, stopped: bool) -> None:
        """Note the end of a process: a negative status is a signal, which we sent if `stopped`."""
        process.ended = True
        process.killed = stopped and status == -signal.SIGKILL
        if status > 0:
            summary = f"{process.name()} exited with status {status}"
            self.lost(process, Failure(summary, status, process.ranks, knock_on=stopped))
        elif status < 0 and not stopped:
            summary = f"{process.name()} was killed by {signal_name(-status)}"
            self.lost(process, Failure(summary, 128 - status, process.ranks))
        if self._first_to_leave is None or process.joined < self._first_to_leave.joined:
            self._first_to_leave = process
        self._check_bootstrap()

    def lost(self, process: Process, failure: Failure) -> None:
        """Note a death, which ends the job unless the other ranks can and may go on."""
        if not self._survive or not process.joined:
            self._fail(process, failure)
        elif process.failure is None:
            process.failure = failure
            self.losses.append(failure)

    def _fail(self, process: Process, failure: Failure) -> None:
        if process.failure is None:
            process.failure = failure
            self.failures.append(failure)

    def _check_bootstrap(self) -> None:
        absent = self._first_to_leave
        if absent is not None and absent.joined < self._most_joins and not self.failures:
            summary = (
                f"{absent.name()} ended without joining the job, so the other ranks cannot "
                "start. Every rank must call mpi.run() or open a Session."
            )
            self.failures.append(Failure(summary, 1, absent.ranks))


def signal_name(number: int) -> str:
    """Return "SIGKILL" for 9."""
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
