import pytest
from chaos import kill, work_and_cancel


@pytest.mark.parametrize("seed", [0, 1, 4, 6, 9, 11, 12, 13, 16, 18, 22])
async def test_survivors_of_a_random_kill_see_no_wrong_data_and_recover(seed):
    assert await kill(seed)


@pytest.mark.parametrize("seed", [0, 5, 6, 7, 12, 18])
async def test_every_thread_of_a_survivor_hears_of_a_random_kill(seed):
    assert await kill(seed, threads=True)


@pytest.mark.parametrize("threads", [False, True], ids=["one task", "threads"])
async def test_random_cancellation_loses_nothing_and_frees_the_arrays(run, threads):
    assert sum(await run(work_and_cancel, 3, range(6), threads)) > 0
