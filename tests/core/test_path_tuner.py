"""The choice between the ring and CMA, fed with made-up costs."""

import itertools

import pytest

from actormpi.transport.path_tuner import PathTuner

CLOCK = itertools.count(step=10**10)


def messages(tuner, count, ring, cma):
    """Return the mean cost of so many messages."""
    costs = []
    for _ in range(count):
        picked = tuner.picks_cma()
        costs.append(cma if picked else ring)
        began = next(CLOCK)
        tuner.record(picked, 64 << 10, began, began + costs[-1])
    return sum(costs) / count


@pytest.mark.parametrize("cma_leads", [False, True])
@pytest.mark.parametrize("ring, cma", [(1000, 1100), (1000, 3000), (2000, 1000)])
def test_the_faster_path_leads_soon_and_trials_cost_little(cma_leads, ring, cma):
    tuner = PathTuner(cma_leads)
    messages(tuner, 6, ring, cma)
    assert tuner.cma_leads == (cma < ring)
    assert messages(tuner, 5000, ring, cma) < 1.03 * min(ring, cma)


def test_the_lead_changes_when_the_costs_do():
    tuner = PathTuner(False)
    messages(tuner, 1000, 1000, 9000)
    messages(tuner, 300, 1000, 500)
    assert tuner.cma_leads


def test_one_message_that_is_held_up_does_not_change_the_lead():
    for before in range(6, 150):
        tuner = PathTuner(False)
        messages(tuner, before, 1000, 1500)
        messages(tuner, 1, 10**9, 1500)
        messages(tuner, 3, 1000, 1500)
        assert not tuner.cma_leads
