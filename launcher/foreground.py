"""Run a job as a shell's foreground command: its files, its signals and its exit status."""

import asyncio
import math
import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from actormpi.base.errors import MPIError

from .job import Job
from .outcome import Failure, JobOutcome, signal_name
from .output import Cursor, Stream
from .supervisor import Supervisor
from .timeline import Timeline
from .watch import run_watched

# Seconds that ranks get for their `finally` blocks after Ctrl-C. A second one ends them at once.
INTERRUPT_GRACE = 5.0
_MOST_FAILURES_SHOWN = 5
# Seconds that a job which should have ended waits for the reader of its output.
_READER_DELAY = 1.0
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def run_in_foreground(job: Job, tag_output: bool, trace: str | None) -> int:
    """Run `job`, and return the exit status."""
    # A closed standard descriptor would be taken by the first socket that we open.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    foreground = _Foreground(job, tag_output)
    try:
        with ExitStack() as stack:
            if trace:
                timeline = Timeline(stack.enter_context(open(trace, "w")))
                stack.callback(timeline.finish)
                foreground.supervisor.on_trace = timeline.add
            status = asyncio.run(foreground.run())
    except OSError as error:
        raise MPIError(f"cannot run the job: {error}") from None
    if foreground.interrupted_by == signal.SIGINT:
        # A shell's loop or script stops only if its command dies of the signal.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return status


class _Foreground:
    def __init__(self, job: Job, tag_output: bool) -> None:
        shared = Cursor() if os.path.sameopenfile(1, 2) else None
        stdout, self._stderr = (
            Stream(partial(self._write, descriptor), os.isatty(descriptor), shared)
            for descriptor in (1, 2)
        )
        self.supervisor = Supervisor(job, stdout, self._stderr, tag_output)
        self._patient_until = time.monotonic() + (job.timeout or math.inf)
        self._abandoned: set[int] = set()
        self.interrupted_by: int | None = None

    async def run(self) -> int:
        supervisor = self.supervisor
        for number in _ENDING:
            # Under nohup, a hangup must stay ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                self._on_signal(number, self._interrupt)
        for number in (signal.SIGUSR1, signal.SIGUSR2):
            self._on_signal(number, supervisor.forward)
        self._on_signal(signal.SIGTSTP, self._suspend)
        return self._conclude(await run_watched(supervisor))

    def _on_signal(self, number: int, action: Callable[[int], None]) -> None:
        """Unlike the loop's own handlers, this one also runs while a write waits for room."""
        loop = asyncio.get_running_loop()

        def handle(*_: object) -> None:
            if number in _ENDING:
                self._patient_until = 0
            if not loop.is_closed():
                loop.call_soon_threadsafe(action, number)

        signal.signal(number, handle)

    def _interrupt(self, number: int) -> None:
        if self.interrupted_by is None:
            self.interrupted_by = number
            failure = Failure(f"stopped by {signal_name(number)}", 128 + number)
            passed_on = signal.SIGINT if number == signal.SIGINT else signal.SIGTERM
            self.supervisor.fail(failure, passed_on, INTERRUPT_GRACE)
        elif number == signal.SIGINT:
            self.supervisor.stop(signal.SIGKILL, 0)

    def _suspend(self, _: int) -> None:
        self.supervisor.forward(signal.SIGSTOP)
        signal.raise_signal(signal.SIGSTOP)
        self.supervisor.forward(signal.SIGCONT)

    def _write(self, descriptor: int, data: bytes) -> None:
        """A slow reader holds the job back. One that has stopped cannot keep it from ending."""
        view = memoryview(data)
        while view and descriptor not in self._abandoned:
            try:
                if select.select([], [descriptor], [], _READER_DELAY)[1]:
                    view = view[os.write(descriptor, view[: select.PIPE_BUF]) :]
                elif time.monotonic() > self._patient_until:
                    self._abandoned.add(descriptor)
            except BlockingIOError:
                continue
            except OSError as error:
                self._abandoned.add(descriptor)
                status = 128 + signal.SIGPIPE if isinstance(error, BrokenPipeError) else 1
                self.supervisor.fail(Failure(f"cannot write the output: {error.strerror}", status))

    def _conclude(self, verdict: JobOutcome) -> int:
        say, cause = self.supervisor.say, verdict.cause
        if cause is not None:
            if cause.traceback:
                self._stderr.say(cause.traceback)
            say(cause.summary)
        others = [f for f in verdict.failures if f is not cause and not f.knock_on]
        for failure in others[:_MOST_FAILURES_SHOWN]:
            say(f"later, {failure.summary}")
        if len(others) > _MOST_FAILURES_SHOWN:
            say(f"and {len(others) - _MOST_FAILURES_SHOWN} more failed")
        return verdict.status
