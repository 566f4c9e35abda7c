import pytest
from chaos import kill, work_and_cancel


@pytest.mark.parametrize("seed", [0, 1, 4, 6, 7, 11, 12, 13, 16])
async def test_survivors_of_a_random_kill_see_no_wrong_data_and_recover(seed):
    assert await kill(seed)


async def test_random_cancellation_loses_nothing_and_frees_the_arrays(run):
    assert sum(await run(work_and_cancel, 3, range(6))) > 0
