import numpy as np
import pytest

import actormpi as mpi

NBYTES = 2**31 + 4099
MARKS = np.r_[0:NBYTES:16_777_259, 2**31 - 1, 2**31, NBYTES - 1]


@pytest.fixture(autouse=True)
def without_the_cost_of_encryption(monkeypatch):
    monkeypatch.setenv("ACTORMPI_PLAINTEXT", "1")


@pytest.mark.slow
@pytest.mark.ranks(2)
async def test_a_message_past_two_gibibytes_arrives_intact(comm):
    values = np.arange(len(MARKS)) % 255 + 1
    if comm.rank == 0:
        data = np.zeros(NBYTES, np.uint8)  # Pages that are never written take no memory.
        data[MARKS] = values
        await comm.send(data, 1)
    else:
        data = await comm.recv(status=(status := mpi.Status()))
        assert len(data) == status.count == status.nbytes == NBYTES
        assert np.array_equal(data[MARKS], values) and np.count_nonzero(data) == len(MARKS)
