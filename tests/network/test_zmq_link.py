"""The links between hosts lose nothing, bound their queues, and tell the dead from the busy."""

import numpy as np
import pytest
import zmq
import zmq.backend
import zmq.utils.garbage

from actormpi.transport.zmq_sockets import borrowed_socket

both_paths = pytest.mark.parametrize("transport", ["zmq", "tcp"])


@both_paths
@pytest.mark.parametrize("plaintext", [0, 1])
def test_random_traffic_arrives_whole_and_in_order(cluster, plaintext, transport):
    cluster.program("""
        def traffic(source, dest):
            random = np.random.default_rng([source, dest])
            edges = [0, 16 << 10, 64 << 10, 128 << 10, 256 << 10, 1 << 20, 2 << 20, 9 << 20]
            sizes = [max(edge + step, 0) for edge in edges for step in (-1, 0, 1)]
            for size in random.permutation(sizes + list(random.integers(0, 3000, 1500))):
                yield np.frombuffer(random.bytes(size), np.uint8)[:: random.choice([1, 1, -1])]

        right, left = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
        sends = [comm.isend(array, right) for array in traffic(comm.rank, right)]
        for expected in traffic(left, comm.rank):
            assert np.array_equal(await comm.recv(left), expected)
        await mpi.waitall(sends)
        print(len(sends), getattr(link_to(comm, right), "writer", None) is not None)
        await comm.barrier()
    """)
    processes = cluster.start_all(3, PLAINTEXT=plaintext, TRANSPORT=transport)
    assert [cluster.output(process) for process in processes] == [f"1524 {transport == 'tcp'}"] * 3


@both_paths
def test_links_outlive_their_loop_and_a_forked_child(cluster, transport):
    cluster.script.write_text("""
import asyncio, multiprocessing
import actormpi as mpi

async def main():
    async with mpi.Session() as session:
        child = multiprocessing.get_context("fork").Process(target=int)
        child.start()
        child.join()
        return child.exitcode, await session.world.allreduce(1)

print([asyncio.run(main()) for _ in range(3)])
""")
    quiet = ["env", "PYTHONWARNINGS=ignore::DeprecationWarning"]  # For a fork beside threads.
    processes = [cluster.start(2, *quiet, TRANSPORT=transport) for _ in range(2)]
    assert [cluster.output(process) for process in processes] == [str([(0, 2)] * 3)] * 2


def test_a_lone_message_leaves_at_once_and_a_burst_is_batched(cluster):
    cluster.program("""
        link = link_to(comm, 1 - comm.rank)
        if comm.rank == 0:
            await comm.send("awaited", 1)
            await comm.send("awaited too", 1)
            lone = comm.isend("lone", 1)
            input()  # Blocks the loop until rank 1 has all three.
            await mpi.waitall([lone, *(comm.isend(number, 1) for number in range(1000))])
        else:
            print([await comm.recv() for _ in range(3)])
            before = link.receiver.messages
            assert [await comm.recv() for _ in range(1000)] == list(range(1000))
            print(link.receiver.messages - before)
    """)
    sender, receiver = cluster.start_all(2)
    assert receiver.stdout.readline() == "['awaited', 'awaited too', 'lone']\n"
    cluster.output(sender, "\n")
    assert int(cluster.output(receiver)) < 10


def test_a_busy_receiver_holds_up_no_cancellation_and_its_queue_is_bounded(cluster):
    cluster.program("""
        array = np.arange(5 << 20)
        if comm.rank == 0:
            link = link_to(comm, 1)
            send = asyncio.create_task(comm.send(array, 1))
            await comm.send("offered", 1, tag=1)
            while link.sent - link.acknowledged < 8 << 20:
                await asyncio.sleep(0.01)
            send.cancel()
            await asyncio.wait([send])
            array[:] = 0
            print(link.sent - link.acknowledged)
        else:
            await comm.recv(0, tag=1)
            receive = comm.irecv(0)
            input()
            print(np.array_equal(await receive, array))
    """)
    sender, receiver = cluster.start_all(2)
    assert int(sender.stdout.readline()) < 10 << 20
    assert cluster.output(receiver, "\n") == "True"
    cluster.output(sender)


def test_a_rank_that_holds_the_interpreter_is_not_declared_dead(cluster):
    cluster.program("""
        import ctypes
        for _ in range(2):  # Before the connections exist, and after.
            if comm.rank == 1:
                ctypes.PyDLL(None).usleep(2_500_000)  # Keeps the GIL.
            total = await comm.allreduce(np.ones(300_000))
        print(total[-1])
    """)
    processes = cluster.start_all(2, PEER_TIMEOUT=2)
    assert [cluster.output(process) for process in processes] == ["2.0"] * 2


