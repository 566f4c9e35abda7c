"""Where a job's ranks run, and whether their processes have enough cores. No I/O happens here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from actormpi.transport.roster import PeerInfo


@dataclass(frozen=True)
class Placement:
    """What joining has found out. Only a field that all ranks share may choose an algorithm."""

    # The same on all ranks.
    hosts: Sequence[int]  # By world rank: equal where ranks can share memory,
    processes: Sequence[int]  # and where they share a process.
    oversubscribed_hosts: frozenset[int] = frozenset()  # Those with more processes than cores.
    # About this process alone.
    oversubscribed: bool = False  # Others need its cores, so a wait yields after each poll.
    throttled: bool = False  # Polling would use up a CPU quota, so a wait sleeps at once.

    @classmethod
    def one_process(cls, size: int) -> Placement:
        return cls([0] * size, [0] * size)


def place(
    peers: Sequence[PeerInfo], mine: PeerInfo, shared_memory: bool, quota: float
) -> Placement:
    """Derive the placement from all processes' entries, in rank order.

    Without `shared_memory` each process counts as a host. `quota` is ours, in cores.
    """
    by_host: dict[object, list[PeerInfo]] = {}
    numbers: dict[object, int] = {}
    hosts: list[int] = []
    for peer in peers:
        host = peer.host if shared_memory else peer.ranks
        by_host.setdefault(host, []).append(peer)
        hosts += [numbers.setdefault(host, len(numbers))] * len(peer.ranks)
    # Containers count as hosts, but those on one kernel compete for its cores.
    kernel = mine.host.partition("/")[0]
    cores = _cores([mine])
    rivals = [p for p in peers if p.host.startswith(kernel) and cores & _cores([p])]
    # Between hosts, ZeroMQ's I/O thread needs a core too: a spinning wait would hold it up.
    threads = 2 if len(by_host) > 1 else 1
    runnable = min(len(_cores(rivals)), sum(peer.host == mine.host for peer in peers))
    return Placement(
        hosts,
        [index for index, peer in enumerate(peers) for _ in peer.ranks],
        frozenset(
            numbers[host]
            for host, group in by_host.items()
            if _unless_pinned(group, len(group) > len(_cores(group)))
        ),
        _unless_pinned([mine], threads * len(rivals) > len(_cores(rivals))),
        quota < runnable and mine.endpoints["oversubscribed"] is not False,
    )


def _cores(peers: Sequence[PeerInfo]) -> set[int]:
    return set().union(*(peer.endpoints["cores"] for peer in peers))


def _unless_pinned(peers: Sequence[PeerInfo], counted: bool) -> bool:
    """Let ACTORMPI_OVERSUBSCRIBED overrule the count. Where processes differ, `yes` wins."""
    pinned = {peer.endpoints["oversubscribed"] for peer in peers} - {None}
    return True in pinned if pinned else counted
