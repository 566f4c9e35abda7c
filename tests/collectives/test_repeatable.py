"""A float sum has the same bits whatever the number of cores."""

import hashlib

import numpy as np
import pytest

import actormpi as mpi
from actormpi.launcher import launch


async def sums(comm):
    digests = []
    elementwise = mpi.Op(lambda a, b: a + b, commute=True, elementwise=True)
    for count in (1, 100, 1000, 5000, 30_000, 150_000, 600_000):
        data = np.random.default_rng([comm.rank, count]).standard_normal(count)
        for call in (comm.allreduce, comm.scan, lambda *given: comm.reduce(*given, comm.size - 1)):
            for op in (mpi.SUM, elementwise):
                result = np.asarray(await call(data, op), float)
                digests.append((count, hashlib.sha256(result).hexdigest()))
        assert np.allclose(await comm.allreduce(data), sum(await comm.allgather(data)))
    digests.append(await comm.allreduce({"a": data[:50], "b": float(data[0])}))
    digests[-1]["a"] = digests[-1]["a"].tolist()
    return comm._coll.layout().oversubscribed, digests


@pytest.mark.parametrize("size", [4, 7])
async def test_sums_have_the_same_bits_oversubscribed_or_not(size, monkeypatch):
    results = []
    for setting in ("yes", "no"):
        monkeypatch.setenv("ACTORMPI_OVERSUBSCRIBED", setting)
        results.append(await launch(sums, size, transport="shm"))
    for (was_oversubscribed, digests), (is_oversubscribed, others) in zip(*results, strict=True):
        assert was_oversubscribed and not is_oversubscribed
        assert digests == others
