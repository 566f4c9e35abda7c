import pytest
from differential import compare, our_logs, peer_logs

SEEDS = range(6)


@pytest.fixture(scope="module", params=[("openmpi", 4), ("mpich", 2)], ids=lambda pair: pair[0])
def theirs(request):
    return peer_logs(*request.param, SEEDS)


@pytest.mark.parametrize("threads", [False, True], ids=["one task", "threads"])
async def test_random_programs_give_the_results_of_a_real_mpi(theirs, transport, threads):
    assert compare(await our_logs(transport, len(theirs), SEEDS, threads), theirs, SEEDS) > 500
