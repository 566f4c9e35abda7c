"""The coordinator's list of who has arrived. No I/O happens here.

Invariant: the entries agree on the job, claim no rank twice and hold no more ranks than
the job has. So once they hold as many, every rank has a process.
"""

from typing import Any, NamedTuple

from actormpi.base.errors import ArgumentError, name_ranks


class PeerInfo(NamedTuple):
    """How to reach one process."""

    ranks: range
    host: str  # Equal for processes that can share memory and abstract sockets.
    endpoints: dict[str, Any]


class Entry(NamedTuple):
    """What a process says of itself on arrival."""

    rank: int | None
    hosted: int
    host: str
    endpoints: dict[str, Any]


class Roster:
    """The processes that have arrived, the coordinator first. A key stands for a process."""

    def __init__(self, size: int, terms: dict[str, Any]) -> None:
        self._size = size
        self._terms = terms
        self._entries: dict[object, Entry] = {}
        self._claimed: set[int] = set()
        self._vacant = size

    @property
    def complete(self) -> bool:
        """Whether every rank has a process."""
        return self._vacant == 0

    def check_terms(self, terms: dict[str, Any]) -> None:
        """Raise `ArgumentError` if a newcomer has another idea of the job."""
        for name, ours in self._terms.items():
            if terms.get(name) != ours:
                raise ArgumentError(
                    f"its {name} is {terms.get(name)!r} and the coordinator's is {ours!r}. "
                    "Start all processes of a job alike."
                )

    def add(self, key: object, entry: Entry) -> None:
        """Enter a process, or raise `ArgumentError` with the reason to refuse it."""
        if taken := self._claimed.intersection(_claim(entry)):
            raise ArgumentError(
                f"another process already has {name_ranks(taken)}. Give each its own ACTORMPI_RANK."
            )
        if entry.hosted > self._vacant:
            raise ArgumentError(
                f"it brings {entry.hosted} rank(s), and {self._vacant} of the job's {self._size} "
                "are vacant. Check ACTORMPI_SIZE."
            )
        self._entries[key] = entry
        self._claimed.update(_claim(entry))
        self._vacant -= entry.hosted

    def remove(self, key: object) -> None:
        """Forget a process that left, so that another may take its place."""
        entry = self._entries.pop(key)
        self._claimed.difference_update(_claim(entry))
        self._vacant += entry.hosted

    def missing(self) -> str:
        """Name the ranks that have no process yet."""
        unclaimed = [rank for rank in range(self._size) if rank not in self._claimed]
        # Those who claim no rank would get the lowest.
        return name_ranks(unclaimed[len(unclaimed) - self._vacant :])

    def peers(self) -> dict[object, PeerInfo]:
        """Return each process's `PeerInfo` in rank order, giving one host's ranks consecutively."""
        peers: dict[object, PeerInfo] = {}
        unranked: dict[str, list[object]] = {entry.host: [] for entry in self._entries.values()}
        for key, entry in self._entries.items():
            if entry.rank is None:
                unranked[entry.host].append(key)
            else:
                peers[key] = PeerInfo(_claim(entry), entry.host, entry.endpoints)
        unclaimed = (rank for rank in range(self._size) if rank not in self._claimed)
        for key in (key for keys in unranked.values() for key in keys):
            entry = self._entries[key]
            given = [next(unclaimed) for _ in range(entry.hosted)]
            ranks = range(given[0], given[-1] + 1)
            if len(ranks) != entry.hosted:
                raise ArgumentError(
                    f"the ranks that ACTORMPI_RANK leaves free have no {entry.hosted} in a row at "
                    f"rank {given[0]}. Set it for every process, or for none."
                )
            peers[key] = PeerInfo(ranks, entry.host, entry.endpoints)
        return dict(sorted(peers.items(), key=lambda item: item[1].ranks.start))


def _claim(entry: Entry) -> range:
    return range(0) if entry.rank is None else range(entry.rank, entry.rank + entry.hosted)
