"""The choice between the ring and the kernel, fed with made-up costs."""

import pytest

from actormpi.transport.path_tuner import PathTuner


def messages(tuner, count, ring, kernel):
    """Return the mean cost of so many messages."""
    costs = []
    for _ in range(count):
        picked = tuner.picks_kernel()
        costs.append(kernel if picked else ring)
        tuner.record(picked, costs[-1])
    return sum(costs) / count


@pytest.mark.parametrize("kernel_leads", [False, True])
@pytest.mark.parametrize("ring, kernel", [(1000, 1100), (1000, 3000), (2000, 1000)])
def test_the_faster_way_leads_soon_and_trials_cost_little(kernel_leads, ring, kernel):
    tuner = PathTuner(kernel_leads)
    messages(tuner, 6, ring, kernel)
    assert tuner.kernel_leads == (kernel < ring)
    assert messages(tuner, 5000, ring, kernel) < 1.03 * min(ring, kernel)


def test_the_lead_changes_when_the_costs_do():
    tuner = PathTuner(False)
    messages(tuner, 1000, 1000, 9000)
    messages(tuner, 300, 1000, 500)
    assert tuner.kernel_leads


def test_one_message_that_is_held_up_does_not_change_the_lead():
    for before in range(6, 150):
        tuner = PathTuner(False)
        messages(tuner, before, 1000, 1500)
        messages(tuner, 1, 10**9, 1500)
        messages(tuner, 3, 1000, 1500)
        assert not tuner.kernel_leads
