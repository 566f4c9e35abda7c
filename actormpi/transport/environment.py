"""Read the job that this process belongs to from its environment.

Invariant: an environment that looks like part of a larger job gives either that job or an
error that names the missing variable. It never gives a world of one.
"""

import hashlib
import math
import os
import re
import resource
from collections.abc import Mapping
from dataclasses import dataclass, field

from actormpi.base.errors import ArgumentError
from actormpi.base.settings import parse_flag
from actormpi.transport.schedulers import Assignment, read_assignment, whole_number

TRANSPORTS = ("auto", "shm", "tcp", "zmq")
NETWORK_TRANSPORTS = ("tcp", "zmq")  # They use no shared memory, even on one host.
MAX_RANKS = 1 << 20
SECRET_BYTES = range(16, 4097)
SOCKET_NAME_MAX_BYTES = 100
_ADDRESS = re.compile(r"(?:\[([\w:.%]+)\]|((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?)):(\d{1,5})", re.ASCII)
_MAKE_SECRET = "`openssl rand -hex 32` makes a good one."


@dataclass(frozen=True)
class Job:
    """What a process knows of its job before it meets the others."""

    size: int
    rank: int | None = None  # This process's first rank; None: given on arrival.
    count: int = 1  # The ranks that this process hosts.
    coordinator: str = ""  # `host:port` or `@name`; empty when this process hosts every rank.
    secret: bytes = field(default=b"", repr=False)  # Empty only where no TCP is used.
    transport: str = "auto"
    plaintext: bool = False
    interface: str | None = None
    join_timeout: float = 120.0
    peer_timeout: float = 10.0
    run: str = ""  # The scheduler's name for this run; processes of another are refused.
    on_coordinator_host: bool | None = None  # None: the scheduler does not tell; rank 0 is there.


def read_job(environ: Mapping[str, str] = os.environ) -> Job | None:
    """Return the job that `environ` describes, or `None` for a plain single process."""
    # A variable that is empty is unset: that is how Compose and shell scripts pass on an unset one.
    environ = {name: text for name, value in environ.items() if (text := value.strip())}
    count = 1
    if "ACTORMPI_RANKS_PER_PROCESS" in environ:
        count = whole_number(environ, "ACTORMPI_RANKS_PER_PROCESS", 1)
    assignment = _assignment(environ, count)
    size = _size(environ, assignment, count)
    if size is None:
        return None
    rank = _rank(environ, assignment, size, count)
    count = min(count, size - (rank or 0))
    transport = environ.get("ACTORMPI_TRANSPORT", "auto").lower()
    if transport not in TRANSPORTS:
        raise ArgumentError(
            f"ACTORMPI_TRANSPORT is {transport!r}. Use one of {', '.join(TRANSPORTS)}."
        )
    coordinator = _coordinator(environ, assignment, size) if count < size else ""
    scheduled = assignment if assignment and assignment.coordinator == coordinator else None
    secret = read_secret(environ)
    if (
        coordinator
        and not secret
        and (transport in NETWORK_TRANSPORTS or not coordinator.startswith("@"))
    ):
        raise ArgumentError(
            "this job uses TCP, so its processes must share a secret. Set ACTORMPI_SECRET, or "
            f"ACTORMPI_SECRET_FILE to a file that holds it. {_MAKE_SECRET}"
        )
    return Job(
        size=size,
        rank=rank,
        count=count,
        coordinator=coordinator,
        secret=secret,
        transport=transport,
        plaintext=parse_flag(environ.get("ACTORMPI_PLAINTEXT", "0"), "ACTORMPI_PLAINTEXT"),
        interface=environ.get("ACTORMPI_INTERFACE"),
        join_timeout=_seconds(environ, "ACTORMPI_JOIN_TIMEOUT", Job.join_timeout),
        peer_timeout=_seconds(environ, "ACTORMPI_PEER_TIMEOUT", Job.peer_timeout),
        run=assignment.run if assignment else "",
        on_coordinator_host=scheduled.on_coordinator_host if scheduled else None,
    )


def read_secret(environ: Mapping[str, str] = os.environ) -> bytes:
    """Return the job's secret without the blanks around it, or `b""` if none is set."""
    secret = os.fsencode(environ.get("ACTORMPI_SECRET", "")).strip()
    source = "ACTORMPI_SECRET"
    if path := environ.get("ACTORMPI_SECRET_FILE"):
        if secret:
            raise ArgumentError("both ACTORMPI_SECRET and ACTORMPI_SECRET_FILE are set. Unset one.")
        source = f"ACTORMPI_SECRET_FILE ({path})"
        try:
            with open(os.path.expanduser(path), "rb") as file:
                secret = file.read(2 * SECRET_BYTES.stop).strip()
        except OSError as error:
            raise ArgumentError(f"cannot read {source}: {error.strerror}.") from None
    elif not secret:
        return b""
    if len(secret) not in SECRET_BYTES:
        raise ArgumentError(
            f"the secret in {source} must be {SECRET_BYTES[0]} to {SECRET_BYTES[-1]} bytes "
            f"long. {_MAKE_SECRET}"
        )
    return secret


