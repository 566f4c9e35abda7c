"""Jobs on two hosts, which are network namespaces joined by a virtual cable."""

import pytest

LINKS = """
    node = comm.session._actor.node
    kinds = [type(node.routes[rank]).__name__[0] for rank in range(comm.size)]
    total = await comm.allreduce(np.ones(500_000))
    print(comm.rank, "".join(kinds), total[-1], (await comm.split_shared()).size)
"""
ADDRESS = """
    await open_streams(comm)
    print(comm.session._actor.node.routes[1 - comm.rank].receiver.monitor.sockets.address.host)
"""


def test_rings_link_one_host_and_tcp_links_two(cluster, hosts):
    cluster.program(LINKS)
    cluster.coordinator = "10.0.0.1:7400"
    processes = [cluster.start(5, *hosts[number % 2]) for number in range(5)]
    assert sorted(map(cluster.output, processes)) == [
        "0 LDDTT 5.0 3",
        "1 DLDTT 5.0 3",
        "2 DDLTT 5.0 3",
        "3 TTTLD 5.0 2",
        "4 TTTDL 5.0 2",
    ]


@pytest.mark.parametrize(
    ("settings", "prefix"),
    [
        ({"COORDINATOR": "10.0.0.1:7400"}, "10.0.0."),
        ({"COORDINATOR": "[fd00::1]:7400"}, "fd00::"),
        ({"COORDINATOR": "10.0.0.1:7400", "INTERFACE": "eth1"}, "10.0.1."),
    ],
)
def test_a_process_listens_where_it_reached_the_coordinator_unless_told(
    cluster, hosts, settings, prefix
):
    cluster.program(ADDRESS)
    processes = [cluster.start(2, *host, **settings) for host in hosts]
    assert [cluster.output(process) for process in processes] == [f"{prefix}1", f"{prefix}2"]


def test_a_name_that_is_loopback_to_its_own_host_still_serves(cluster, hosts, tmp_path):
    cluster.program(ADDRESS)
    processes = []
    for host, address in zip(hosts, ("127.0.1.1", "10.0.0.1"), strict=True):
        (tmp_path / address).write_text(f"{address} head\n")
        resolving = ["sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', tmp_path / address]
        processes.append(cluster.start(2, *host, *resolving, COORDINATOR="head:7400"))
    assert [cluster.output(process) for process in processes] == ["head", "10.0.0.2"]


@pytest.mark.parametrize(
    ("setting", "named"),
    [({"INTERFACE": "ib7"}, "lo, eth0, eth1"), ({"TRANSPORT": "shm"}, "cannot share memory")],
)
def test_a_setting_that_cannot_work_here_is_named(cluster, hosts, setting, named):
    cluster.program("pass")
    first, _ = (cluster.start(2, *host, COORDINATOR="10.0.0.1:7400", **setting) for host in hosts)
    assert named in cluster.complaint(first)


@pytest.mark.parametrize(
    ("fault", "transport"),
    [
        ("link set eth1 down", "auto"),
        ("address flush dev eth1", "auto"),
        ("link set eth1 down", "zmq"),
    ],
)
def test_a_cut_in_the_middle_of_a_transfer_fails_both_ends(cluster, hosts, fault, transport):
    cluster.program("""
        array = np.zeros(4 << 20)
        await open_streams(comm)
        print("running")
        try:
            while True:
                await comm.sendrecv(array, 1 - comm.rank, source=1 - comm.rank)
        except mpi.RankFailedError as error:
            print(error.ranks)
    """)
    settings = {"COORDINATOR": "10.0.1.1:7400", "PEER_TIMEOUT": 2, "TRANSPORT": transport}
    processes = [cluster.start(2, *host, **settings) for host in hosts]
    assert [process.stdout.readline() for process in processes] == ["running\n"] * 2
    hosts.run(0, "ip " + fault)
    assert [cluster.output(process) for process in processes] == ["(1,)", "(0,)"]


def test_a_peer_that_cannot_be_reached_at_all_is_failed(cluster, hosts):
    cluster.program("await comm.barrier()")
    hosts.run(0, "ip link set eth1 arp off")
    settings = {"COORDINATOR": "10.0.0.1:7400", "INTERFACE": "eth1", "PEER_TIMEOUT": 1}
    for process in [cluster.start(2, *host, **settings) for host in hosts]:
        assert "RankFailedError" in cluster.complaint(process)
