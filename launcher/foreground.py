"""Run a job as a shell's foreground command: its files, its signals and its exit status."""

import asyncio
import math
import os
import select
import signal
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from actormpi.base.errors import MPIError, name_ranks

from .job import Job
from .monitoring import run_monitored
from .outcome import Failure, JobOutcome, signal_name
from .output import Cursor, Stream
from .supervisor import Supervisor
from .timeline import Timeline

_MAX_FAILURES_SHOWN = 5
# How long the reader of our output may take nothing, once the job has been told to end.
_READER_TIMEOUT_SECONDS = 5.0
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def run_in_foreground(job: Job, tag_output: bool, trace: str | None) -> int:
    """Run `job`, and return the exit status."""
    # A closed standard descriptor would be taken by the first socket that we open.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    foreground = _Foreground(job, tag_output)
    trace_file = _TraceFile(trace, foreground.supervisor) if trace else None
    try:
        status = asyncio.run(foreground.run())
    except OSError as error:
        raise MPIError(f"cannot run the job: {error}") from None
    finally:
        if trace_file:
            trace_file.close()
    if foreground.interrupted_by == signal.SIGINT:
        # A shell's loop or script stops only if its command dies of the signal.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return status or (2 if trace_file and trace_file.failed else 0)


class _TraceFile:
    """The file of `--trace`. If it cannot be written, the job goes on without it."""

    def __init__(self, path: str, supervisor: Supervisor) -> None:
        self._path = path
        self._supervisor = supervisor
        self.failed = False
        try:
            self._file = open(path, "w")  # noqa: SIM115
        except OSError as error:
            raise MPIError(f"cannot write the trace {path}: {error.strerror}") from None
        self._timeline = Timeline(self._file)
        supervisor.on_trace = self._add

    def _add(self, events: Iterable[Sequence[Any]]) -> None:
        try:
            self._timeline.add(events)
        except OSError as error:
            self._give_up(error, "; the job goes on without it")

    def close(self) -> None:
        try:
            with self._file:
                self._timeline.finish()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError, outlook: str = "") -> None:
        if not self.failed:
            self.failed, self._supervisor.on_trace = True, None
            self._supervisor.say(f"cannot write the trace {self._path}: {error.strerror}{outlook}")


class _Foreground:
    def __init__(self, job: Job, tag_output: bool) -> None:
        shared = Cursor() if os.path.sameopenfile(1, 2) else None
        stdout, self._stderr = (
            Stream(partial(self._write, descriptor), os.isatty(descriptor), shared)
            for descriptor in (1, 2)
        )
        self.supervisor = Supervisor(job, stdout, self._stderr, tag_output)
        self._wait_for_reader_until = time.monotonic() + (job.timeout or math.inf)
        self.supervisor.on_cause = self._show
        self._shown: Failure | None = None
        self._abandoned: set[int] = set()
        self.interrupted_by: int | None = None
        self._hurried = False

    async def run(self) -> int:
        supervisor = self.supervisor
        for number in _ENDING:
            # Under nohup, a hangup must stay ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                self._on_signal(number, self._interrupt)
        for number in (signal.SIGUSR1, signal.SIGUSR2):
            self._on_signal(number, supervisor.forward)
        self._on_signal(signal.SIGTSTP, self._suspend)
        return self._conclude(await run_monitored(supervisor))

    def _on_signal(self, number: int, action: Callable[[int], None]) -> None:
        """Unlike the loop's own handlers, this one also runs while a write waits for room."""
        loop = asyncio.get_running_loop()

        def handle(*_: object) -> None:
            if number in _ENDING:
                self._wait_for_reader_until = 0
            if not loop.is_closed():
                loop.call_soon_threadsafe(action, number)

        signal.signal(number, handle)

    def _interrupt(self, number: int) -> None:
        if self.interrupted_by is None:
            self.interrupted_by = number
            failure = Failure(f"stopped by {signal_name(number)}", 128 + number)
            passed_on = signal.SIGINT if number == signal.SIGINT else signal.SIGTERM
            self.supervisor.fail(failure, passed_on)
        elif number == signal.SIGINT:
            self._hurried = True
            self.supervisor.stop(signal.SIGKILL)

    def _suspend(self, _: int) -> None:
        self.supervisor.forward(signal.SIGSTOP)
        signal.raise_signal(signal.SIGSTOP)
        self.supervisor.forward(signal.SIGCONT)

    def _write(self, descriptor: int, data: bytes) -> None:
        """A slow reader holds the job back. One that has stopped cannot keep it from ending."""
        view = memoryview(data)
        while view and descriptor not in self._abandoned:
            try:
                if select.select([], [descriptor], [], _READER_TIMEOUT_SECONDS)[1]:
                    view = view[os.write(descriptor, view[: select.PIPE_BUF]) :]
                elif time.monotonic() > self._wait_for_reader_until:
                    self._abandoned.add(descriptor)
            except BlockingIOError:
                continue
            except OSError as error:
                self._abandoned.add(descriptor)
                status = 128 + signal.SIGPIPE if isinstance(error, BrokenPipeError) else 1
                self.supervisor.fail(Failure(f"cannot write the output: {error.strerror}", status))

    def _show(self, failure: Failure, prefix: str = "") -> None:
        self._shown = failure
        if failure.traceback:
            self._stderr.say(failure.traceback)
        self.supervisor.say(prefix + failure.summary)

    def _conclude(self, outcome: JobOutcome) -> int:
        """Say what has happened since the job was stopped, and return its exit status."""
        say, shown = self.supervisor.say, [self._shown, outcome.cause]
        if outcome.cause and outcome.cause is not self._shown:
            self._show(outcome.cause)
        later = [f for f in outcome.failures if f not in shown and (f.in_cleanup or not f.knock_on)]
        # An error in a `finally` block may mean a lost checkpoint, so one traceback is shown. An
        # original error explains more than one that followed from it.
        later.sort(key=lambda failure: (not failure.in_cleanup, failure.knock_on))
        if later and later[0].in_cleanup:
            self._show(later.pop(0), "later, ")
        for failure in later[:_MAX_FAILURES_SHOWN]:
            say(f"later, {failure.summary}")
        if len(later) > _MAX_FAILURES_SHOWN:
            say(f"and {len(later) - _MAX_FAILURES_SHOWN} more failed")
        if killed := [process for process in outcome.processes if process.killed]:
            ranks = [rank for process in killed for rank in process.ranks]
            who = name_ranks(ranks) if ranks else ", ".join(process.label for process in killed)
            grace = self.supervisor.job.grace
            when = "at the second Ctrl-C" if self._hurried else f"after {grace:g} s (--grace)"
            say(f"killed {who}, still running {when}")
        return outcome.status
