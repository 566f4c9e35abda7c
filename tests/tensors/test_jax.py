"""A JAX array on the CPU is an array in every call, but never an `out`."""

import importlib.util
import subprocess
import sys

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

# JAX starts threads that a fork does not survive, so only new processes may import it.
pytestmark = pytest.mark.skipif(importlib.util.find_spec("jax") is None, reason="needs JAX")


async def check_types_are_kept(comm, jax):
    for length in LENGTHS:
        half = jax.numpy.linspace(0, 3, length).astype("bfloat16")
        assert_tensor(await swap(comm, half), half)
        assert_tensor(await comm.allreduce(half), half + half)
    weak, key = jax.numpy.full(3, 1.0), jax.random.key(7)
    assert weak.weak_type and (await swap(comm, weak)).weak_type
    assert_tensor(await swap(comm, key), key)
    assert_tensor(await comm.bcast(half * (comm.rank + 1)), half)


async def check_refusals(comm, jax):
    ones = jax.numpy.ones(3)
    for call in (lambda: comm.irecv(out=ones), lambda: comm.iallreduce([ones], out=[ones])):
        with pytest.raises(mpi.MPIError, match="immutable"):
            call()
    if comm.rank == 0:
        with jax.enable_x64():
            wide = jax.numpy.ones(3, "float64")
        await comm.send(wide, 1)
    else:
        with pytest.raises(mpi.MPIError, match="jax_enable_x64"):
            await comm.recv(0)


async def main(comm):
    import jax

    await check_results_have_the_callers_type(comm, jax.numpy.asarray)
    await check_a_window_takes_tensors(comm, jax.numpy.asarray)
    await check_types_are_kept(comm, jax)
    out = np.zeros(3, "f4")
    assert await swap(comm, jax.numpy.ones(3, "f4"), out) is out and out.all()
    await check_refusals(comm, jax)
    print("passed")


@pytest.mark.parametrize("layout", ["--ranks-per-process=2", "--transport=shm", "--transport=zmq"])
def test_jax_arrays_serve_in_every_call(layout, pytestconfig):
    command = [sys.executable, "-m", "actormpi", "run", "-n", "2", "--timeout", "100", layout]
    module = ["-m", "tests.tensors.test_jax"]
    done = subprocess.run(
        command + module, cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    assert done.returncode == 0 and done.stdout.count("passed") == 2, done.stderr


if __name__ == "__main__":
    mpi.run(main)
