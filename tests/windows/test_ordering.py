"""accumulate_ordering: how it is read, what it forbids, and what dropping a flag lets through."""

import itertools
import random

import numpy as np
import pytest

import actormpi as mpi
from actormpi.services.windows.ordering import READ, WRITE, Policy

from .support import BULK, raises, rule

FLAGS = ("rar", "raw", "war", "waw")
ORDERINGS = [flags for n in range(5) for flags in itertools.combinations(FLAGS, n)]


def info(flags):
    return {"accumulate_ordering": ",".join(flags) or "none"}


def forbidden(flags, later, earlier):
    """Accesses are strings of "r" and "w"."""
    return any(f"{x}a{y}" in flags for x in later for y in earlier)


@pytest.mark.parametrize("flags", ORDERINGS)
def test_the_policy_holds_an_operation_back_just_when_a_flag_applies(flags):
    policy, kinds = Policy().with_info(info(flags)), {"r": READ, "w": WRITE, "rw": READ | WRITE}
    for later, earlier in itertools.product(kinds, kinds):
        held = policy.stays_behind(kinds[later]) & kinds[earlier]
        assert bool(held) == forbidden(flags, later, earlier)


def test_a_misspelt_key_is_reported():
    with pytest.warns(mpi.MPIWarning, match="accumulate_ordering"):
        assert Policy().with_info({"accumulate_order": "none", "no_locks": "true"}) == Policy()


@rule(2)
async def test_info_reads_back_as_it_is_in_force(comm, make):
    win = await make(comm, 1)
    defaults = {"accumulate_ordering": "rar,raw,war,waw", "accumulate_ops": "same_op_no_op"}
    assert win.get_info() == defaults
    await win.set_info({"accumulate_ordering": " WAW , rar,waw"})
    await win.set_info({"accumulate_ops": "Same_Op", "colour": "red"})
    changed = {"accumulate_ordering": "rar,waw", "accumulate_ops": "same_op"}
    assert win.get_info() == changed
    for bad in ("", " ", "none,rar", "rar,", "rawr", "rar raw", "3", 3):
        with raises("ERR_INFO_VALUE", match="accumulate_ordering"):
            await win.set_info({"accumulate_ops": "same_op_no_op", "accumulate_ordering": bad})
    with raises("ERR_INFO_VALUE"):
        await win.set_info({"accumulate_ops": "any" if comm.rank else "same_op_no_op"})
    with raises("ERR_INFO"):
        await win.set_info("none")
    assert win.get_info() == changed
    await win.free()
    win = await make(comm, 1, info={"accumulate_ordering": "None"})
    assert win.get_info() == defaults | {"accumulate_ordering": "none"}
    await win.free()


@rule(2)
async def test_by_default_a_fetch_sees_the_last_of_two_writes(comm, make):
    win = await make(comm, 2)
    async with win.lock_all():
        win.accumulate(1, 0, comm.rank, mpi.REPLACE)
        win.accumulate(2, 0, comm.rank, mpi.REPLACE)
        assert await win.fetch_and_op(0, 0, comm.rank, mpi.NO_OP) == 2
    await win.free()


async def overtakes(win, flag):
    """Start a bulk access and then a small one on its last element. Say which came first."""
    ones, last = np.ones(BULK, np.int64), BULK - 1
    async with win.lock(1):
        win.put(0, 1, last)
        await win.flush(1)
        write = flag[2] == "w"
        bulk = win.accumulate(ones, 1) if write else win.get_accumulate(ones, 1, op=mpi.NO_OP)
        if flag[0] == "r":
            seen = win.fetch_and_op(0, 1, last, mpi.NO_OP)
            first, _ = await mpi.waitany([bulk, seen])
            return await seen == 0 if write else first == 1
        win.accumulate(5, 1, last, mpi.REPLACE)
        await win.flush(1)
        return (await win.get(1, last) if write else bulk.result())[-1] == 5 + write


@rule(2)
async def test_dropping_a_flag_lets_that_access_overtake_and_no_other(comm, make):
    win = await make(comm, BULK)
    for dropped in (*FLAGS, None):
        await win.set_info(info(flag for flag in FLAGS if flag != dropped))
        if comm.rank == 0:
            assert [flag for flag in FLAGS if await overtakes(win, flag)] == [dropped] * bool(
                dropped
            )
    await win.free()


ACCESS = {"add": "w", "replace": "w", "read": "r", "fetch_add": "rw", "swap": "rw"}


def permitted(program, flags, seen, final):
    """Say whether some order that the flags allow gives these values on one element.

    `program` lists `(kind, operand)`, and `seen` what each step fetched.
    """

    def search(rest, value):
        for at, step in enumerate(rest):
            kind, operand = program[step]
            if any(forbidden(flags, ACCESS[kind], ACCESS[program[e][0]]) for e in rest[:at]):
                continue
            after = {"read": value, "replace": operand, "swap": operand}.get(kind, value + operand)
            if seen[step] in (None, value) and search(rest[:at] + rest[at + 1 :], after):
                return True
        return not rest and value == final

    return search(list(range(len(program))), 0)


