"""Bring the processes of a job together, in whatever order they start.

One process, the coordinator, listens: rank 0, or where the scheduler names a host or ranks are
given on arrival, the first that can bind the address. The others connect until it answers, and
send it their `PeerInfo`. Invariant: either all who wait get the same list of those, or all get
the same error. The coordinator stops listening before it answers, so the address is at once free.
"""

import asyncio
import contextlib
import errno
import ipaddress
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgpack

from actormpi.base.errors import ArgumentError, MPIError
from actormpi.base.version import VERSION
from actormpi.transport.environment import Job, allow_descriptors, split_address
from actormpi.transport.handshake import AuthStream, StrangerError
from actormpi.transport.roster import Entry, PeerInfo, Roster

__all__ = ["JoinError", "PeerInfo", "is_numeric", "meet", "resolve"]

MakeEndpoints = Callable[[str | None], dict[str, Any]]

BACKLOG = 4096
HANDSHAKE_SECONDS = 10.0
CONNECT_SECONDS = 3.0
LOOKUP_RETRY_SECONDS = 0.25
SPARE_CALLERS = 128  # Unproven connections kept beyond the job's size; the oldest give way.


class JoinError(MPIError):
    """This process could not join its job."""


async def meet(job: Job, make_endpoints: MakeEndpoints) -> tuple[int, list[PeerInfo]]:
    """Return this process's index and how to reach each process, in rank order.

    `make_endpoints` is called once. It gets the address under which other hosts reach this one
    (`None` in a one-host job), and returns this process's endpoints.
    """
    if job.count == job.size:
        return 0, [PeerInfo(range(job.size), this_host(), make_endpoints(None))]
    loop = asyncio.get_running_loop()
    start = loop.time()
    deadline = start + job.join_timeout
    address = _UnixAddress(job) if job.coordinator.startswith("@") else _TcpAddress(job)
    obstacle = "no answer"
    may_listen = not job.rank if job.on_coordinator_host is None else job.on_coordinator_host
    while True:
        try:
            async with asyncio.timeout_at(deadline):
                listener = await address.listen() if may_listen else None
                stream = None if listener else await _call(job, address)
            break
        except (OSError, EOFError) as error:
            obstacle = getattr(error, "strerror", None) or obstacle
        if loop.time() >= deadline:
            absent = "rank 0" if job.on_coordinator_host is None else "the first node"
            raise JoinError(
                f"{absent} is missing: no coordinator answered at {job.coordinator} within "
                f"{job.join_timeout:g} s ({obstacle}). Check that it runs on that host and that "
                "the port is open, or raise ACTORMPI_JOIN_TIMEOUT."
            )
        await asyncio.sleep(min(0.001 + (loop.time() - start) / 20, address.retry_max_seconds))

    def introduce(connection: socket.socket) -> Entry:
        endpoints = make_endpoints(address.own_address(connection))
        return Entry(job.rank, job.count, this_host(), endpoints)

    if listener:
        with listener:
            return await _Coordinator(job, introduce(listener), deadline).serve(listener)
    assert stream
    with contextlib.closing(stream.writer):
        return await _register(
            job, stream, introduce(stream.writer.get_extra_info("socket")), deadline
        )


def this_host() -> str:
    """Return a name shared by just the processes that can reach each other's abstract sockets."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{os.stat('/proc/self/ns/net').st_ino}/{os.geteuid()}"


def is_numeric(host: str) -> bool:
    """Return whether `host` is an IP address and not a name."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


async def resolve(name: str, seconds: float) -> str:
    """Return an IP address of the host `name`, IPv4 if it has one, trying for up to `seconds`.

    Name servers fail for moments when a whole job asks at once, and may not yet know a new pod.
    """
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    while True:
        try:
            found = await loop.getaddrinfo(name, None, type=socket.SOCK_STREAM)
            return str(min(found, key=lambda answer: answer[0])[4][0])
        except OSError as error:
            if loop.time() >= deadline:
                raise JoinError(f"cannot look up the host {name!r}: {error.strerror}.") from None
        await asyncio.sleep(LOOKUP_RETRY_SECONDS)


