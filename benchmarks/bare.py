"""A bare ZeroMQ link between two ranks: the floor under actormpi's TCP transport."""

import os

import zmq
import zmq.asyncio

import actormpi as mpi

__all__ = ["connect", "zmq"]


async def connect(comm: mpi.Comm) -> zmq.Socket[bytes]:
    """Join ranks 0 and 1 over loopback, encrypted if the job's own traffic is."""
    link: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
    encrypted = "ACTORMPI_PLAINTEXT" not in os.environ
    public, secret = zmq.curve_keypair()
    if encrypted:
        link.curve_publickey, link.curve_secretkey = public, secret
    if comm.rank == 0:
        link.curve_server = encrypted
        await comm.send((link.bind_to_random_port("tcp://127.0.0.1"), public), 1)
    else:
        port, server_key = await comm.recv(0)
        if encrypted:
            link.curve_serverkey = server_key
        link.connect(f"tcp://127.0.0.1:{port}")
    return link
