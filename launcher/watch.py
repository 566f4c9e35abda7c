"""Report on a running job: when asked, at its time limit, and once if it has stalled."""

import asyncio
import shlex
import signal
import socket
import time
from contextlib import suppress

from actormpi.base.credentials import peer_credentials
from actormpi.runtime.inspect_socket import address
from actormpi.runtime.supervision import PULSE, STALL

from .outcome import Failure, JobOutcome, Process
from .report import report
from .supervisor import Supervisor


async def run_watched(supervisor: Supervisor) -> JobOutcome:
    """Run the job, and watch it meanwhile."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as door:
        door.bind(address("launcher", supervisor.name))
        door.listen()
        watchers = [
            asyncio.create_task(watcher)
            for watcher in (_answer(supervisor, door), _time(supervisor), _notice_stall(supervisor))
        ]
        try:
            return await supervisor.run()
        finally:
            for watcher in watchers:
                watcher.cancel()
            await asyncio.wait(watchers)


async def _report(supervisor: Supervisor) -> str:
    answers = await supervisor.query_job()
    heard = {(host, answer.first) for host, answer in answers}
    # A machine that is listed under two names answers twice.
    ours = {(process.host, process.first) for process in supervisor.verdict.processes}
    answers = [(host, a) for host, a in answers if a.first is None or (host, a.first) in ours]
    notes = [
        _note(process)
        for process in supervisor.verdict.processes
        if (process.host, process.first) not in heard
    ]
    return report(answers, notes)


def _note(process: Process) -> str:
    if process.failure:
        return process.failure.summary
    if process.ended:
        return f"{process.name()} has exited"
    if not process.pid:
        return f"{process.name()} has not been started"
    state = "gave no answer" if process.joined else "has not joined the job"
    return f"{process.name()} (pid {process.pid}) {state}"


async def _answer(supervisor: Supervisor, door: socket.socket) -> None:
    loop, job = asyncio.get_running_loop(), supervisor.job
    while True:
        asker, _ = await loop.sock_accept(door)
        with asker, suppress(OSError):
            if peer_credentials(asker).ours:
                title = f"job {supervisor.name}, {job.size} ranks: {shlex.join(job.argv)}"
                text = f"{title}\n{await _report(supervisor)}"
                await loop.sock_sendall(asker, text.encode(errors="backslashreplace"))


async def _time(supervisor: Supervisor) -> None:
    if (seconds := supervisor.job.timeout) is not None:
        await asyncio.sleep(seconds)
        if not supervisor.verdict.failures:
            supervisor.say(f"the time is up\n{await _report(supervisor)}")
            supervisor.fail(Failure(f"timed out after {seconds:g} s", 124), signal.SIGINT)


async def _notice_stall(supervisor: Supervisor) -> None:
    processes = supervisor.verdict.processes
    while not _stalled([process for process in processes if not process.ended]):
        await asyncio.sleep(PULSE / 2)
    supervisor.say(
        f"all ranks have been waiting for {STALL:g} s with no traffic; the job goes on\n"
        + await _report(supervisor)
    )


def _stalled(processes: list[Process]) -> bool:
    recent = time.monotonic() - 2 * PULSE
    return bool(processes) and all(process.stalled_at > recent for process in processes)
