"""Link a process to those with which it shares no memory."""

from actormpi.transport.bootstrap import PeerInfo, is_numeric, resolve
from actormpi.transport.link import Hub, Link
from actormpi.transport.zmq_link import ZmqReceiver
from actormpi.transport.zmq_sockets import Address, Sockets


async def link_remote(
    hub: Hub, sockets: Sockets, mine: PeerInfo, peers: list[PeerInfo]
) -> list[Link]:
    """Return a link to each of `peers`. The last of them to close will close `sockets`."""
    # ZeroMQ would look a name up in its I/O thread, and tell nobody of a failure.
    names = {peer.endpoints["zmq"][0] for peer in peers}
    seconds = sockets.job.join_timeout
    numbers = {name: name if is_numeric(name) else await resolve(name, seconds) for name in names}
    if sockets.job.transport == "zmq":
        receiver = ZmqReceiver(hub, mine.ranks.start, sockets)
    else:
        from actormpi.transport.tcp_link import TcpReceiver  # Only this loads `cryptography`.

        receiver = TcpReceiver(hub, mine.ranks.start, sockets)
    links: list[Link] = []
    # Each starts with the process after itself, so that not all connect to rank 0 at once.
    for peer in sorted(peers, key=lambda peer: peer.ranks.start < mine.ranks.start):
        host, port, salt = peer.endpoints["zmq"]
        links.append(receiver.add(peer.ranks, Address(numbers[host], port, salt)))
    hub.batching = True
    return links
