"""Join a job: meet the other processes, and make a link to each."""

from __future__ import annotations

import asyncio
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

from actormpi.base.errors import name_ranks
from actormpi.base.settings import Settings
from actormpi.transport.bootstrap import JoinError, meet
from actormpi.transport.cores import cpu_quota, usable_cores
from actormpi.transport.environment import NETWORK_TRANSPORTS, Job
from actormpi.transport.link import Hub, Link
from actormpi.transport.placement import Placement, place
from actormpi.transport.shm_listener import Neighbour, ShmListener

if TYPE_CHECKING:
    from actormpi.transport.zmq_sockets import Sockets


async def join(job: Job, hub: Hub) -> tuple[Placement, range, list[Link]]:
    """Return where all ranks run, this process's ranks, and a link to every other process."""
    settings = Settings.from_environment()
    shares_memory = job.transport not in NETWORK_TRANSPORTS
    sockets: Sockets | None = None
    with closing(ShmListener()) as listener, ExitStack() as unused:

        def make_endpoints(address: str | None) -> dict[str, Any]:
            nonlocal sockets
            endpoints = {
                "socket": listener.name,
                "token": listener.token,
                "cores": sorted(usable_cores()),
                "oversubscribed": settings.oversubscribed,
            }
            wanted = not shares_memory or (job.transport == "auto" and address is not None)
            if wanted and job.count < job.size:
                # Imported here, so that a one-host job does not pay for loading ZeroMQ.
                from actormpi.transport.zmq_sockets import Sockets

                sockets = unused.enter_context(closing(Sockets(job, address or "127.0.0.1")))
                return endpoints | {"zmq": sockets.address}
            return endpoints

        index, peers = await meet(job, make_endpoints)
        mine, others = peers[index], peers[:index] + peers[index + 1 :]
        placement = place(peers, mine, shares_memory, cpu_quota())
        near = [peer for peer in others if peer.host == mine.host and shares_memory]
        far = [peer for peer in others if peer.host != mine.host or not shares_memory]
        if far and sockets is None:
            raise JoinError(
                f"{name_ranks(mine.ranks)} cannot share memory with {name_ranks(far[0].ranks)}, "
                "which has another host, network namespace or user. Use the transport auto."
            )
        neighbours = [Neighbour(c.ranks, c.endpoints["socket"], c.endpoints["token"]) for c in near]
        links: list[Link] = []
        try:
            async with asyncio.timeout(job.join_timeout):
                links += await listener.link(
                    hub, mine.ranks, neighbours, placement, settings.shm_copy
                )
        except TimeoutError:
            raise JoinError(
                f"a process on the host of {name_ranks(mine.ranks)} ended or stopped while the job "
                "was starting."
            ) from None
        if far and sockets is not None:
            from actormpi.transport.remote import link_remote

            links += await link_remote(hub, sockets, mine, far)
            unused.pop_all()
    return placement, mine.ranks, links
