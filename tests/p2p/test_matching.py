"""Which message meets which receive."""

import asyncio

import numpy as np

import actormpi as mpi

from .support import SIZES, intact, meet, pattern, raises, rule


@rule(2)
async def test_messages_do_not_overtake_whatever_their_mode_and_size(comm):
    plan = [(send, n) for n in SIZES[::-1] for send in (comm.issend, comm.isend, comm.irsend)]
    for receiver_first in (False, True):
        if comm.rank == 0:
            if receiver_first:
                await meet(comm)
            await mpi.waitall([send(pattern(n, at), 1, 7) for at, (send, n) in enumerate(plan)])
        else:
            if not receiver_first:
                await comm.probe(0, tag=7)
            receives = [comm.irecv((0, mpi.ANY_SOURCE)[at % 2], tag=7) for at in range(len(plan))]
            if receiver_first:
                await meet(comm)
            for at, (_, n) in enumerate(plan):
                assert intact(await receives[at], n, at)


@rule(2)
async def test_a_message_takes_the_earliest_receive_wildcard_or_exact(comm):
    patterns = [(source, tag) for source in (mpi.ANY_SOURCE, 0) for tag in (5, mpi.ANY_TAG)]
    for order in (patterns, patterns[::-1]):
        if comm.rank == 0:
            await comm.recv(1)
            for number in range(4):
                await comm.send(number, 1, 5)
        else:
            receives = [comm.irecv(source, tag=tag) for source, tag in order]
            await comm.send("ready", 0)
            assert await mpi.waitall(receives) == [0, 1, 2, 3]


@rule(3)
async def test_a_receive_selects_by_source_and_tag(comm):
    if comm.rank:
        for tag in (0, 1, mpi.TAG_UB):
            await comm.send((comm.rank, tag), 0, tag)
        return
    for source in (2, 1):
        for tag in (mpi.TAG_UB, 0, 1):
            status = mpi.Status()
            assert await comm.recv(source, tag=tag, status=status) == (source, tag)
            assert (status.source, status.tag) == (source, tag)


@rule(3)
async def test_wildcards_keep_the_order_of_each_sender(comm):
    if comm.rank:
        await mpi.waitall([comm.isend(np.full(n % 7 * 9000 + 1, n), 0, n) for n in range(40)])
        return
    seen = {1: [], 2: []}
    for _ in range(80):
        request = comm.irecv()
        data = await request
        assert (data == request.status.tag).all() and request.status.count == len(data)
        seen[request.status.source].append(request.status.tag)
    assert seen == {1: list(range(40)), 2: list(range(40))}


@rule(2)
async def test_order_is_fixed_at_the_call_and_not_at_the_await(comm):
    calls = [comm.recv(0) if comm.rank else comm.send(number, 1) for number in range(6)]
    results = await asyncio.gather(*calls[::-1])
    assert results == ([5, 4, 3, 2, 1, 0] if comm.rank else [None] * 6)


@rule(2)
async def test_a_rank_can_send_any_size_to_itself_before_it_receives(comm):
    for nbytes in SIZES:
        await comm.send(pattern(nbytes), comm.rank)
        assert intact(await comm.recv(comm.rank), nbytes)


@rule(2)
async def test_two_ranks_may_both_send_before_they_receive(comm):
    for nbytes in (*SIZES, 12_000_000):
        await comm.send(pattern(nbytes, comm.rank), 1 - comm.rank)
        assert intact(await comm.recv(1 - comm.rank), nbytes, 1 - comm.rank)


@rule(3)
async def test_sendrecv_shifts_in_place(comm):
    right, left = (comm.rank + 1) % 3, (comm.rank - 1) % 3
    for nbytes in SIZES:
        data, status = pattern(nbytes, comm.rank), mpi.Status()
        await comm.sendrecv(data, right, source=left, sendtag=4, out=data, status=status)
        assert intact(data, nbytes, left)
        assert status == mpi.Status(left, 4, nbytes, nbytes)
        nest = {"a": pattern(nbytes, comm.rank)}
        await comm.sendrecv(nest, right, source=left, out=nest)
        assert intact(nest["a"], nbytes, left)


@rule(2)
async def test_an_oversized_message_is_consumed_and_writes_nothing_beyond_out(comm):
    for nbytes in SIZES[1:]:
        if comm.rank == 0:
            await comm.send(pattern(nbytes), 1, 3)
            await comm.send("next", 1, 3)
            continue
        room, status = np.zeros(nbytes + 8, np.uint8), mpi.Status()
        with raises("ERR_TRUNCATE", mpi.TruncationError, match=r"from rank 0 \(tag 3\)"):
            await comm.recv(out=room[: nbytes - 1], status=status)
        assert (status.source, status.tag) == (0, 3)
        assert not room[nbytes - 1 :].any()
        assert await comm.recv() == "next"


@rule(2)
async def test_a_short_message_leaves_the_tail_of_out(comm):
    for nbytes in SIZES:
        out = np.full(nbytes + 100, 9, np.uint8)
        view = await comm.sendrecv(pattern(nbytes), 1 - comm.rank, out=out)
        assert intact(view, nbytes) and intact(out[:nbytes], nbytes) and view.base is out
        assert (out[nbytes:] == 9).all()


