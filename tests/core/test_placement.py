import math

import pytest

from actormpi.base.errors import ArgumentError
from actormpi.base.settings import Settings, parse_flag
from actormpi.transport.placement import Placement, place
from actormpi.transport.roster import PeerInfo


def peers(*processes):
    """Each process is (host, cores, pinned), and hosts two ranks."""
    return [
        PeerInfo(range(2 * at, 2 * at + 2), host, {"cores": cores, "oversubscribed": pinned})
        for at, (host, cores, pinned) in enumerate(processes)
    ]


def test_ranks_are_numbered_by_host_and_by_process():
    job = peers(("a/1", [0], None), ("b/1", [0, 1], None), ("a/1", [0], None))
    assert place(job, job[1], True, math.inf) == Placement(
        [0, 0, 1, 1, 0, 0], [0, 0, 1, 1, 2, 2], frozenset({0})
    )
    assert place(job, job[1], False, math.inf).hosts == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("count", "pinned", "quota", "oversubscribed", "throttled"),
    [
        (2, None, math.inf, False, False),
        (3, None, math.inf, True, False),
        (2, True, math.inf, True, False),
        (3, False, math.inf, False, False),
        (2, None, 1.5, False, True),
        (2, False, 1.5, False, False),
    ],
)
def test_a_setting_overrules_the_count_of_cores(count, pinned, quota, oversubscribed, throttled):
    job = peers(*[("a/1", [0, 1], pinned)] * count)
    placement = place(job, job[0], True, quota)
    assert placement.oversubscribed == bool(placement.oversubscribed_hosts) == oversubscribed
    assert placement.throttled == throttled


def test_ranks_agree_on_a_host_though_their_settings_differ():
    job = peers(("a/1", [0], False), ("a/1", [1], True), ("a/1", [2], None))
    assert [place(job, mine, True, math.inf).oversubscribed_hosts for mine in job] == [{0}] * 3


def test_containers_on_one_kernel_compete_for_its_cores():
    job = peers(("a/1", [0], None), ("a/2", [0], None))
    placement = place(job, job[0], True, math.inf)
    assert placement.oversubscribed and not placement.oversubscribed_hosts


def test_the_settings_are_read_as_people_type_them():
    settings = Settings.from_environment(
        {
            "ACTORMPI_OVERSUBSCRIBED": " Yes\r\n",
            "ACTORMPI_SHM_COPY": "CMA",
            "ACTORMPI_PROGRESS_THREAD": "0",
        }
    )
    assert settings == Settings(oversubscribed=True, shm_copy="cma", progress_thread=False)
    assert parse_flag(" OFF ", "it") is False
    for name, words in [("OVERSUBSCRIBED", "auto or true or false"), ("SHM_COPY", "ring, cma")]:
        with pytest.raises(ArgumentError, match=f"ACTORMPI_{name} is 'maybe'.*{words}"):
            Settings.from_environment({f"ACTORMPI_{name}": "maybe"})
