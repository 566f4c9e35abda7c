"""The direct stream: when it opens, who gets in, and that every promise holds as it opens."""

import contextlib
import random
import socket

import pytest

ON_HOSTS = {"COORDINATOR": "10.0.0.1:7400"}


def test_a_pair_stays_on_zeromq_until_it_is_busy_and_keeps_its_order(cluster, hosts):
    cluster.program("""
        peer, link = 1 - comm.rank, link_to(comm, 1 - comm.rank)
        await comm.sendrecv("quiet", peer)
        await comm.barrier()
        assert link.receiver.stream_listener.socket is link.connection is None
        sent = 0
        while not await comm.allreduce(bool(link.reader and link.writer.records > 20), mpi.LAND):
            numbers = range(sent, sent := sent + 30)
            sends = [comm.isend(np.full(n % 7 * 1000 + 1, n), peer) for n in numbers]
            assert [(await comm.recv(peer))[-1] for _ in numbers] == list(numbers)
            await mpi.waitall(sends)
        before = link.receiver.messages
        await comm.allreduce(np.ones(1 << 20))
        print(link.receiver.messages - before, link.receiver.stream_listener.socket)
    """)
    processes = [cluster.start(2, *host, **ON_HOSTS) for host in hosts]
    assert [cluster.output(process) for process in processes] == ["0 None"] * 2


@pytest.mark.parametrize("action", ["drop", "reject with tcp reset"])
def test_where_a_firewall_refuses_the_stream_the_job_goes_on(cluster, hosts, action):
    cluster.program("""
        await comm.barrier()
        print("connected")
        input()
        for _ in range(100):
            total = await comm.allreduce(np.ones(10_000))
        link = link_to(comm, 1 - comm.rank)
        print(total[-1], link.writer, await comm.allreduce(int(link.connection is not None)))
    """)
    processes = [cluster.start(2, *host, **ON_HOSTS) for host in hosts]
    assert [process.stdout.readline() for process in processes] == ["connected\n"] * 2
    for host in (0, 1):
        hosts.add_firewall(host, f"tcp flags == syn {action}")
    for process in processes:
        print(file=process.stdin, flush=True)
    assert [cluster.output(process) for process in processes] == ["2.0 None 1"] * 2


@pytest.mark.parametrize("plaintext", [0, 1])
def test_a_burst_leaves_in_two_writes_and_a_large_body_is_read_into_out(cluster, plaintext):
    cluster.program("""
        await open_streams(comm)
        link, array = link_to(comm, 1 - comm.rank), np.arange(1 << 20)
        if comm.rank == 0:
            await comm.recv(1)
            before = link.writer.records
            await mpi.waitall([comm.isend(number, 1) for number in range(500)])
            await comm.recv(1)
            print(link.writer.records - before)
            await comm.send(array, 1)
        else:
            await comm.send("ready", 0)
            assert [await comm.recv(0) for _ in range(500)] == list(range(500))
            receive = comm.irecv(0, out=np.empty_like(array))
            await comm.send("posted", 0)
            assert np.array_equal(await receive, array)
            print(link.reader.bytes_in_place / array.nbytes)
    """)
    settings = {"TRANSPORT": "tcp", "PLAINTEXT": plaintext, "PROGRESS_THREAD": 0}
    records, share = map(cluster.output, cluster.start_all(2, **settings))
    assert int(records) < 10 and float(share) > 0.9


@pytest.mark.parametrize("plaintext", [0, 1])
def test_a_busy_receiver_holds_up_no_cancellation_and_one_record_is_queued(cluster, plaintext):
    cluster.program("""
        await open_streams(comm)
        array = np.arange(8 << 20)
        if comm.rank == 0:
            writer = link_to(comm, 1).writer
            send = asyncio.create_task(comm.send(array, 1))
            await asyncio.sleep(0)
            await comm.send("announced", 1, tag=1)
            while writer.unsent is None:
                await asyncio.sleep(0.01)
            assert send.cancel()
            await asyncio.wait([send])
            array[:] = 0
            print(len(writer.unsent or ""))
        else:
            await comm.recv(0, tag=1)
            receive = comm.irecv(0)
            link_to(comm, 0).flush()
            input()
            print(np.array_equal(await receive, array))
    """)
    sender, receiver = cluster.start_all(2, TRANSPORT="tcp", PLAINTEXT=plaintext, PROGRESS_THREAD=0)
    assert int(sender.stdout.readline()) < 2 << 20
    assert cluster.output(receiver, "\n") == "True"
    cluster.output(sender)


@pytest.mark.parametrize("plaintext", [0, 1])
def test_strangers_at_the_streams_port_do_not_disturb_the_job(cluster, plaintext):
    cluster.program("""
        link = link_to(comm, 1 - comm.rank)
        if comm.rank == 0:
            await comm.send("invited", 1)
            print(link.receiver.stream_listener.socket.getsockname()[1])
            await comm.recv(1)
        else:
            input()  # It takes up the invitation only after the strangers have called.
            await comm.recv(0)
            await comm.send("late", 0)
        await open_streams(comm)
        print(await comm.allreduce(1))
    """)
    first, second = cluster.start_all(2, TRANSPORT="tcp", PLAINTEXT=plaintext, PROGRESS_THREAD=0)
    address = ("127.0.0.1", int(first.stdout.readline()))
    for size in (1, 15, 16, 17, 100_000):
        with socket.create_connection(address, 30) as caller, contextlib.suppress(ConnectionError):
            caller.sendall(random.Random(size).randbytes(size))
            if size < 16:
                caller.shutdown(socket.SHUT_WR)
            assert caller.recv(1) == b""
    with contextlib.ExitStack() as silent:
        oldest, *_ = [
            silent.enter_context(socket.create_connection(address, 30)) for _ in range(140)
        ]
        assert oldest.recv(1) == b""
        assert cluster.output(second, "\n") == cluster.output(first) == "2"