def test_the_model_refuses_what_a_flag_forbids():
    program = [("replace", 1), ("replace", 2), ("read", 0)]
    outcomes = {
        flags: {
            (read, final)
            for read, final in itertools.product(range(3), range(3))
            if permitted(program, flags, [None, None, read], final)
        }
        for flags in (FLAGS, ("waw",), ("raw",))
    }
    assert outcomes == {
        FLAGS: {(2, 2)},
        ("waw",): {(0, 2), (1, 2), (2, 2)},
        ("raw",): {(1, 1), (2, 2)},
    }


@rule(2)
async def test_random_programs_have_only_the_outcomes_that_their_ordering_permits(comm, make):
    size, other = 280_000, 1 - comm.rank
    watched = (0, size // 2, size - 2, size - 1)
    spans = [(0, size), (size // 2, size // 2), (0, 1), (size - 2, 2), *[(size - 1, 1)] * 4]
    ops = {"replace": mpi.REPLACE, "swap": mpi.REPLACE, "read": mpi.NO_OP}
    win = await make(comm, size)
    for flags in ORDERINGS:
        await win.set_info(info(flags))
        for seed in range(3):
            draw = random.Random(f"{flags} {seed} {comm.rank}")
            steps = [(draw.choice(["add", *ACCESS]), 1 << n, *draw.choice(spans)) for n in range(7)]
            win.local[:] = 0
            await win.fence()
            requests = []
            for kind, operand, start, count in steps:
                call = win.get_accumulate if "r" in ACCESS[kind] else win.accumulate
                data = np.broadcast_to(operand, count) if count > 1 else np.array([operand])
                requests.append(call(data, other, start, ops.get(kind, mpi.SUM)))
                if draw.random() < 0.15:
                    requests[-1].done()
            await win.fence()
            finals = await comm.sendrecv(win.local[list(watched)], other)
            for element, final in zip(watched, finals, strict=True):
                program, seen = [], []
                for (kind, operand, start, count), request in zip(steps, requests, strict=True):
                    if start <= element < start + count:
                        program.append((kind, operand))
                        seen.append(
                            request.result()[element - start] if "r" in ACCESS[kind] else None
                        )
                assert permitted(program, flags, seen, final), (flags, steps, element, seen, final)
    await win.free()


@rule(2)
async def test_merged_updates_add_up_to_the_same(comm, make):
    win = await make(comm, 20_000, info=info([]))
    expected = np.zeros(20_000, np.int64)
    await win.fence()
    for offset, count in np.random.default_rng(0).integers(1, [19_990, 4], (30_000, 2)).tolist():
        offset = offset % 7 if offset % 2 else offset
        win.accumulate(np.arange(count) + offset, 1 - comm.rank, offset)
        expected[offset : offset + count] += np.arange(count) + offset
    await win.free()
    assert np.array_equal(win.local, expected)


@pytest.mark.ranks(2, transport="inprocess")
@pytest.mark.parametrize(("flags", "result"), [(FLAGS, 2**24), (FLAGS[:3], 2**24 + 2)])
async def test_updates_are_merged_only_without_waw(comm, flags, result):
    win = await comm.win_create(np.full(1, 2**24, np.float32), info(flags))
    async with win.lock_all():
        win.accumulate(1, 1 - comm.rank)  # Alone, this is rounded away.
        win.accumulate(1, 1 - comm.rank)
    await win.free()
    assert win.local[0] == result


@rule(4)
async def test_small_and_large_operations_keep_their_order_within_and_across_fences(comm, make):
    """In each epoch, each row of each rank has one origin, which all ranks draw alike."""
    size, width = comm.size, 200
    win, model = await make(comm, (size, width)), np.zeros((size, size, width), np.int64)
    draw = random.Random(7)
    await win.fence()
    for _ in range(150):
        reads = []
        for target, row in itertools.product(range(size), repeat=2):
            origin = draw.randrange(size)
            for _ in range(draw.choice([0, 0, 1, 1, 3, 20])):
                verb, count = draw.choice("ppag"), draw.choice([1, 2, 30, 31, width])
                data, part = np.full(count, draw.randrange(1000)), model[target, row, :count]
                part[:] = {"p": data, "a": part + data, "g": part}[verb]
                if origin == comm.rank and verb == "g":
                    reads.append((win.get(target, row * width, count), part.copy()))
                elif origin == comm.rank:
                    (win.put if verb == "p" else win.accumulate)(data, target, row * width)
        await win.fence()
        assert all(np.array_equal(read.result(), expected) for read, expected in reads)
        if draw.random() < 0.2:
            assert np.array_equal(win.local, model[comm.rank])
            await win.fence()
    await win.free()
    assert np.array_equal(win.local, model[comm.rank])


async def test_an_update_that_no_fence_completes_has_landed_after_closing(run):
    async def main(outer):
        async with mpi.Session() as session:
            win = await session.world.win_create(np.zeros(1))
            await win.fence()
            win.put(3, 1 - outer.rank)
        return win.local[0]

    assert await run(main, 2) == [3, 3]
