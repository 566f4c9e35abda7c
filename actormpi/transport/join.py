"""Join a job: meet the other processes, and make a link to each."""

import asyncio
from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeVar

from actormpi.base.errors import ArgumentError
from actormpi.transport.cores import cpu_quota, usable_cores
from actormpi.transport.environment import Job
from actormpi.transport.neighbours import Doorstep, Neighbour
from actormpi.transport.progress import Progress
from actormpi.transport.rendezvous import Card, meet

Node = TypeVar("Node", bound=Any)


async def join(job: Job, new_node: Callable[[int, range], Node]) -> Node:
    """Return `new_node(size, ranks)`, linked to every other process."""
    with closing(Doorstep()) as doorstep:

        def make_card(address: str | None) -> dict[str, Any]:
            return {"door": doorstep.name, "token": doorstep.token, "cores": sorted(usable_cores())}

        index, cards = await meet(job, make_card)
        mine, others = cards[index], cards[:index] + cards[index + 1 :]
        node = new_node(job.size, mine.ranks)
        near = [card for card in others if card.host == mine.host and job.transport != "zmq"]
        if len(near) < len(others):
            raise ArgumentError("these ranks share no memory, and no other transport links them.")
        neighbours = [Neighbour(c.ranks, c.endpoints["door"], c.endpoints["token"]) for c in near]
        async with asyncio.timeout(job.join_timeout):
            for link in await doorstep.link(node, mine.ranks, neighbours):
                node.add_link(link)
    hosts: dict[object, int] = {}
    places = [at if job.transport == "zmq" else card.host for at, card in enumerate(cards)]
    node.processes = [at for at, card in enumerate(cards) for _ in card.ranks]
    node.hosts = [hosts.setdefault(places[at], len(hosts)) for at in node.processes]
    _weigh_crowding(node, mine, cards)
    return node


def _weigh_crowding(node: Progress, mine: Card, cards: list[Card]) -> None:
    """Decide whether a wait may spin, from the processes that compete for this one's cores."""
    kernel = mine.host.partition("/")[0]
    sets = [set(card.endpoints["cores"]) for card in cards if card.host.startswith(kernel)]
    rivals = [cores for cores in sets if cores & usable_cores()]
    cores = len(set().union(*rivals))
    node.crowded = len(rivals) > cores
    node.throttled = cpu_quota() < min(cores, sum(card.host == mine.host for card in cards))
