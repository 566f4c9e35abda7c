"""Read lists of hosts, and place ranks on them.

Invariant: a host's ranks are consecutive, and no host name can pass for an option of ssh.
A host is written `[user@]name[ port N]`. Its name keeps its case, which ssh's aliases heed.
"""

import ipaddress
import re
import socket
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from actormpi.base.errors import ArgumentError
from actormpi.transport.environment import MAX_RANKS

HOSTFILE_MAX_BYTES = 1 << 22

_HOST = re.compile(
    r"(?:(?P<user>\w[\w.-]*)@)?"
    r"(?:\[(?P<address>[0-9a-f:.]{1,45}(?:%\w{1,32})?)\]|(?P<bare>[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*)"
    r"|(?P<name>\w[\w.-]*))(?::(?P<slots>\S*))?",
    re.ASCII | re.IGNORECASE,
)
_SLOTS = ("slots", "cpu", "count")
_MAX_SLOTS = ("max_slots", "max-slots", "slots_max", "slots-max")
_USER = ("user", "username", "user_name", "user-name")
# MPICH's hints on interfaces and binding, which have settings of their own here.
_IGNORED = ("ifhn", "binding")


def parse_hosts(lists: Iterable[str]) -> dict[str, int]:
    """Return the slots by host of lists such as `a:4,b:4`."""
    entries = (entry for text in lists for entry in text.split(","))
    return _add_up(((f"--host {entry.strip()!r}", entry) for entry in entries), "--host")


def read_hostfile(path: str) -> dict[str, int]:
    """Return the slots by host of a file in Open MPI's or MPICH's spelling."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(HOSTFILE_MAX_BYTES + 1)
    except OSError as error:
        raise ArgumentError(f"cannot read the hostfile {path}: {error.strerror}") from None
    if len(content) > HOSTFILE_MAX_BYTES:
        raise ArgumentError(f"the hostfile {path} is larger than {HOSTFILE_MAX_BYTES} bytes")
    return parse_hostfile(content.decode("utf-8-sig", errors="replace"), path)


def parse_hostfile(text: str, name: str = "hostfile") -> dict[str, int]:
    """Return the slots by host of a hostfile's text. The slots of a repeated host add up."""
    if "\0" in text:
        raise ArgumentError(f"{name} is not UTF-8 text. Save it as UTF-8.")
    lines = enumerate(text.splitlines(), 1)
    return _add_up(((f"{name}, line {n}", line.partition("#")[0]) for n, line in lines), name)


def _add_up(entries: Iterable[tuple[str, str]], source: str) -> dict[str, int]:
    slots: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for where, entry in entries:
        if entry.strip():
            try:
                host, count = _parse_entry(entry)
            except ValueError as error:
                raise ArgumentError(
                    f"{where}: {error}. Write `name`, `name:4` or `name slots=4`."
                ) from None
            user, at, name = host.rpartition("@")
            slots[spellings.setdefault(user + at + name.lower(), host)] += count
    if not slots.total():
        raise ArgumentError(f"{source} names no host with a slot")
    return dict(+slots)


def _parse_entry(entry: str) -> tuple[str, int]:
    first, *words = re.sub(r" ?([=:]) ?", r"\1", " ".join(entry.split())).split()
    if not (match := _HOST.fullmatch(first)):
        raise ValueError(f"{first[:80]!r} is not a host name")
    user, most, port = match["user"], None, ""
    slots = None if match["slots"] is None else _count(match["slots"])
    for word in words:
        key, _, value = word.partition("=")
        key = key.lower()
        if key in _SLOTS and slots is None:
            slots = _count(value)
        elif key in _MAX_SLOTS:
            most = _count(value)
        elif key in _USER and re.fullmatch(r"\w[\w.-]*", value, re.ASCII):
            user = value
        elif key == "port":
            if not re.fullmatch(r"[0-9]{1,5}", value) or not 0 < int(value) < 65536:
                raise ValueError(f"{value[:80]!r} is not a port from 1 to 65535")
            port = f" port {int(value)}"
        elif key not in _IGNORED:
            raise ValueError(f"did not expect {word[:80]!r}")
    if slots is None:
        slots = 1 if most is None else most
    if most is not None and slots > most:
        raise ValueError(f"{slots} slots exceed max_slots={most}")
    if not match["name"]:
        ipaddress.ip_address((match["address"] or match["bare"])[:80])  # Raises ValueError.
    host = (match["name"] or match["address"] or match["bare"]) + port
    return (f"{user}@{host}" if user else host), slots


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) > MAX_RANKS:
        raise ValueError(f"{text[:80]!r} is not a number of slots from 0 to {MAX_RANKS}")
    return int(text)


def place(size: int, slots: dict[str, int]) -> dict[str, range]:
    """Return the ranks by host: slots fill in order, and a surplus is shared in proportion."""
    total = sum(slots.values())
    placed, first, filled = {}, 0, 0
    for host, count in slots.items():
        filled += count
        end = min(filled, size) if size <= total else -(-size * filled // total)
        if end > first:
            placed[host] = range(first, end)
        first = end
    return placed


def is_local(host: str) -> bool:
    """Return whether `host` is this machine, by its short or its full name."""
    name, own = host.lower(), socket.gethostname().lower()
    short = own.partition(".")[0]
    if name in ("localhost", "127.0.0.1", "::1", own, short):
        return True
    return name.startswith(f"{short}.") and name.rstrip(".") == socket.getfqdn().lower()


def ssh_destination(host: str) -> list[str]:
    """Return the last arguments of ssh before the command."""
    destination, _, port = host.partition(" port ")
    return [*(["-p", port] if port else []), "--", destination]


def first_host_address(routes: dict[str, list[str]]) -> str:
    """Return where the other hosts reach the first one.

    Each host has the words of its `SSH_CONNECTION`, if any: the launcher's address and port,
    then its own. Those addresses hold even where the host's name is only an alias of ssh's.
    """
    first = next(iter(routes))
    elsewhere = [
        route
        for host, route in routes.items()
        if route and not is_local(host) and not ipaddress.ip_address(route[2]).is_loopback
    ]
    if routes[first] in elsewhere:
        return routes[first][2]
    if is_local(first) or routes[first]:  # It is the launcher's machine, perhaps by another name.
        return elsewhere[0][0] if elsewhere else socket.gethostname()
    return ssh_destination(first)[-1].rpartition("@")[2]
