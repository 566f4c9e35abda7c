"""Checks that hold for the tensors of any library. `make` turns an `ndarray` into one."""

import numpy as np

import actormpi as mpi

LENGTHS = (4, 300_000)


async def swap(comm, value, out=None):
    return await comm.sendrecv(value, 1 - comm.rank, source=1 - comm.rank, out=out)


def assert_tensor(got, expected):
    assert type(got) is type(expected), type(got)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert bool((got == expected).all())


def add_tensors(a, b):
    assert type(a) is type(b) is not np.ndarray
    return a + b


async def check_results_have_the_callers_type(comm, make):
    """Run every collective of two ranks, with no `out`."""
    for length in LENGTHS:
        arrays = [np.arange(length, dtype="f4") % 50 * (rank + 1) for rank in range(2)]
        both, total = [make(array) for array in arrays], make(sum(arrays))
        mine = both[comm.rank]
        assert_tensor(await swap(comm, mine), both[1 - comm.rank])
        assert_tensor((await swap(comm, {"a": [mine]}))["a"][0], both[1 - comm.rank])
        assert_tensor(await comm.bcast(None if comm.rank else mine), both[0])
        assert_tensor(await comm.scatter(make(np.stack(arrays))), mine)
        assert_tensor((await comm.allgather(mine))[1], both[1])
        assert_tensor((await comm.alltoall([mine, mine]))[1], both[1])
        assert_tensor(await comm.allreduce(mine), total)
        assert_tensor(await comm.allreduce(mine, np.maximum), both[1])
        assert_tensor(await comm.scan(mine), total if comm.rank else mine)
        assert_tensor(await comm.reduce_scatter([mine, mine]), total)
        assert_tensor(mpi.reduce_local(*both, mpi.SUM), total)
        tree = await comm.allreduce({"a": [mine, mine[0]], "b": arrays[comm.rank], "n": 1})
        assert_tensor(tree["a"][0], total)
        assert_tensor(tree["a"][1], total[0])
        assert type(tree["b"]) is np.ndarray and tree["n"] == 2
        mixed = await comm.allreduce(mine if comm.rank else arrays[0])
        assert_tensor(mixed, total if comm.rank else sum(arrays))
        values, ranks = await comm.allreduce((mine, comm.rank), mpi.MAXLOC)
        assert_tensor(values, both[1])
        assert ranks[:2].tolist() == [0, 1]
        loss, report = await comm.allreduce((mine[1], {"rank": comm.rank}), mpi.MINLOC)
        assert_tensor(loss, both[0][1])
        assert report == {"rank": 0}

        for op in (add_tensors, mpi.Op(add_tensors, elementwise=True)):
            assert_tensor(await comm.allreduce(mine, op), total)


async def check_a_window_takes_tensors(comm, make):
    for length in LENGTHS:
        ones = make(np.ones(length, "f4"))
        win = await comm.win_allocate(length, "f4")
        await win.fence()
        win.put(ones, 1 - comm.rank)
        await win.fence()
        assert_tensor(await win.get_accumulate(ones, 1 - comm.rank), ones)
        await win.fence()
        assert (win.local == 2).all()
        await win.free()