def _terms(job: Job) -> dict[str, Any]:
    return {
        "actormpi version": VERSION,
        "run": job.run,
        "size": job.size,
        "transport": job.transport,
        "ACTORMPI_PLAINTEXT": job.plaintext,
    }


def _bind(family: int, address: Any, *, everywhere: bool = False) -> socket.socket | None:
    """Return a listening socket, or `None` if another process listens there."""
    both = everywhere and family == socket.AF_INET6
    try:
        return socket.create_server(address, family=family, backlog=BACKLOG, dualstack_ipv6=both)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return None


class _UnixAddress:
    """An abstract Unix socket."""

    retry_max_seconds = 0.02

    def __init__(self, job: Job) -> None:
        self._name = "\0" + job.coordinator[1:]

    async def listen(self) -> socket.socket | None:
        return _bind(socket.AF_UNIX, self._name)

    async def connect(self) -> AuthStream:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.setblocking(False)
            connection.connect(self._name)  # A Unix socket connects at once or not at all.
            return AuthStream(*await asyncio.open_unix_connection(sock=connection.dup()))

    def own_address(self, connection: socket.socket) -> None:
        return None


class _TcpAddress:
    """A TCP port.

    A host's own name often resolves to a loopback address on that host alone. So for a
    name, the coordinator listens on all interfaces, and that host advertises the name.
    """

    retry_max_seconds = 0.25

    def __init__(self, job: Job) -> None:
        self._host, self._port = split_address(job.coordinator)
        self._named = not is_numeric(self._host) and self._host.lower() != "localhost"
        self._appointed = job.rank == 0 or bool(job.on_coordinator_host)

    async def listen(self) -> socket.socket | None:
        loop = asyncio.get_running_loop()
        found = await loop.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
        # IPv4 first, so that the processes of one host contend for the same address.
        found = sorted(found, key=lambda answer: (answer[0], answer[4]))
        ours = [(family, address) for family, *_, address in found if _is_ours(family, address)]
        if ours and not self._named:
            return _bind(*ours[0])
        if ours or self._appointed:
            return _bind((ours or found)[0][0], ("", self._port), everywhere=True)
        return None

    async def connect(self) -> AuthStream:
        async with asyncio.timeout(CONNECT_SECONDS):
            return AuthStream(*await asyncio.open_connection(self._host, self._port))

    def own_address(self, connection: socket.socket) -> str:
        address = ipaddress.ip_address(connection.getsockname()[0])
        if address.is_unspecified or (address.is_loopback and self._named):
            return self._host
        return str(address)


def _is_ours(family: int, address: tuple[Any, ...]) -> bool:
    try:
        with socket.socket(family) as probe:
            probe.bind((address[0], 0, *address[2:]))
    except OSError:
        return False
    return True


async def _call(job: Job, address: _UnixAddress | _TcpAddress) -> AuthStream:
    """Return a stream to the coordinator, both ends having proved the secret."""
    stream = await address.connect()
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(stream.writer.close)
        try:
            await stream.answer(job.secret)
        except StrangerError as error:
            raise JoinError(f"cannot join the coordinator at {job.coordinator}: {error}.") from None
        on_failure.pop_all()
    return stream


async def _register(
    job: Job, stream: AuthStream, entry: Entry, deadline: float
) -> tuple[int, list[PeerInfo]]:
    """Send `entry` and wait for the coordinator's answer."""
    # The coordinator gives up when the first process would, since it knows who is missing.
    seconds_left = deadline - asyncio.get_running_loop().time()
    stream.send({"terms": _terms(job), "entry": entry, "seconds_left": seconds_left})
    try:
        async with asyncio.timeout(seconds_left + HANDSHAKE_SECONDS):
            answer = await stream.receive()
    except (OSError, EOFError, StrangerError) as error:
        raise JoinError(
            f"lost the coordinator at {job.coordinator} before all ranks had arrived. "
            "Its own output may say why."
        ) from error
    if "error" in answer:
        raise JoinError(answer["error"])
    rows = msgpack.unpackb(answer["peers"], strict_map_key=False)
    return answer["index"], [PeerInfo(range(*ranks), host, ends) for ranks, host, ends in rows]


