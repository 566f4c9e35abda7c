"""Join a job: meet the other processes, and make a link to each."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any, TypeVar

from actormpi.base.errors import name_ranks
from actormpi.transport.cores import cpu_quota, usable_cores
from actormpi.transport.environment import Job
from actormpi.transport.neighbours import Doorstep, Neighbour
from actormpi.transport.progress import Progress
from actormpi.transport.rendezvous import Card, JoinError, is_numeric, meet, resolve

if TYPE_CHECKING:
    from actormpi.transport.zmq_sockets import Sockets

Node = TypeVar("Node", bound=Any)


async def join(job: Job, new_node: Callable[[int, range], Node]) -> Node:
    """Return `new_node(size, ranks)`, linked to every other process."""
    sockets: Sockets | None = None
    with closing(Doorstep()) as doorstep, ExitStack() as unused:

        def make_card(address: str | None) -> dict[str, Any]:
            nonlocal sockets
            card = {"door": doorstep.name, "token": doorstep.token, "cores": sorted(usable_cores())}
            wanted = job.transport == "zmq" or (job.transport == "auto" and address is not None)
            if wanted and job.count < job.size:
                # Imported here, so that a one-host job does not pay for loading ZeroMQ.
                from actormpi.transport.zmq_sockets import Sockets

                sockets = unused.enter_context(closing(Sockets(job, address or "127.0.0.1")))
                return card | {"zmq": sockets.address}
            return card

        index, cards = await meet(job, make_card)
        mine, others = cards[index], cards[:index] + cards[index + 1 :]
        node = new_node(job.size, mine.ranks)
        _place_ranks(node, job, cards)
        near = [card for card in others if card.host == mine.host and job.transport != "zmq"]
        far = [card for card in others if card.host != mine.host or job.transport == "zmq"]
        if far and sockets is None:
            raise JoinError(
                f"{name_ranks(mine.ranks)} cannot share memory with {name_ranks(far[0].ranks)}, "
                "which has another host, network namespace or user. Use the transport auto."
            )
        neighbours = [Neighbour(c.ranks, c.endpoints["door"], c.endpoints["token"]) for c in near]
        try:
            async with asyncio.timeout(job.join_timeout):
                crowded = node.hosts[mine.ranks.start] in node.crowded_hosts
                for link in await doorstep.link(node, mine.ranks, neighbours, crowded):
                    node.add_link(link)
        except TimeoutError:
            raise JoinError(
                f"a process on the host of {name_ranks(mine.ranks)} ended or stopped while the job "
                "was starting."
            ) from None
        if far and sockets is not None:
            await _link_far(node, sockets, mine, far)
            unused.pop_all()
    _weigh_crowding(node, mine, cards)
    return node


async def _link_far(node: Any, sockets: Sockets, mine: Card, far: list[Card]) -> None:
    from actormpi.transport.zmq_link import Switchboard
    from actormpi.transport.zmq_sockets import Address

    # ZeroMQ would look a name up in its I/O thread, and tell nobody of a failure.
    names = {card.endpoints["zmq"][0] for card in far}
    numbers = {name: name if is_numeric(name) else await resolve(name) for name in names}
    switchboard = Switchboard(node, mine.ranks.start, sockets)
    # Each starts with the process after itself, so that not all call on rank 0 at once.
    for card in sorted(far, key=lambda card: card.ranks.start < mine.ranks.start):
        host, port, salt = card.endpoints["zmq"]
        node.add_link(switchboard.add(card.ranks, Address(numbers[host], port, salt)))
    node.batching = True


def _place_ranks(node: Any, job: Job, cards: list[Card]) -> None:
    hosts: dict[object, int] = {}
    places = [at if job.transport == "zmq" else card.host for at, card in enumerate(cards)]
    node.processes = [at for at, card in enumerate(cards) for _ in card.ranks]
    node.hosts = [hosts.setdefault(places[at], len(hosts)) for at in node.processes]
    node.crowded_hosts = _crowded_hosts(node.hosts, cards)


def _crowded_hosts(hosts: list[int], cards: list[Card]) -> frozenset[int]:
    by_host: dict[int, list[list[int]]] = {}
    for card in cards:
        by_host.setdefault(hosts[card.ranks.start], []).append(card.endpoints["cores"])
    return frozenset(host for host, sets in by_host.items() if len(sets) > len(set().union(*sets)))


def _weigh_crowding(node: Progress, mine: Card, cards: list[Card]) -> None:
    """Decide whether a wait may spin, from the processes that compete for this one's cores."""
    kernel = mine.host.partition("/")[0]
    sets = [set(card.endpoints["cores"]) for card in cards if card.host.startswith(kernel)]
    rivals = [cores for cores in sets if cores & usable_cores()]
    cores = len(set().union(*rivals))
    # A wait that kept its core would hold up ZeroMQ's I/O thread, and so its own message.
    node.crowded = len(rivals) * (2 if node.batching else 1) > cores
    node.throttled = cpu_quota() < min(cores, sum(card.host == mine.host for card in cards))
