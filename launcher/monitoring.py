"""Report on a running job: when asked, at its time limit, and once if it has stalled."""

import asyncio
import shlex
import socket
import time
from contextlib import suppress

from actormpi.base.credentials import peer_credentials
from actormpi.runtime.inspect_socket import address
from actormpi.runtime.supervision import HEARTBEAT_SECONDS, STALL_SECONDS

from .outcome import Failure, JobOutcome, Process
from .report import report
from .supervisor import Supervisor


async def run_monitored(supervisor: Supervisor) -> JobOutcome:
    """Run the job, while serving `actormpi inspect` and checking for a timeout or a stall."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as server:
        server.bind(address("launcher", supervisor.name))
        server.listen()
        monitors = [
            asyncio.create_task(monitor)
            for monitor in (
                _answer(supervisor, server),
                _enforce_timeout(supervisor),
                _notice_stall(supervisor),
            )
        ]
        try:
            return await supervisor.run()
        finally:
            for monitor in monitors:
                monitor.cancel()
            await asyncio.wait(monitors)


async def job_report(supervisor: Supervisor) -> str:
    """Return the text that says what each rank is doing."""
    answers = await supervisor.query_job()
    heard = {(host, answer.first) for host, answer in answers}
    # A machine that is listed under two names answers twice.
    ours = {(process.host, process.first) for process in supervisor.outcome.processes}
    answers = [(host, a) for host, a in answers if a.first is None or (host, a.first) in ours]
    notes = [
        _note(process)
        for process in supervisor.outcome.processes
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


async def _answer(supervisor: Supervisor, server: socket.socket) -> None:
    loop, job = asyncio.get_running_loop(), supervisor.job
    while True:
        client, _ = await loop.sock_accept(server)
        with client, suppress(OSError):
            if peer_credentials(client).ours:
                title = f"job {supervisor.name}, {job.size} ranks: {shlex.join(job.argv)}"
                text = f"{title}\n{await job_report(supervisor)}"
                await loop.sock_sendall(client, text.encode(errors="backslashreplace"))


async def _enforce_timeout(supervisor: Supervisor) -> None:
    if (seconds := supervisor.job.timeout) is not None:
        await asyncio.sleep(seconds)
        if not supervisor.outcome.failures:
            supervisor.say(f"the time is up\n{await job_report(supervisor)}")
            supervisor.fail(Failure(f"timed out after {seconds:g} s", 124))


async def _notice_stall(supervisor: Supervisor) -> None:
    processes = supervisor.outcome.processes
    while not _stalled([process for process in processes if not process.ended]):
        await asyncio.sleep(HEARTBEAT_SECONDS / 2)
    supervisor.say(
        f"all ranks have been waiting for {STALL_SECONDS:g} s with no traffic; the job goes on\n"
        + await job_report(supervisor)
    )


def _stalled(processes: list[Process]) -> bool:
    recent = time.monotonic() - 2 * HEARTBEAT_SECONDS
    return bool(processes) and all(process.stalled_at > recent for process in processes)