class _Coordinator:
    """Collect an entry from each process, and send the whole list to all."""

    def __init__(self, job: Job, own: Entry, deadline: float) -> None:
        self._job = job
        self._roster = Roster(job.size, _terms(job))
        self._roster.add(self, own)
        self._complete = asyncio.Event()
        self._timeout = asyncio.timeout_at(deadline)
        self._unproven: dict[asyncio.Task[None], None] = {}  # Oldest first.
        self._members: dict[AuthStream, asyncio.Task[None]] = {}
        self._last_refusal = ""

    async def serve(self, listener: socket.socket) -> tuple[int, list[PeerInfo]]:
        allow_descriptors(self._job.size + SPARE_CALLERS)
        try:
            peers = await self._collect(listener)
        except (JoinError, ArgumentError) as error:
            await self._answer({stream: {"error": str(error)} for stream in self._members})
            raise JoinError(str(error)) from None
        else:
            rows = [((c.ranks.start, c.ranks.stop), c.host, c.endpoints) for c in peers.values()]
            packed = msgpack.packb(rows)
            index = {key: number for number, key in enumerate(peers)}
            await self._answer({c: {"index": index[c], "peers": packed} for c in self._members})
            return index[self], list(peers.values())
        finally:
            for stream in self._members:
                stream.writer.transport.abort()

    async def _collect(self, listener: socket.socket) -> dict[object, PeerInfo]:
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        loop.add_reader(listener.fileno(), self._accept, listener)
        try:
            async with self._timeout:
                while not self._roster.complete:
                    self._complete.clear()
                    await self._complete.wait()
        except TimeoutError:
            raise JoinError(
                f"{self._roster.missing()} of {self._job.size} did not reach the coordinator at "
                f"{self._job.coordinator} in time. Check that every process started, or raise "
                f"ACTORMPI_JOIN_TIMEOUT.{self._last_refusal}"
            ) from None
        finally:
            loop.remove_reader(listener.fileno())
            listener.close()
            for task in (*self._unproven, *self._members.values()):
                task.cancel()
        return self._roster.peers()

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            connection, _ = listener.accept()
            if len(self._unproven) >= self._job.size + SPARE_CALLERS:
                oldest = next(iter(self._unproven))
                del self._unproven[oldest]
                oldest.cancel()
            task = asyncio.create_task(self._serve_caller(connection))
            self._unproven[task] = None
            task.add_done_callback(lambda _: self._unproven.pop(task, None))

    async def _serve_caller(self, connection: socket.socket) -> None:
        """Serve one caller until it is refused or leaves, or the bootstrap ends."""
        local = connection.family == socket.AF_UNIX
        open_streams = asyncio.open_unix_connection if local else asyncio.open_connection
        stream = AuthStream(*await open_streams(sock=connection))
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                await stream.challenge(self._job.secret)
            self._admit(stream, await stream.receive())
            with contextlib.suppress(OSError):
                await stream.reader.read(1)
            self._roster.remove(stream)
            del self._members[stream]
        except ArgumentError as reason:
            self._last_refusal = f" A process was refused: {reason}"
            where = self._job.coordinator
            stream.send({"error": f"the coordinator at {where} refused this process: {reason}"})
        except StrangerError as reason:
            self._last_refusal = f" A caller was refused: {reason}."
        except (OSError, EOFError):
            pass
        finally:
            if stream not in self._members:
                stream.writer.close()

    def _admit(self, stream: AuthStream, request: dict[str, Any]) -> None:
        # The terms first: another version's entry may have another form.
        self._roster.check_terms(request["terms"])
        self._roster.add(stream, Entry(*request["entry"]))
        task = asyncio.current_task()
        assert task
        self._unproven.pop(task, None)
        self._members[stream] = task
        deadline = asyncio.get_running_loop().time() + request["seconds_left"]
        if not self._timeout.expired():
            self._timeout.reschedule(min(deadline, self._timeout.when() or deadline))
        if self._roster.complete:
            self._complete.set()

    async def _answer(self, answers: dict[AuthStream, dict[str, Any]]) -> None:
        for stream, answer in answers.items():
            if not stream.writer.is_closing():
                stream.send(answer)
            stream.writer.close()
        # A member that dies now is found out by the transports.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._job.join_timeout):
                for stream in answers:
                    with contextlib.suppress(ConnectionError):
                        await stream.writer.wait_closed()
