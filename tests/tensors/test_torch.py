"""A torch CPU tensor is an array in every call."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import actormpi as mpi

from .support import (
    LENGTHS,
    assert_tensor,
    check_a_window_takes_tensors,
    check_results_have_the_callers_type,
    swap,
)

torch = pytest.importorskip("torch")
in_one_process = pytest.mark.ranks(2, transport="inprocess")


async def check_out_is_returned_itself(comm, length):
    data = torch.arange(float(length)).reshape(2, -1)
    outs = [torch.zeros(2, length // 2), torch.zeros(length // 2, 2).T]
    for out in [*outs, torch.zeros(2, length)[:, ::2]]:
        calls = [
            (lambda out: swap(comm, data, out), 1),
            (lambda out: swap(comm, data.numpy(), out), 1),
            (lambda out: comm.bcast(None if comm.rank else data, out=out), 1),
            (lambda out: comm.scatter([data, data], out=out), 1),
            (lambda out: comm.allreduce(data, out=out), 2),
            (lambda out: comm.allreduce(out.copy_(data), out=out), 2),
            (lambda out: comm.scan(data, out=out), comm.rank + 1),
            (lambda out: comm.reduce_scatter([data, data], out=out), 2),
        ]
        for call, factor in calls:
            assert await call(out.zero_()) is out
            assert_tensor(out, factor * data)
        assert mpi.reduce_local(data, data, mpi.SUM, out=out.zero_()) is out
        assert_tensor(out, 2 * data)
        assert_tensor((await comm.allgather(data[comm.rank], out=out.zero_()))[1], data[1])
        assert_tensor(out, data)
        await comm.alltoall(out, out=out)
        assert_tensor(out, data[comm.rank].expand(2, -1))
    flat = torch.zeros(length + 1)
    assert_tensor(await swap(comm, data, flat), data.ravel())
    await comm.allgather(data[comm.rank], out=flat.zero_())
    assert_tensor(flat[:-1], data.ravel())


async def check_a_window_over_a_tensor(comm):
    for length in LENGTHS:
        memory, out = torch.full((length,), float(comm.rank)), torch.full((length, 2), 9.0)[:, 0]
        win = await comm.win_create(memory)
        await win.fence()
        assert await win.get(1 - comm.rank, out=out) is out and (out == 1 - comm.rank).all()
        await win.fence()
        win.accumulate(out + 5, 1 - comm.rank)
        await win.fence()
        await win.free()
        assert (memory == 5 + 2 * comm.rank).all()


@pytest.mark.ranks(2)
async def test_tensors_serve_as_data_and_as_out_in_every_call(comm):
    torch.set_num_threads(1)
    await check_results_have_the_callers_type(comm, torch.from_numpy)
    await check_a_window_takes_tensors(comm, torch.from_numpy)
    for length in LENGTHS:
        await check_out_is_returned_itself(comm, length)
    await check_a_window_over_a_tensor(comm)


@in_one_process
async def test_every_dtype_and_layout_arrives_as_it_left(comm):
    names = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64"
    for dtype in [getattr(torch, name) for name in [*names.split(), "float8_e4m3fn"]]:
        cube = (torch.arange(60).reshape(3, 4, 5) % 7).to(dtype)
        views = [cube, cube[0].T, cube[::2, 1:, ::3], cube[0, 0, 1], cube[:0], cube.conj()]
        for view in [*views, cube[0].expand(2, 4, 5)]:
            assert_tensor(await swap(comm, view), view)
            assert_tensor((await swap(comm, [view]))[0], view)
    lazy = torch.tensor([1 + 2j]).conj()
    for view in (lazy, lazy.imag):
        assert_tensor(await swap(comm, view), view)
        assert_tensor(await comm.allreduce(view), 2 * view)


@in_one_process
async def test_a_row_travels_without_the_rest_of_its_storage(comm):
    row, status = torch.ones(1000, 1000)[3], mpi.Status()
    for value in (row, {"row": row}):
        await comm.sendrecv(value, 1 - comm.rank, status=status)
        assert 4000 <= status.nbytes < 4400


@in_one_process
async def test_a_state_dict_is_broadcast_and_summed_in_place(comm):
    def new_model(seed):
        torch.manual_seed(seed)
        return torch.nn.Sequential(torch.nn.Linear(300, 300), torch.nn.BatchNorm1d(300))

    model, expected = new_model(comm.rank), new_model(0).state_dict()
    state = model.state_dict()
    got = await comm.bcast(state, out=state)
    assert type(got) is type(state) and all(got[name] is state[name] for name in state)
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)
    got = await comm.allreduce(state, out=state)
    assert all(got[name] is state[name] for name in state)
    assert_tensor(model[0].weight.data, 2 * expected["0.weight"])
    model.load_state_dict(await swap(comm, expected))


@in_one_process
async def test_bfloat16_reduces(comm):
    pytest.importorskip("ml_dtypes")
    for length in LENGTHS:
        both = [torch.linspace(-rank, 3, length).bfloat16() for rank in range(2)]
        mine = both[comm.rank].clone()
        assert_tensor(await comm.allreduce(mine, mpi.MIN), torch.minimum(*both))
        assert_tensor((await comm.allreduce([mine], mpi.PROD))[0], both[0] * both[1])
        assert await comm.allreduce(mine, out=mine) is mine
        assert_tensor(mine, both[0] + both[1])


@in_one_process
async def test_a_parameter_arrives_as_one(comm):
    for requires_grad in (True, False):
        parameter = torch.nn.Parameter(torch.ones(3), requires_grad)
        leaf = torch.ones(3, requires_grad=requires_grad)
        for value in (parameter, leaf):
            with torch.no_grad():
                total = comm.iallreduce(value)
            for got in (await swap(comm, value), (await swap(comm, [value]))[0], await total):
                assert type(got) is type(value) and got.requires_grad == requires_grad
    parameter.note = "kept"
    assert (await swap(comm, parameter)).note == "kept"


@pytest.mark.ranks(1, transport="inprocess")
async def test_autograd_is_not_bypassed_in_silence(comm):
    weight = torch.nn.Parameter(torch.ones(3))
    for call in [
        lambda: comm.isend(2 * weight, 0),
        lambda: comm.isend({"loss": weight.sum()}, 0),
        lambda: comm.iallreduce(weight),
        lambda: comm.iallreduce([weight.sum()]),
        lambda: comm.irecv(0, out=weight),
        lambda: comm.iallreduce(torch.ones(3), out=weight),
        lambda: mpi.reduce_local(weight, weight, mpi.SUM),
    ]:
        with pytest.raises(mpi.MPIError, match=r"requires grad.*no_grad"):
            call()
    loss = (weight * weight).sum()
    with torch.no_grad():
        request = comm.irecv(0, out=weight)
    await comm.send(torch.full((3,), 5.0), 0)
    assert await request is weight and weight.tolist() == [5, 5, 5]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@in_one_process
async def test_what_cannot_be_filled_is_refused(comm):
    outs = [torch.ones(1).expand(3), torch.ones(3, dtype=torch.cfloat).conj()]
    for out in [*outs, torch.ones(3).to_sparse(), torch.ones(3, device="meta")]:
        with pytest.raises(mpi.MPIError, match="out") as caught:
            comm.irecv(out=out)
        assert caught.value.error_class == "ERR_BUFFER"
    if comm.rank:
        with pytest.raises(TypeError, match="would not be filled"):
            await comm.bcast(torch.ones(3))
    else:
        await comm.bcast(torch.ones(3))


@in_one_process
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
async def test_a_sparse_tensor_is_pickled_and_summed(comm):
    total = await comm.allreduce(torch.eye(2)[comm.rank].to_sparse())
    assert total.is_sparse and total.to_dense().tolist() == [1, 1]


@in_one_process
async def test_a_tensor_fills_an_array(comm):
    out = np.zeros(3, "f4")
    assert await swap(comm, torch.ones(3), out) is out and out.all()


def test_the_training_example_matches_one_process():
    script = Path(__file__).parents[2] / "examples/training/data_parallel.py"
    command = [sys.executable, "-m", "actormpi", "run", "-n", "3", "--timeout", "100", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "as it does in one process" in done.stdout, done.stderr