@pytest.mark.parametrize(
    ("tampering", "reason"),
    [
        ("a + b[:-20] + bytes([b[-20] ^ 1]) + b[-19:]", "altered"),
        ("a + a", "replayed"),
        ("a + c + b", "reordered"),
        ("a + b[:-1]", "has ended"),
    ],
    ids=["altered", "replayed", "reordered", "cut short"],
)
def test_a_record_that_was_tampered_with_fails_the_link_undecoded(cluster, tampering, reason):
    cluster.program(f"""
        await open_streams(comm)
        if comm.rank == 1:
            # Divert three records into a socket pair, and write something else in their place.
            link, records = link_to(comm, 0), []
            link.flush()
            real, (tap, tapped) = link.connection.dup(), socket.socketpair()
            os.dup2(tap.fileno(), link.connection.fileno())
            for text in "abc":
                comm.isend(text, 0)
                link.flush()
                records.append(tapped.recv(1000))
            a, b, c = records
            real.sendall({tampering})
            real.shutdown(socket.SHUT_WR)
            input()
        try:
            while True:
                print(await comm.recv(1))
        except mpi.RankFailedError as error:
            print(error)
    """)
    receiver, _ = cluster.start_all(2, TRANSPORT="tcp", PROGRESS_THREAD=0)
    received, error = cluster.output(receiver).splitlines()
    assert received == "a" and reason in error


# Rank 1 sends numbers and invites. The fault strikes when one rank has taken the given step.
CHANGE_OF_PATH = """
    from actormpi.transport.tcp_listener import StreamListener
    step = getattr(StreamListener, "{step}")

    def take_step_and_fail(*arguments):
        result = step(*arguments)
        setattr(StreamListener, "{step}", step)
        {fault}
        return result

    await comm.barrier()
    if comm.rank == {victim}:
        setattr(StreamListener, "{step}", take_step_and_fail)
    await comm.barrier()
    try:
        for number in range(10**9):
            if comm.rank:
                await (comm.send if number % 10 else comm.ssend)(np.full(100, number), 0)
            else:
                assert set(await comm.recv(1)) == {{number}}
    except mpi.RankFailedError as error:
        print(error.ranks, number > 10)
"""
STEPS = [(1, "invite"), (0, "connect"), (0, "_show_token"), (1, "_accept"), (1, "_read_token")]


@pytest.mark.parametrize(("victim", "step"), STEPS)
def test_a_kill_during_the_change_of_path_is_seen_after_all_that_arrived(
    cluster, hosts, victim, step
):
    fault = "os.kill(os.getpid(), signal.SIGKILL)"
    cluster.program(CHANGE_OF_PATH.format(victim=victim, step=step, fault=fault))
    settings = {"PEER_TIMEOUT": 1000, **ON_HOSTS}
    processes = [cluster.start(2, *hosts[rank], RANK=rank, **settings) for rank in (0, 1)]
    assert cluster.output(processes[1 - victim]) == f"({victim},) True"
    assert processes[victim].wait(30) == -9


@pytest.mark.parametrize(("victim", "step"), STEPS[1::3])
def test_a_cut_during_the_change_of_path_fails_both_ends(cluster, hosts, victim, step):
    fault = "assert os.system('ip link set eth0 down') == 0"
    cluster.program(CHANGE_OF_PATH.format(victim=victim, step=step, fault=fault))
    settings = {"PEER_TIMEOUT": 2, **ON_HOSTS}
    processes = [cluster.start(2, *hosts[rank], RANK=rank, **settings) for rank in (0, 1)]
    assert [cluster.output(process) for process in processes] == ["(1,) True", "(0,) True"]


def test_a_cut_of_the_stream_alone_fails_both_ends(cluster, hosts):
    cluster.program("""
        await open_streams(comm)
        print(link_to(comm, 1 - comm.rank).connection.getsockname()[1])
        try:
            while True:
                await comm.barrier()
        except mpi.RankFailedError as error:
            print(error.ranks)
    """)
    settings = {"PEER_TIMEOUT": 1, **ON_HOSTS}
    processes = [cluster.start(2, *hosts[rank], RANK=rank, **settings) for rank in (0, 1)]
    ports = [int(process.stdout.readline()) for process in processes]
    hosts.add_firewall(0, f"tcp sport {ports[1]} tcp dport {ports[0]} drop")
    assert [cluster.output(process) for process in processes] == ["(1,)", "(0,)"]


def test_what_a_slow_stream_still_carries_arrives_before_the_death(cluster, hosts):
    cluster.program("""
        await open_streams(comm)
        if comm.rank == 1:
            for number in range(40):
                await comm.send(np.full(1000, number), 0)
            raise SystemExit(3)
        print([(await comm.recv(1))[-1] for _ in range(40)] == list(range(40)))
    """)
    hosts.limit_rate("1mbit")
    settings = {"TRANSPORT": "tcp", **ON_HOSTS}
    survivor, victim = [cluster.start(2, *hosts[rank], RANK=rank, **settings) for rank in (0, 1)]
    assert cluster.output(survivor) == "True" and victim.wait(30) == 3
