"""The plans of collectives in which all processes of a host share the work. No I/O happens here.

An allreduce cuts its array into stripes, and gives each to one process of every host. The host
reduces each stripe to its owner. The hosts form a grid, along each axis of which the owners of a
stripe cut it again, so that each reduces one part. The results then go back the same way. So a
host sends 2 (h - 1) / h of the array to the others, whatever the number h of hosts.

An alltoall gives each pair of hosts one gateway rank on either side.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

AXIS_MAX_HOSTS = 8  # Longer axes mean fewer steps, but more messages.
STRIPE_MIN_BYTES = 16 << 10
# How much of a stripe is in one stage of the pipeline at a time.
SLICE_MIN_BYTES, SLICE_MAX_BYTES = 128 << 10, 512 << 10
PIPELINE_SEGMENTS = 4  # As many as it takes to keep the hosts and the network busy at once.
# Bundling pays once a rank has more peers on other hosts than this.
DIRECT_MAX_PEERS = 16


class CollectiveRecv(NamedTuple):
    """Some elements that a group of ranks reduces, as one of those ranks sees it."""

    start: int
    stop: int
    owner: int
    others: Sequence[int]  # The rest of the group, if this rank is the owner.
    reduced: bool  # This rank has already folded other operands into these elements.


class HostGrid:
    """A communicator's ranks by host, given a host's and a process's label for each rank."""

    def __init__(self, hosts: Sequence[int], processes: Sequence[int]) -> None:
        numbers: dict[int, int] = {}
        self.host_of = [numbers.setdefault(label, len(numbers)) for label in hosts]
        self.ranks: list[list[int]] = [[] for _ in numbers]
        leaders: list[dict[int, int]] = [{} for _ in numbers]
        for rank, host in enumerate(self.host_of):
            self.ranks[host].append(rank)
            leaders[host].setdefault(processes[rank], rank)
        self.workers = [list(by_process.values()) for by_process in leaders]  # One a process.
        self.axes = axes_of(len(numbers))
        self.most_ranks = max(map(len, self.ranks))
        self._most_workers = max(map(len, self.workers))
        # With fewer stripes, their owners would take longer to hear all ranks than a tree does.
        self.allreduce_min_bytes = STRIPE_MIN_BYTES * max(self.most_ranks // 4, 2)
        size = len(hosts)
        self.bundles = size - self.most_ranks > DIRECT_MAX_PEERS and size >= 4 * len(numbers)
        self.levels = lru_cache(256)(self._levels)

    def cut(self, nbytes: int, slice_bytes: int | None) -> tuple[int, int]:
        """Return the number of stripes, and of segments. A `slice_bytes` of 0 means no limit."""
        stripes = max(min(self._most_workers, nbytes // STRIPE_MIN_BYTES), 1)
        if slice_bytes is None:
            wanted = nbytes // stripes // PIPELINE_SEGMENTS if self.most_ranks > 1 else nbytes
            slice_bytes = min(max(wanted, SLICE_MIN_BYTES), SLICE_MAX_BYTES)
        return stripes, -(-nbytes // (stripes * slice_bytes)) if slice_bytes else 1

    def worker(self, host: int, number: int) -> int:
        """Return the rank of a host that takes the stripe, or the other host, of this number."""
        return self.workers[host][number % len(self.workers[host])]

    def _levels(self, rank: int, count: int, stripes: int) -> list[list[CollectiveRecv]]:
        """Return a rank's pieces of `count` elements: within its host, and along each axis.

        Two ranks list the pieces that they share in the same order.
        """
        host = self.host_of[rank]
        neighbours = [other for other in self.ranks[host] if other != rank]
        levels: list[list[CollectiveRecv]] = [[] for _ in range(1 + len(self.axes))]
        for stripe in range(stripes):
            start, stop = share(0, count, stripe, stripes)
            owner = self.worker(host, stripe)
            if neighbours:
                others = neighbours if owner == rank else ()
                levels[0].append(CollectiveRecv(start, stop, owner, others, False))
            if owner != rank:
                continue
            stride = 1
            for level, length in zip(levels[1:], self.axes, strict=True):
                place = host // stride % length
                # Each host begins with the next one, so that they do not all send to one at once.
                places = [(place + step) % length for step in range(1, length + 1)]
                owners = [self.worker(host + (at - place) * stride, stripe) for at in places]
                reduced = bool(neighbours) or stride > 1
                for at, owner in zip(places, owners, strict=True):
                    others = owners[:-1] if owner == rank else ()
                    level.append(
                        CollectiveRecv(*share(start, stop, at, length), owner, others, reduced)
                    )
                start, stop = share(start, stop, place, length)
                stride *= length
        return levels

    def served_by(self, rank: int) -> range:
        """Return the hosts for which a rank is its own host's gateway. Its own may be listed."""
        workers = self.workers[self.host_of[rank]]
        return (
            range(workers.index(rank), len(self.ranks), len(workers))
            if rank in workers
            else range(0)
        )


def share(start: int, stop: int, index: int, parts: int) -> tuple[int, int]:
    """Return the bounds of one of some nearly equal parts of a range."""
    count = stop - start
    return start + count * index // parts, start + count * (index + 1) // parts


def axes_of(hosts: int) -> list[int]:
    """Return lengths whose product is `hosts`. Only a prime one exceeds `AXIS_MAX_HOSTS`."""
    lengths = []
    while hosts > 1:
        candidates = (*range(AXIS_MAX_HOSTS, 1, -1), *range(AXIS_MAX_HOSTS + 1, hosts + 1))
        lengths.append(next(length for length in candidates if hosts % length == 0))
        hosts //= lengths[-1]
    return lengths
