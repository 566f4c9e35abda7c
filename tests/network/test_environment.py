"""A job is read from its environment, or the missing variable is named."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actormpi.base.errors import ArgumentError
from actormpi.transport.environment import read_job
from actormpi.transport.roster import Entry, Roster
from actormpi.transport.schedulers import first_host

SECRET = "ACTORMPI_SECRET=0123456789abcdef"
MEET = f"ACTORMPI_COORDINATOR=a:7400 {SECRET}"
SLURM = "SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 SLURM_JOB_ID=9 SLURM_STEP_NODELIST=n[07-09],m1"
OPEN_MPI = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2"
MPICH = "PMI_RANK=2 PMI_SIZE=4 MPI_LOCALNRANKS=2"
TORCHRUN = "RANK=5 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4 MASTER_ADDR=head MASTER_PORT=29500"


def job(variables):
    return read_job(dict(word.split("=") for word in variables.split()))


@pytest.mark.parametrize("variables", ["", "SLURM_PROCID=0 SLURM_NTASKS=8", "ACTORMPI_SIZE="])
def test_a_process_that_no_scheduler_has_placed_is_alone(variables):
    assert job(variables) is None


@pytest.mark.parametrize(
    ("variables", "rank", "size", "coordinator"),
    [
        (f"{MEET} ACTORMPI_SIZE=4 ACTORMPI_RANK=2", 2, 4, "a:7400"),
        (f"{MEET} ACTORMPI_SIZE=4", None, 4, "a:7400"),
        (f"{MEET} {OPEN_MPI}", 1, 4, "a:7400"),
        (f"{MEET} {MPICH}", 2, 4, "a:7400"),
        (f"{MEET} {MPICH} ACTORMPI_RANKS_PER_PROCESS=3", 6, 12, "a:7400"),
        (f"{SECRET} {SLURM}", 3, 4, "n07:2"),
        (f"{SECRET} {TORCHRUN}", 5, 8, "head:29501"),
        (f"{MEET} JOB_COMPLETION_INDEX=2 ACTORMPI_SIZE=3", 2, 3, "a:7400"),
        # The innermost launcher wins.
        (f"{SECRET} {SLURM} {TORCHRUN}", 5, 8, "head:29501"),
        (f"{MEET} {SLURM} {OPEN_MPI}", 1, 4, "a:7400"),
        (f"{MEET} {SLURM} ACTORMPI_SIZE=6", None, 6, "a:7400"),
        (f"{MEET} {SLURM} ACTORMPI_SIZE=4 ACTORMPI_RANK=Auto", None, 4, "a:7400"),
        (f"{SLURM} ACTORMPI_SIZE=1", 0, 1, ""),
        (f"{SECRET} {SLURM} RANK=0 WORLD_SIZE=1", 3, 4, "n07:2"),
        (f"{SLURM} RANK=0 WORLD_SIZE=1 TORCHELASTIC_RUN_ID=x", 0, 1, ""),
        (f"{SECRET} {SLURM} PMI_RANK=3 PMI_SIZE=4 PMIX_RANK=3", 3, 4, "n07:2"),
        (f"{MEET} PMI_RANK=1 PMI_SIZE=3", 1, 3, "a:7400"),
        (f"{MEET} PMIX_RANK=1 ACTORMPI_SIZE=3", 1, 3, "a:7400"),
        # On one host, no setting is needed.
        (f"{SLURM} SLURM_STEP_NUM_NODES=1", 3, 4, "@"),
        (f"{TORCHRUN} LOCAL_WORLD_SIZE=8", 5, 8, "@"),
    ],
)
def test_rank_size_and_coordinator_are_read(variables, rank, size, coordinator):
    read = job(variables)
    assert (read.rank, read.size) == (rank, size)
    assert read.coordinator.startswith(coordinator)


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ("ACTORMPI_RANK=1", "Set ACTORMPI_SIZE"),
        (MEET, "Set ACTORMPI_SIZE"),
        ("JOB_COMPLETION_INDEX=0", "Kubernetes.*Set ACTORMPI_SIZE"),
        ("MPI_LOCALNRANKS=2 PMI_ID=0", "MPICH.*Set ACTORMPI_SIZE"),
        ("ACTORMPI_SIZE=2", "Set ACTORMPI_COORDINATOR"),
        ("PMIX_RANK=0", "prterun.*Set ACTORMPI_SIZE"),
        ("PMI_RANK=0 PMI_SIZE=2", "PMI launcher.*Set ACTORMPI_COORDINATOR"),
        (OPEN_MPI, "Open MPI.*Set ACTORMPI_COORDINATOR"),
        (MPICH, "MPICH.*Set ACTORMPI_COORDINATOR"),
        (SLURM, "Set ACTORMPI_SECRET"),
        ("ACTORMPI_SIZE=2 ACTORMPI_COORDINATOR=@x ACTORMPI_TRANSPORT=zmq", "Set ACTORMPI_SECRET"),
        (f"{SLURM} ACTORMPI_SECRET=short", "must be 16 to 4096 bytes"),
        (f"{SLURM} ACTORMPI_SECRET_FILE=/dev/zero", "must be 16 to 4096 bytes"),
        (f"{SLURM} ACTORMPI_SECRET_FILE=/no/such", r"cannot read ACTORMPI_SECRET_FILE \(/no/such"),
        (f"{SLURM} {SECRET} ACTORMPI_SECRET_FILE=x", "both"),
        (f"{MEET} ACTORMPI_SIZE=four", "ACTORMPI_SIZE is 'four'"),
        (f"{MEET} ACTORMPI_SIZE=0", "ACTORMPI_SIZE is '0'"),
        (f"{MEET} ACTORMPI_SIZE=999999999", "at most"),
        (f"{MEET} ACTORMPI_SIZE=4 ACTORMPI_RANK=4", "ranks 0 to 3"),
        (f"{MEET} {SLURM} ACTORMPI_COORDINATOR=a", "host:port"),
        (f"{MEET} {SLURM} ACTORMPI_COORDINATOR=a:70000", "host:port"),
        (f"{MEET} {SLURM} ACTORMPI_COORDINATOR=0.0.0.0:7400", "names no host"),
        (f"{MEET} {SLURM} ACTORMPI_TRANSPORT=udp", "auto, shm, tcp, zmq"),
        (f"{MEET} {SLURM} ACTORMPI_PLAINTEXT=maybe", "ACTORMPI_PLAINTEXT is 'maybe'"),
        (f"{MEET} {SLURM} ACTORMPI_PEER_TIMEOUT=nan", "ACTORMPI_PEER_TIMEOUT is 'nan'"),
    ],
)
def test_a_missing_or_bad_setting_is_named(variables, named):
    with pytest.raises(ArgumentError, match=named):
        job(variables)


def test_torchrun_nodes_belong_together_however_often_each_has_restarted():
    nodes = [job(f"{SECRET} {TORCHRUN} TORCHELASTIC_RESTART_COUNT={count}") for count in (0, 1)]
    assert nodes[0].run == nodes[1].run


def test_a_secret_file_may_end_as_editors_end_it_and_is_never_shown(tmp_path):
    (tmp_path / "secret").write_bytes(b" 0123456789abcdef\r\n\r\n")
    read = job(f"{SLURM} ACTORMPI_SECRET_FILE={tmp_path}/secret")
    assert read == job(f"{SLURM} {SECRET}")
    assert "0123456789" not in repr(read)


@pytest.mark.parametrize(
    ("nodelist", "first"),
    [("a", "a"), ("a,b", "a"), ("n[10,20-25]", "n10"), ("r[1-2]n[003-9],x[4]", "r1n003")],
)
def test_the_first_host_of_a_slurm_list_is_found(nodelist, first):
    assert first_host(nodelist) == first


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 4), st.sampled_from("abc")), min_size=1, max_size=12))
def test_ranks_given_on_arrival_cover_the_job_and_are_consecutive_per_host(arrivals):
    size = sum(count for count, _ in arrivals)
    roster = Roster(size, {})
    for key, (count, host) in enumerate(arrivals):
        assert not roster.complete
        roster.add(key, Entry(None, count, host, {}))
    peers = roster.peers()
    assert peers[0].ranks.start == 0
    assert [rank for peer in peers.values() for rank in peer.ranks] == list(range(size))
    assert all(len(peers[key].ranks) == count for key, (count, _) in enumerate(arrivals))
    hosts = [peer.host for peer in peers.values()]
    assert hosts == sorted(hosts, key=hosts.index)
