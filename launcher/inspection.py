"""`actormpi inspect`: report on this user's running jobs."""

from actormpi.base.errors import ArgumentError

from .query import connect, listed, query_job
from .report import report

_REPORT_TIMEOUT_SECONDS = 10.0


def inspect_jobs(pid: int | None) -> str:
    """Return the report on the job that `pid` launches or takes part in, or on all jobs."""
    launchers = {parts[0]: int(parts[0].partition("-")[0]) for parts in listed("launcher")}
    members: dict[str, set[int]] = {job: {launcher} for job, launcher in launchers.items()}
    for job, member, *_ in listed("process"):
        members.setdefault(job, set()).add(int(member))
    chosen = [job for job, pids in members.items() if pid is None or pid in pids]
    reports = [_ask_launcher(job) or _ask_processes(job) for job in chosen]
    if not any(reports):
        which = "on this host" if pid is None else f"with a process {pid}"
        raise ArgumentError(f"you have no running job {which}. Only a job's owner can inspect it.")
    return "\n\n".join(filter(None, reports))


def _ask_launcher(job: str) -> str:
    """The launcher knows all hosts. It cannot answer while it is suspended or cannot print."""
    if (opened := connect("launcher", job)) is None:
        return ""
    with opened[0] as connection, connection.makefile(encoding="utf-8") as file:
        connection.settimeout(_REPORT_TIMEOUT_SECONDS)
        try:
            return file.read()
        except OSError:
            return ""


def _ask_processes(job: str) -> str:
    text = report([(None, answer) for answer in query_job(job)], [])
    return text and f"job {job}, its processes on this host\n{text}"