@rule(2)
async def test_proc_null_answers_at_once_and_touches_nothing(comm):
    nobody = mpi.Status(mpi.PROC_NULL, mpi.ANY_TAG, 0, 0)
    out, status = np.ones(3), mpi.Status(1, 2, 3, 4)
    assert await comm.recv(mpi.PROC_NULL, out=out, status=status) is out
    assert out.tolist() == [1, 1, 1] and status == nobody
    assert await comm.recv(mpi.PROC_NULL) is None
    assert comm.irecv(mpi.PROC_NULL).status == nobody
    assert await comm.probe(mpi.PROC_NULL) == comm.iprobe(mpi.PROC_NULL) == nobody
    for message in (await comm.mprobe(mpi.PROC_NULL), comm.improbe(mpi.PROC_NULL)):
        assert message.status == nobody and await message.recv() is None
    assert comm.isend(out, mpi.PROC_NULL).done() and comm.issend(out, mpi.PROC_NULL).done()
    assert await comm.sendrecv(1, mpi.PROC_NULL, source=mpi.PROC_NULL) is None
    assert [item async for item in comm.messages(mpi.PROC_NULL)] == []


@rule(2)
async def test_a_probe_leaves_the_message_and_tells_its_size(comm):
    for nbytes in SIZES:
        send = comm.isend(pattern(nbytes).view(np.int32), 1 - comm.rank, 6)
        expected = mpi.Status(1 - comm.rank, 6, nbytes // 4, nbytes)
        assert await comm.probe() == await comm.probe(tag=6) == comm.iprobe() == expected
        assert comm.iprobe(tag=7) is None and comm.iprobe(comm.rank) is None
        assert intact((await comm.recv()).view(np.uint8), nbytes)
        await send


@rule(2)
async def test_a_matching_probe_hides_the_message_from_everyone_else(comm):
    for nbytes in SIZES:
        sends = [comm.isend(pattern(nbytes, seed), 1 - comm.rank, 2) for seed in range(3)]
        await meet(comm)
        first, second = await comm.mprobe(tag=2), comm.improbe(tag=2)
        assert intact(await comm.recv(tag=2), nbytes, 2)
        assert comm.iprobe(tag=2) is None and comm.improbe(tag=2) is None
        assert intact(await second.irecv(out=np.empty(nbytes, np.uint8)), nbytes, 1)
        assert intact(await first.recv(), nbytes, 0)
        assert first.status == mpi.Status(1 - comm.rank, 2, nbytes, nbytes)
        with raises("ERR_REQUEST", match="already"):
            await first.recv()
        await mpi.waitall(sends)
        await meet(comm)


@rule(2)
async def test_waiting_probes_and_receives_are_served_in_call_order(comm):
    if comm.rank == 0:
        await comm.recv(1)
        await mpi.waitall([comm.isend(tag, 1, tag) for tag in (1, 2, 3)])
        return
    calls = [comm.probe(), comm.mprobe(), comm.probe(), comm.recv(), comm.recv()]
    await comm.send("ready", 0)
    first, message, second, *values = await asyncio.gather(*calls)
    assert (first.tag, await message.recv(), second.tag, values) == (1, 1, 2, [2, 3])


@rule(2)
async def test_sessions_and_communicators_never_cross_match(comm):
    twin = await comm.dup()
    async with mpi.Session() as session:
        alone = await session.comm("mpi://SELF")
        spaces = [(comm, 1 - comm.rank), (twin, 1 - comm.rank), (alone, 0)]
        spaces.append((session.world, session.world.rank))
        waiting = comm.irecv()
        assert await comm.allreduce(1) == 2
        assert not waiting.done() and waiting.cancel()
        await twin.barrier()
        for number, (space, dest) in enumerate(spaces):
            await space.send(number, dest)
        assert [await space.recv() for space, _ in spaces[::-1]] == [3, 2, 1, 0]


@rule(2)
async def test_a_wait_advances_the_operations_of_every_communicator(comm):
    twin, nbytes = await comm.dup(), SIZES[-1]
    if comm.rank == 0:
        send = twin.issend(pattern(nbytes), 1)
        assert await comm.recv(1) == "got it"
        await send
    else:
        assert intact(await twin.recv(0), nbytes)
        await comm.send("got it", 0)


@rule(2)
async def test_thousands_of_waiting_messages_and_receives_match_in_any_order(comm):
    peer, tags = 1 - comm.rank, np.random.default_rng(1).permutation(3000).tolist()
    sends = [comm.isend(tag, peer, tag) for tag in range(3000)]
    await meet(comm)
    assert [await comm.recv(tag=tag) for tag in tags] == tags
    receives = [comm.irecv(peer, tag=tag) for tag in tags]
    await meet(comm)
    sends += [comm.isend(tag, peer, tag) for tag in range(3000)]
    assert await mpi.waitall(receives) == tags
    await mpi.waitall(sends)
