"""Slow is not dead, and neither is stopped; a cut is found out."""

import signal
import time

import pytest

ON_HOSTS = {"COORDINATOR": "10.0.0.1:7400"}
both_paths = pytest.mark.parametrize("transport", ["zmq", "tcp"])


@both_paths
def test_a_transfer_that_takes_several_timeouts_ends_well(cluster, hosts, transport):
    cluster.program("""
        await open_streams(comm)
        start = time.monotonic()
        got = await comm.alltoall([np.full(250_000, comm.rank, "u1")] * comm.size)
        assert [set(array) for array in got] == [{rank} for rank in range(comm.size)]
        await comm.barrier()
        print(time.monotonic() - start)
    """)
    hosts.limit_rate("1500kbit")
    settings = {"PEER_TIMEOUT": 2, "TRANSPORT": transport, **ON_HOSTS}
    processes = [cluster.start(4, *hosts[rank // 2], RANK=rank, **settings) for rank in range(4)]
    assert max(float(cluster.output(process)) for process in processes) > 4


@both_paths
def test_a_job_that_is_stopped_for_longer_than_the_timeout_goes_on(cluster, transport):
    cluster.program("""
        array = np.ones(1 << 20)
        stopped = []
        signal.signal(signal.SIGCONT, lambda *_: stopped.append(time.monotonic()))
        await comm.allreduce(array)
        print("running")
        while not await comm.allreduce(bool(stopped) and time.monotonic() > stopped[0] + 1):
            assert (await comm.allreduce(array))[-1] == 2
        print("went on")
    """)
    processes = cluster.start_all(2, PEER_TIMEOUT=3, TRANSPORT=transport)
    assert [process.stdout.readline() for process in processes] == ["running\n"] * 2
    for number, pause in [(signal.SIGSTOP, 3.5), (signal.SIGCONT, 0)]:
        for process in processes:
            process.send_signal(number)
            time.sleep(0.25)
        time.sleep(pause)
    assert [cluster.output(process) for process in processes] == ["went on"] * 2


def test_a_peer_that_can_be_heard_but_not_reached_is_failed(cluster, hosts):
    cluster.program("await comm.barrier()")
    hosts.add_firewall(1, "tcp flags == syn drop")
    processes = [cluster.start(2, *host, PEER_TIMEOUT=0.5, **ON_HOSTS) for host in hosts]
    assert "RankFailedError" in cluster.complaint(processes[1])


@pytest.mark.parametrize("pair", [(0, 1), (0, 2), (1, 2)])
def test_a_cut_between_two_of_three_hosts_leaves_no_rank_waiting(cluster, three_hosts, pair):
    cluster.program(f"""
        await comm.alltoall([0] * 3)
        print("running")
        try:
            await comm.recv(sum({pair}) - comm.rank if comm.rank in {pair} else {pair[0]})
        except (mpi.RankFailedError, mpi.RevokedError):
            comm.revoke()
        try:
            print((await comm.shrink()).size)
        except mpi.RankFailedError:
            print("excluded")
        await asyncio.to_thread(input)  # Nobody closes before all have got here.
        os._exit(0)
    """)
    settings = {"PEER_TIMEOUT": 2, **ON_HOSTS}
    processes = [cluster.start(3, *three_hosts[rank], RANK=rank, **settings) for rank in range(3)]
    assert [process.stdout.readline() for process in processes] == ["running\n"] * 3
    for here, there in (pair, pair[::-1]):
        three_hosts.run(here, f"ip route add blackhole 10.0.0.{there + 1}")
    ends = [process.stdout.readline().strip() for process in processes]
    excluded = {rank for rank, end in enumerate(ends) if end == "excluded"}
    assert excluded and excluded <= set(pair)
    assert set(ends) == {"excluded", str(3 - len(excluded))}