def split_address(coordinator: str) -> tuple[str, int]:
    """Return the host and port of `host:port` or `[IPv6 address]:port`."""
    match = _ADDRESS.fullmatch(coordinator)
    if not match or not 0 < int(match[3]) < 65536:
        raise ArgumentError(
            f"the coordinator {coordinator!r} is no address. Write it as host:port, such as "
            "node1:29400 or [fd00::1]:29400."
        )
    host = match[1] or match[2]
    if host in ("0.0.0.0", "::"):
        raise ArgumentError(
            f"the coordinator {coordinator!r} names no host. Give every process, rank 0 too, the "
            "address at which the others reach rank 0."
        )
    return host, int(match[3])


def allow_descriptors(count: int) -> None:
    """Raise this process's limit on open files, if it may, so that `count` more fit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if count > soft // 4:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft + count, hard), hard))


def _assignment(environ: Mapping[str, str], count: int) -> Assignment | None:
    """Return what the scheduler says, unless that is about an outer job that started ours."""
    if "ACTORMPI_SIZE" not in environ:
        return read_assignment(environ)
    if "ACTORMPI_RANK" in environ and "ACTORMPI_COORDINATOR" in environ:
        return None
    assignment = read_assignment(environ)
    processes = math.ceil(whole_number(environ, "ACTORMPI_SIZE", 1) / count)
    if assignment and processes > 1 and assignment.processes in (None, processes):
        return assignment
    return None


def _size(environ: Mapping[str, str], assignment: Assignment | None, count: int) -> int | None:
    if "ACTORMPI_SIZE" in environ:
        size = whole_number(environ, "ACTORMPI_SIZE", 1)
    elif assignment and assignment.processes:
        size = assignment.processes * count
    else:
        signs = [f"{n} is set" for n in ("ACTORMPI_RANK", "ACTORMPI_COORDINATOR") if n in environ]
        if assignment:
            signs.append(f"{assignment.scheduler} started this process")
        if signs:
            raise ArgumentError(
                f"{signs[0]}, but the size of the job is unknown. Set ACTORMPI_SIZE to the "
                "number of ranks (1 for a process that works alone)."
            )
        return count if count > 1 else None
    if size > MAX_RANKS:
        raise ArgumentError(f"a job has at most {MAX_RANKS} ranks, and this one asks for {size}.")
    return size


def _rank(
    environ: Mapping[str, str], assignment: Assignment | None, size: int, count: int
) -> int | None:
    given = environ.get("ACTORMPI_RANK")
    if given is not None and given.lower() != "auto":
        rank, source = whole_number(environ, "ACTORMPI_RANK"), "ACTORMPI_RANK"
    elif given is None and assignment:
        rank, source = assignment.process * count, assignment.scheduler
    else:
        return 0 if count >= size else None
    if rank >= size:
        raise ArgumentError(
            f"{source} makes this process rank {rank}, but the job has ranks 0 to {size - 1}. "
            "Check ACTORMPI_SIZE."
        )
    return rank


def _coordinator(environ: Mapping[str, str], assignment: Assignment | None, size: int) -> str:
    coordinator = environ.get("ACTORMPI_COORDINATOR", "")
    if not coordinator and assignment:
        if assignment.host_key:
            key = f"{os.getuid()} {assignment.scheduler} {assignment.host_key}"
            return f"@actormpi-{hashlib.sha256(os.fsencode(key)).hexdigest()[:32]}"
        coordinator = assignment.coordinator
    if not coordinator:
        raise ArgumentError(
            f"{assignment.scheduler if assignment else 'ACTORMPI_SIZE'} makes this a job of {size} "
            "ranks, but they have no place to meet. Set ACTORMPI_COORDINATOR to host:port, where "
            "host runs rank 0 and the port is free."
        )
    if not coordinator.startswith("@"):
        split_address(coordinator)
    elif len(os.fsencode(coordinator)) > SOCKET_NAME_MAX_BYTES:
        raise ArgumentError(
            f"ACTORMPI_COORDINATOR is too long for a socket's name: use {SOCKET_NAME_MAX_BYTES} "
            "bytes at most."
        )
    return coordinator


def _seconds(environ: Mapping[str, str], name: str, default: float) -> float:
    try:
        seconds = float(environ.get(name, default))
    except ValueError:
        seconds = math.nan
    if not 0.1 <= seconds <= 86400:
        raise ArgumentError(f"{name} is {environ[name]!r}. Set it to seconds, from 0.1 to 86400.")
    return seconds
