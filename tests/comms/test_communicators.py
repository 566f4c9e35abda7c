"""Making, tuning and freeing communicators, and the sessions that they come from."""

import asyncio
import gc
import sys
import tracemalloc

import numpy as np
import pytest
from batching import on_ranks, refused

import actormpi as mpi
from actormpi.api.spellings import _SPELLINGS
from actormpi.launcher import launch

rule = on_ranks(5)


@rule
async def test_a_duplicate_never_matches_its_parents_messages(comm):
    twin = await comm.dup()
    assert (twin.rank, twin.size, twin.group, twin.session) == (
        comm.rank,
        5,
        comm.group,
        comm.session,
    )
    right = (comm.rank + 1) % 5
    await comm.send("parent", right)
    await twin.send("twin", right)
    assert (await twin.recv(), await comm.recv()) == ("twin", "parent")


@rule
async def test_creation_starts_at_the_call_and_may_be_awaited_in_any_order(comm):
    calls = [comm.idup(), comm.split(0, -comm.rank), comm.iallreduce(1), comm.dup()]
    order = list(np.roll(range(4), comm.rank))
    results = {index: await calls[index] for index in order}
    assert (results[1].rank, results[2]) == (4 - comm.rank, 5)
    totals = await asyncio.gather(*(results[i].allreduce(i) for i in order if i != 2))
    assert sorted(totals) == [0, 5, 15]


@rule
async def test_split_orders_by_key_and_then_by_rank(comm):
    random, parent = np.random.default_rng(1), await comm.split(0, [3, 0, 4, 1, 2][comm.rank])
    for _ in range(30):
        colors, keys = random.choice([0, 7, 2**70, None], 5), random.integers(-1, 2, 5)
        color = colors[parent.rank]
        part = await parent.split(color, keys[parent.rank])
        if color is None:
            assert part is None
            continue
        ranks = sorted((rank for rank in range(5) if colors[rank] == color), key=keys.__getitem__)
        assert part.group == parent.group.incl(ranks)
        assert part.rank == ranks.index(parent.rank)
        assert await part.allgather(parent.rank) == ranks
        status = mpi.Status()
        await part.sendrecv(0, (part.rank + 1) % part.size, status=status)
        assert status.source == (part.rank - 1) % part.size
        await part.free()


@rule
async def test_split_shared_gathers_the_ranks_that_can_share_memory(comm):
    near, hosts = await comm.split_shared(), comm._actor.node.placement.hosts
    assert list(near.group) == [rank for rank in range(5) if hosts[rank] == hosts[comm.rank]]


@rule
async def test_create_takes_one_group_or_several_disjoint_ones(comm):
    part = await comm.create(comm.group.incl([4, 0, 1]))
    assert (part and part.rank) == [1, 2, None, None, 0][comm.rank]
    ranks = [3, 1] if comm.rank % 2 else [0, 4, 2]
    part = await comm.create(comm.group.incl(ranks))
    assert await part.allgather(comm.rank) == ranks
    assert await comm.create(comm.group.incl([])) is None


@rule
async def test_create_fails_where_members_disagree_or_are_strangers(comm):
    with pytest.raises(mpi.CollectiveMismatchError, match="pass the same group"):
        await comm.create(comm.group[:: -1 if comm.rank else 1])
    half = await comm.split(comm.rank % 2)
    with pytest.raises(mpi.CollectiveMismatchError, match="must belong"):
        await half.create(comm.group)


@rule
async def test_one_ranks_bad_argument_fails_all_and_leaves_them_in_step(comm):
    for culprit, color in ((0, "red"), (3, -1), (4, 1.5)):
        with pytest.raises(mpi.MPIError, match="color"):
            await comm.split(color if comm.rank == culprit else 0)
    with refused("ERR_GROUP"):
        await comm.create([0, 1])
    with pytest.raises(mpi.CollectiveMismatchError):
        await (comm.split(0) if comm.rank else comm.barrier())
    assert (await comm.split(0)).size == 5


@rule
async def test_free_lets_pending_operations_finish_and_refuses_new_ones(comm):
    twin = await comm.dup()
    pending = [twin.irecv(), twin.issend(7, (comm.rank + 1) % 5), twin.iallreduce(1)]
    await twin.free()
    assert await mpi.waitall(pending) == [7, None, 5]
    for call in (twin.free, twin.dup, twin.barrier, twin.recv, twin.flush_buffer, twin.shrink):
        with refused("ERR_COMM", "freed"):
            await call()
    with refused("ERR_COMM", "world"):
        await comm.free()


