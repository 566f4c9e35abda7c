"""Run one test body on each transport. `tcp` begins on ZeroMQ, and then changes path."""

import pytest

import actormpi as mpi
from actormpi.launcher import launch


@pytest.fixture(params=["inprocess", "shm", "tcp"])
def transport(request):
    return request.param


@pytest.fixture
def run(transport):
    """`await run(main, n, *args)` gives the results of `n` ranks on this test's transport."""

    async def run(main, n, *args):
        if transport == "inprocess":
            return await mpi.run_inprocess(main, n, *args)
        return await launch(main, n, *args, transport=transport)

    return run
