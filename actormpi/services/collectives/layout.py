"""Fit trees to where ranks run, so that a payload crosses to each host and process once.

A group's leader is the root if that is among it, and otherwise its lowest rank. The hosts'
leaders form one tree, the leaders of each host's processes another, and the ranks of each
process a third. A rank's links are those of all the trees that it is in.
"""

from collections.abc import Container, Sequence
from functools import lru_cache
from itertools import pairwise, takewhile
from weakref import WeakValueDictionary

from actormpi.actor.node import Node
from actormpi.services.collectives.trees import SHAPES, Links

# By level. Between hosts no rank sends more than two copies. Within a process, each further hop
# would only wait for its turn on the same core.
_AUTOMATIC = ("binary", "in_order_binomial", "linear")


class Layout:
    """The hosts and processes of a communicator's ranks, given as a label for each rank.

    The `oversubscribed` hosts have more processes than cores.
    """

    def __init__(
        self, hosts: Sequence[int], processes: Sequence[int], oversubscribed: Container[int]
    ) -> None:
        self._oversubscribed = oversubscribed
        self.hosts, self.processes = hosts, processes
        self.size = len(hosts)
        self._labels = ([0] * self.size, hosts, processes, range(self.size))
        # For each level, by the label of a group: its parts' labels, and their lowest ranks.
        self._groups: list[dict[int, tuple[dict[int, int], list[int]]]] = []
        for outer, inner in pairwise(self._labels):
            groups: dict[int, tuple[dict[int, int], list[int]]] = {}
            for rank in range(self.size):
                positions, lowest = groups.setdefault(outer[rank], ({}, []))
                if positions.setdefault(inner[rank], len(lowest)) == len(lowest):
                    lowest.append(rank)
            self._groups.append(groups)
        self.one_host = len(self._groups[1]) == 1
        self.oversubscribed = self.one_host and hosts[0] in oversubscribed
        self._in_runs = all(
            sum(a != b for a, b in pairwise(labels)) == len(set(labels)) - 1
            for labels in (hosts, processes)
        )

    def links(self, rank: int, root: int, shape: str, top: int = 0, flat: bool = False) -> Links:
        """Return a rank's parent and children, nearest first, in the levels from `top` down.

        `flat` puts all processes of an oversubscribed host below one, which saves their waits for
        a core. No reduction may use it, or the order of a sum would depend on the cores.
        """
        if shape == "ordered" and not self._in_runs:
            return SHAPES[shape](rank, self.size, root)
        children: list[int] = []
        for level in reversed(range(top, 3)):
            outer, inner = self._labels[level : level + 2]
            positions, lowest = self._groups[level][outer[rank]]
            first = positions[inner[root]] if outer[root] == outer[rank] else 0
            oversubscribed = flat and level == 1 and outer[rank] in self._oversubscribed
            tree = SHAPES[_AUTOMATIC[level + oversubscribed] if shape == "auto" else shape]
            parent, below = tree(positions[inner[rank]], len(lowest), first)
            leaders = [lowest[position] for position in (parent, *below)]
            leaders = [root if inner[leader] == inner[root] else leader for leader in leaders]
            children += leaders[1:]
            if parent >= 0:
                return leaders[0], children
        return -1, children

    def leaders(self) -> tuple[int, list[int]]:
        """Return the first local level, and one leader per host, or per process on one host."""
        level = 1 if self.one_host else 0
        return level + 1, self._groups[level][self._labels[level][0]][1]


class Groups(dict[int, Sequence[int]]):
    """The members of new communicators, by context id."""


class Layouts:
    """What the actors of a process work out once for all of them."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self.of = lru_cache(16)(self._make)
        # By context and tag: the groups that a split has made, while some actor is in that call.
        self.splits: WeakValueDictionary[tuple[int, int], Groups] = WeakValueDictionary()

    def _make(self, members: Sequence[int]) -> Layout:
        placement = self._node.placement
        return Layout(
            [placement.hosts[rank] for rank in members],
            [placement.processes[rank] for rank in members],
            placement.oversubscribed_hosts,
        )


def doubling(leaders: list[int], rank: int, as_tree: bool) -> tuple[int, list[int], list[int]]:
    """Return a leader's parent, children and partners for recursive doubling.

    Beyond a power of two, the first few leaders pair up, and one of each pair stands for both.
    `as_tree` gives the same sums with fewer messages: only the lower of two partners folds.
    """
    position = leaders.index(rank)
    rounds = len(leaders).bit_length() - 1
    paired = 2 * (len(leaders) - (1 << rounds))
    if position < paired and position % 2:
        return leaders[position - 1], [], []
    standing = leaders[:paired:2] + leaders[paired:]
    partners = [standing[standing.index(rank) ^ (1 << step)] for step in range(rounds)]
    children = [leaders[position + 1]] if position < paired else []
    if not as_tree:
        return -1, children, partners
    higher = list(takewhile(rank.__lt__, partners))
    return partners[len(higher)] if position else -1, children + higher, []