@rule
async def test_info_reads_back_keeps_unmentioned_keys_and_is_not_inherited(comm):
    defaults = comm.get_info()
    twin = await comm.dup({"bcast_algorithm": " Pipeline"})
    setting = twin.set_info({"segment_size": "1k"})
    data = twin.ibcast(np.arange(999) if comm.rank == 2 else None, 2)
    assert (await data).sum() == 999 * 499
    await setting
    assert twin.get_info() == defaults | {"bcast_algorithm": "pipeline", "segment_size": "1024"}
    assert (await twin.split(0)).get_info() == (await twin.dup()).get_info() == defaults
    assert (await twin.dup(twin.get_info())).get_info() == twin.get_info()
    assert comm.get_info() == defaults


@rule
async def test_info_that_is_bad_or_differs_on_any_rank_changes_nothing(comm):
    before = comm.get_info()
    with pytest.raises(mpi.MPIError, match="binomial"):
        await comm.set_info({"bcast_algorithm": "fastest" if comm.rank == 3 else "chain"})
    with pytest.raises(mpi.CollectiveMismatchError):
        await comm.set_info({"max_send_requests": 5 if comm.rank else 6})
    assert comm.get_info() == before
    assert await comm.allreduce(1) == 5


@rule
async def test_process_sets_give_communicators_whatever_happens_to_world(comm):
    assert comm.session.psets == ("mpi://WORLD", "mpi://SELF")
    comm.revoke()
    everyone, alone = [await comm.session.comm(pset) for pset in comm.session.psets]
    assert (await everyone.allreduce(1), await alone.allreduce(1)) == (5, 1)
    assert (list(alone.group), await alone.sendrecv("me", 0)) == ([comm.rank], "me")
    with pytest.raises(ValueError, match="mpi://SELF"):
        await comm.session.comm("mpi://OTHER")


@rule
async def test_sessions_keep_their_traffic_apart_and_close_in_any_order(comm):
    first, second = await mpi.Session().__aenter__(), await mpi.Session().__aenter__()
    right = (comm.rank + 1) % 5
    await second.world.send("second", right)
    await first.world.send("first", right)
    assert await first.world.recv() == "first"
    await first.__aexit__(None, None, None)
    assert await second.world.recv() == "second"
    await second.__aexit__(None, None, None)
    with refused("ERR_COMM", "closed"):
        await first.world.barrier()
    for session in (first, mpi.Session()):
        with refused("ERR_SESSION"):
            session.attach_buffer(100)


async def test_split_works_where_processes_host_several_ranks():
    async def main(comm):
        part = await comm.split(comm.rank % 2, comm.rank * 5 % 7)
        return await (await part.split(0, -part.rank)).allgather(comm.rank)

    even, odd = [4, 2, 6, 0], [1, 5, 3]
    assert await launch(main, 7, ranks_per_process=3) == [even, odd] * 3 + [even]


async def test_abort_ends_the_job(run):
    async def main(comm):
        if comm.rank == 1:
            comm.abort(3)
        await comm.recv(1)

    with pytest.raises(mpi.MPIError, match=r"rank 1 called abort\(3\)"):
        await run(main, 2)


async def test_freed_communicators_leave_nothing_behind():
    async def churn(comm, count):
        for index in range(count):
            twin = await (comm.dup() if index % 8 else comm.split(0, -comm.rank))
            await twin.barrier()
            if index % 50 == 0:
                twin.attach_buffer(bytearray(200))
                await twin.agree(True)
            await twin.free()
        await comm.barrier()
        gc.collect()
        return sys.getallocatedblocks()

    async def main(comm):
        before = await churn(comm, 2000)
        return await churn(comm, 100_000) - before

    assert max(await mpi.run_inprocess(main, 2)) < 500


async def test_memory_for_a_shuffled_split_grows_in_step_with_the_ranks():
    async def main(comm):
        part = await comm.split(0, comm.rank * 7919 % comm.size)
        await part.sendrecv(None, (part.rank + 1) % part.size, status=mpi.Status())
        await (await part.shrink()).barrier()

    async def peak(n):
        tracemalloc.start()
        try:
            await mpi.run_inprocess(main, n)
            return tracemalloc.get_traced_memory()[1] / n
        finally:
            tracemalloc.stop()

    assert await peak(1024) < 1.2 * await peak(128)


async def test_mpi4pys_names_point_to_ours():
    async def main(comm):
        names = {"Allreduce": "allreduce", "Iallgatherv": "iallgather", "Get_rank": "rank"}
        for theirs, ours in names.items():
            with pytest.raises(AttributeError, match=rf"{theirs} is mpi4py's.* comm\.{ours}\b"):
                getattr(await comm.cart([1]), theirs)
            assert not hasattr(comm, theirs) and theirs not in dir(comm)
        return [
            name for name in _SPELLINGS.values() if not hasattr(mpi.CartComm, name.split("(")[0])
        ]

    assert await mpi.run_inprocess(main, 1) == [[]]
