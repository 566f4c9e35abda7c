"""Allreduce in stripes, and alltoall in bundles: the plans, and real jobs on several hosts."""

import asyncio
import os
import random
import signal
import zlib
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import actormpi as mpi
from actormpi.launcher import launch
from actormpi.services.collectives.between_hosts import grid_of
from actormpi.services.collectives.host_grid import HostGrid
from benchmarks import network_costs

ROOT = Path(__file__).parents[2]


def random_grid(seed):
    draw = random.Random(seed)
    count = draw.choice([2, 3, 4, 6, 9, 11, 12, 22])
    hosts = [host for host in range(count) for _ in range(draw.randint(1, 5))]
    draw.shuffle(hosts)
    return HostGrid(hosts, [(host, draw.randrange(3)) for host in hosts]), draw


@pytest.mark.parametrize("seed", range(40))
def test_the_plans_of_all_ranks_match_and_count_each_operand_once(seed):
    grid, draw = random_grid(seed)
    size, count, stripes = len(grid.host_of), draw.choice([1, 7, 100]), draw.randint(1, 4)
    plans = [grid.levels(rank, count, stripes) for rank in range(size)]
    operands = np.zeros((size, count, size), int)  # By rank and element: whose it holds, how often.
    operands[range(size), :, range(size)] = 1
    results = np.zeros_like(operands)
    links = []
    for level in zip(*plans, strict=True):
        sent, expected = defaultdict(list), defaultdict(list)
        for rank, pieces in enumerate(level):
            for piece in pieces:
                if piece.owner != rank:
                    sent[rank, piece.owner].append(piece[:2])
                for other in piece.others:
                    expected[other, rank].append(piece[:2])
        assert sent == expected
        links.append([(*pair, slice(*part)) for pair, parts in sent.items() for part in parts])
        for source, owner, part in links[-1]:
            operands[owner, part] += operands[source, part]
    for _, owner, part in links[-1]:
        results[owner, part] = operands[owner, part]
    for level in reversed(links):
        for dest, owner, part in level:
            results[dest, part] = results[owner, part]
    assert (results == 1).all()


@pytest.mark.parametrize("seed", range(10))
def test_no_host_sends_more_than_its_share(seed):
    grid, _ = random_grid(seed)
    hosts, nbytes, sent = len(grid.ranks), 8 << 20, Counter()
    for source, dest, size in network_costs.allreduce(nbytes, grid):
        sent[grid.host_of[source]] += size * (grid.host_of[source] != grid.host_of[dest])
    assert max(sent.values()) <= 1.01 * nbytes * 2 * (hosts - 1) / hosts


def test_the_manual_gives_the_costs_of_todays_plans():
    page = ROOT / "docs" / "network-collectives.md"
    assert network_costs.table() in page.read_text("utf-8")


@cache
def noise():
    return np.random.default_rng(0).standard_normal(500_000, np.float32) * 100


def operand(rank, count, dtype=np.float32):
    return noise()[rank : rank + count].astype(dtype)


@cache
def total(size, count):
    return sum(operand(rank, count, np.int32) for rank in range(size))


async def reduce_every_way(comm):
    """Return a digest of the floats, which must not depend on the rank or the run."""
    grid, digests = grid_of(comm._coll.layout()), []
    least = grid.allreduce_min_bytes // 4
    for count in (least, 60_001, 100_003, 400_001):
        exact = total(comm.size, count)
        own = operand(comm.rank, count, np.int32)
        assert np.array_equal(await comm.allreduce(own), exact)
        strided = np.repeat(own, 2)
        await comm.allreduce(strided[::2], out=strided[::2])
        assert np.array_equal(strided[::2], exact) and np.array_equal(strided[1::2], own)
        assert np.array_equal(await comm.allreduce(own, mpi.Op(np.add, commute=True)), exact)
        floats = operand(comm.rank, count)
        first = comm.iallreduce(floats.copy())
        for _ in range(random.randrange(50)):
            await asyncio.sleep(0)
        await comm.allreduce(floats, out=floats)
        assert np.array_equal(await first, floats)
        digests.append(zlib.crc32(floats))
    assert grid.levels.cache_info().currsize  # The stripes have been planned.
    both = await comm.allreduce({"a": own, "b": 1, "c": own.astype(float)})
    assert both["b"] == comm.size and np.array_equal(both["a"], exact)
    assert np.array_equal(both["c"], exact)
    with pytest.raises(mpi.CollectiveMismatchError):
        await comm.allreduce(np.ones(least * (2 if comm.rank == 1 else 3)))
    request = comm.iallreduce(own, out=own)
    waiting = asyncio.ensure_future(request)
    await asyncio.sleep(0)
    waiting.cancel()
    await asyncio.wait([waiting])
    if waiting.cancelled():
        own[:] = 0
    assert np.array_equal(await request, exact)
    return digests


