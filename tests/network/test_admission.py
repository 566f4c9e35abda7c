"""Only the job gets in. Each test calls on the ports of a job that it has started itself."""

import ast
import contextlib
import random
import socket

import pytest
import zmq

from actormpi.transport.zmq_security import Keys

SECRET = b"a secret that is long enough"


def call(address, prepare):
    """Try to send a message to the job's listener, and return once it has hung up."""
    with zmq.Context() as context, context.socket(zmq.PUSH) as caller:
        caller.linger = 0
        caller.reconnect_ivl = -1
        prepare(caller)
        with caller.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            caller.connect("tcp://{}:{}".format(*address))
            with contextlib.suppress(zmq.Again):
                caller.send(bytes(96), zmq.DONTWAIT)
            refused = monitor.poll(30_000)
            caller.disable_monitor()
    assert refused


@pytest.mark.parametrize("plaintext", [False, True])
def test_strangers_reach_no_decoder_and_do_not_disturb_the_job(cluster, plaintext):
    cluster.program("""
        if comm.rank == 0:
            receiver = comm.session._actor.node.routes[1].receiver
            await comm.recv(1)
            before = receiver.messages
            print(tuple(receiver.monitor.sockets.address))
            await asyncio.to_thread(input)
            print(receiver.messages - before, "messages")
        else:
            await comm.send("hello", 0)
        print(await comm.allreduce(await comm.bcast(1)))
    """)
    first, second = cluster.start_all(2, PLAINTEXT=plaintext, SECRET=SECRET.decode())
    *address, salt = ast.literal_eval(first.stdout.readline())

    def with_another_key(caller):
        Keys(SECRET, salt, plaintext).authenticate(caller, 1)  # In plaintext, a spent password.
        if not plaintext:
            caller.curve_publickey, caller.curve_secretkey = zmq.curve_keypair()

    call(address, lambda caller: None)
    call(address, with_another_key)
    call(address, lambda caller: Keys(b"another secret", salt, plaintext).authenticate(caller, 7))
    call(address, lambda caller: Keys(SECRET, b"another run", plaintext).authenticate(caller, 7))
    call(address, lambda caller: Keys(SECRET, salt, not plaintext).authenticate(caller, 7))
    for size in (1, 10, 64, 200, 100_000):
        with socket.create_connection(address) as connection, contextlib.suppress(OSError):
            connection.sendall(random.Random(size).randbytes(size))
            connection.shutdown(socket.SHUT_WR)
            while connection.recv(4096):
                pass
    with socket.create_connection(address):  # And one that says nothing.
        assert cluster.output(first, "\n") == "0 messages\n2"
        assert cluster.output(second) == "2"


def test_a_process_with_another_secret_fails_at_once_and_the_job_goes_on(cluster):
    cluster.program("print(await comm.allreduce(1))")
    first = cluster.start(2, RANK=0)
    stranger = cluster.start(2, RANK=1, SECRET="another secret, as long")
    assert "another secret" in cluster.complaint(stranger)
    assert cluster.output(cluster.start(2, RANK=1)) == cluster.output(first) == "2"


def test_ranks_that_all_share_a_host_keep_no_tcp_socket(cluster):
    cluster.program("""
        for name in os.listdir("/proc/self/fd"):
            path = f"/proc/self/fd/{name}"
            if os.path.exists(path) and os.readlink(path).startswith("socket:"):
                with socket.socket(fileno=os.dup(int(name))) as held:
                    assert held.family == socket.AF_UNIX, held
        print(await comm.allreduce(1))
    """)
    processes = [cluster.start(2) for _ in range(2)]
    assert [cluster.output(process) for process in processes] == ["2", "2"]
