"""Values of other libraries that add as numbers do."""

import collections
import subprocess
import sys

import numpy as np
import pytest

import actormpi as mpi

three_ranks = pytest.mark.ranks(3, transport="inprocess")


def test_importing_actormpi_imports_no_tensor_library():
    code = "import sys, actormpi; assert not {'torch', 'jax', 'ml_dtypes'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@three_ranks
async def test_series_and_frames_are_summed(comm):
    pandas = pytest.importorskip("pandas")
    series = pandas.Series([1.0, comm.rank], index=["one", "rank"])
    series = series[::-1] if comm.rank else series
    assert (await comm.allreduce(series)).to_dict() == {"one": 3, "rank": 3}
    assert (await comm.allreduce([series.to_frame("a")]))[0]["a"]["rank"] == 3
    day = pandas.Timestamp(2020, 1, comm.rank + 1)
    assert await comm.allreduce(day, mpi.MAX) == pandas.Timestamp(2020, 1, 3)


@three_ranks
async def test_sparse_matrices_are_summed(comm):
    sparse = pytest.importorskip("scipy.sparse")
    for kind in (sparse.csr_array, sparse.coo_matrix, sparse.dok_array):
        total = await comm.allreduce(kind(np.diag(np.eye(3)[comm.rank])))
        assert sparse.issparse(total) and (total.toarray() == np.eye(3)).all()


@three_ranks
async def test_what_only_concatenates_is_not_summed(comm):
    for value in ("a", b"a", collections.deque([1]), {1}):
        with pytest.raises(mpi.ArgumentTypeError, match="SUM is not defined"):
            await comm.allreduce(value)


@pytest.mark.ranks(3)
async def test_bfloat16_and_datetimes_reduce(comm):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    for length in (3, 400_000):
        total = await comm.allreduce(np.full(length, comm.rank + 0.5, bfloat16))
        assert total.dtype == bfloat16 and (total == 4.5).all()
        times = np.arange(length).astype("M8[s]")
        assert (await comm.allreduce(times + comm.rank, mpi.MAX) == times + 2).all()
    assert await comm.allreduce(bfloat16(comm.rank), mpi.MAX) == 2