def item(source, dest):
    kinds = [source * dest, f"{source}>{dest}", None, np.full(3, source - dest), {"from": source}]
    return [*kinds, np.full(5000, source + dest)][(source + 2 * dest) % 6]


async def exchange_every_way(comm):
    grid = grid_of(comm._coll.layout())
    if not isinstance(grid.served_by, Mock):  # The ranks of a process share the grid.
        grid.served_by = Mock(wraps=grid.served_by)
    ranks = range(comm.size)
    received = await comm.alltoall([item(comm.rank, dest) for dest in ranks])
    assert repr(received) == repr([item(source, comm.rank) for source in ranks])
    for width in (2, 300):
        table = np.arange(comm.size**2 * width).reshape(comm.size, comm.size, width)
        rows = table[comm.rank].copy()
        await comm.alltoall(rows, out=rows)
        assert np.array_equal(rows, table[:, comm.rank])
    flat = np.empty(sum(ranks), int)
    await comm.alltoall([np.full(comm.rank, dest) for dest in ranks], out=flat)
    assert (flat == comm.rank).all() and grid.served_by.called


async def on_shuffled_ranks(world, body, dropped):
    comm = await world.split(None if world.rank < dropped else 0, world.rank * 7 % 11)
    return None if comm is None else await body(comm)


@pytest.mark.parametrize(("size", "per_host", "dropped"), [(2, 1, 0), (3, 1, 0), (9, 3, 2)])
async def test_allreduce_gives_all_ranks_the_same_bits(size, per_host, dropped):
    arguments = on_shuffled_ranks, size, reduce_every_way, dropped
    results = (await launch(*arguments, transport="zmq", ranks_per_process=per_host))[dropped:]
    assert results == [results[0]] * (size - dropped)


async def test_alltoall_bundles_small_values_and_sends_the_others():
    await launch(
        on_shuffled_ranks, 30, exchange_every_way, 3, transport="zmq", ranks_per_process=10
    )


def test_all_processes_of_a_host_share_the_work(cluster, three_hosts):
    cluster.program(f"""
        sys.path[:0] = {[str(Path(__file__).parent), str(ROOT)]!r}
        import test_between_hosts as rules
        await rules.exchange_every_way(comm)
        few = await comm.split(0 if comm.rank % 5 == 0 or comm.rank == 1 else None)
        if few is not None:
            workers = sorted(map(len, rules.grid_of(few._coll.layout()).workers))
            digests = await few.allgather(await rules.reduce_every_way(few))
            if few.rank == 0:
                print(workers, digests == digests[:1] * few.size)
    """)
    cluster.coordinator = "10.0.0.1:7400"
    hosts = [three_hosts[host] for host in (0, 0, 1, 1, 2, 2, 2)]
    processes = [cluster.start(35, *host, RANKS_PER_PROCESS=5) for host in hosts]
    assert "".join(map(cluster.output, processes)) == "[2, 2, 3] True"


async def test_a_host_that_dies_fails_both_on_every_survivor():
    async def main(comm):
        await comm.barrier()
        if comm.rank >= 20:
            os.kill(os.getpid(), signal.SIGKILL)
        calls = comm.iallreduce(np.ones(100_000)), comm.ialltoall(list(range(comm.size)))
        errors = await asyncio.gather(*calls, return_exceptions=True)
        await comm.agree(True)  # A rank that closed now would fail the others in another way.
        return set(map(type, errors))

    results = await launch(main, 30, transport="zmq", ranks_per_process=10, survive=True)
    assert results[:20] == [{mpi.RankFailedError}] * 20