AWAIT_FAILURE = """
        try:
            await comm.recv(1)
        except mpi.RankFailedError as error:
            print(error.ranks)
"""


@both_paths
def test_a_silent_process_is_given_up(cluster, transport):
    cluster.program(f"""
        await open_streams(comm)
        if comm.rank == 1:
            await comm.recv(0)
            os.kill(os.getpid(), signal.SIGSTOP)
        await comm.send("stop", 1)
        {AWAIT_FAILURE}
    """)
    survivor, _ = cluster.start_all(2, PEER_TIMEOUT=2, TRANSPORT=transport)
    assert cluster.output(survivor) == "(1,)"


@both_paths
@pytest.mark.parametrize(("talk", "fork"), [(False, False), (True, False), (True, True)])
def test_a_death_is_seen_without_waiting_for_a_timeout(cluster, talk, fork, transport):
    cluster.program(f"""
        if {talk}:
            await open_streams(comm)
            await (comm.ssend("hello", 0) if comm.rank else comm.recv(1))
        if comm.rank == 1:
            if {fork} and os.fork() == 0:
                sys.stdin.read()  # It outlives its parent.
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)
        {AWAIT_FAILURE}
    """)
    survivor, _ = cluster.start_all(2, PEER_TIMEOUT=1000, TRANSPORT=transport)
    assert cluster.output(survivor) == "(1,)"


@both_paths
def test_survivors_exit_although_the_dead_leave_them_full_queues(cluster, transport):
    cluster.program("""
        await open_streams(comm)
        if comm.rank:
            await comm.recv(0)
        else:
            await mpi.waitall([comm.issend("stopping", rank) for rank in (1, 2, 3)])
            print("stopping")
            os.kill(os.getpid(), signal.SIGSTOP)
        input()
        sends = [comm.isend(np.zeros(2 << 20, np.uint8), 0) for _ in range(8)]
        print("queued")
        await asyncio.gather(*sends, comm.recv(0), return_exceptions=True)
    """)
    victim, *survivors = cluster.start_all(4, TRANSPORT=transport)
    assert victim.stdout.readline() == "stopping\n"
    for survivor in survivors:
        print(file=survivor.stdin, flush=True)
        assert survivor.stdout.readline() == "queued\n"
    victim.kill()
    assert [survivor.wait(30) for survivor in survivors] == [0, 0, 0]


@both_paths
def test_what_a_rank_sent_before_it_died_is_delivered(cluster, transport):
    # On a stream, more than the receiver's kernel takes; on ZeroMQ, less than the credits allow.
    count = 10_000 if transport == "tcp" else 3000
    cluster.program(f"""
        await open_streams(comm)
        if comm.rank == 1:
            for number in range({count}):
                await comm.send(number, 0)
            raise SystemExit(3)
        input()
        assert [await comm.recv(1) for _ in range({count})] == list(range({count}))
        {AWAIT_FAILURE}
    """)
    survivor, victim = cluster.start_all(2, TRANSPORT=transport)
    assert victim.wait(60) == 3
    assert cluster.output(survivor, "\n") == "(1,)"


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("1, 0, link.sent + 16, 0", "a message was lost"),
        ("1, 0, link.sent, 1 << 40", "never sent"),
        ("1, 2, link.sent, 0", "has not the form"),
        ("1, 0, link.sent, 0, 0, 0", "the 16 bytes that hold it"),
    ],
)
def test_a_gap_or_a_malformed_message_fails_its_sender(cluster, words, reason):
    cluster.program(f"""
        if comm.rank == 1:
            await comm.send("first", 0)
            link = link_to(comm, 0)
            link.caller.send(np.array([{words}], np.uint64))
        else:
            await comm.recv(1)
        await comm.recv(1 - comm.rank)
    """)
    receiver, sender = cluster.start_all(2)
    assert reason in cluster.complaint(receiver)
    assert "RankFailedError" in cluster.complaint(sender)


def test_pyzmq_still_has_the_private_and_deprecated_parts_that_the_link_uses():
    """They are `zmq.backend.Socket.send`, `zmq.SRCFD` and `zmq.utils.garbage`."""
    with zmq.Context() as context, context.socket(zmq.PULL) as pull:
        port = pull.bind_to_random_port("tcp://127.0.0.1")
        with context.socket(zmq.PUSH) as push:
            push.connect(f"tcp://127.0.0.1:{port}")
            array = np.ones(1 << 17, np.uint8)
            zmq.backend.Socket.send(push, array, zmq.DONTWAIT, False)
            assert any(held.obj is array for held in zmq.utils.garbage.gc.refs.values())
            assert pull.poll(30_000)
            part = pull.recv(copy=False)
            with borrowed_socket(part.get(zmq.SRCFD)) as connection:
                assert connection.getsockname()[1] == port
            assert part.bytes == array.tobytes()
