import pytest

from actormpi.base.errors import MPIError, MPIWarning
from actormpi.base.settings import TREES, Settings


def test_info_reads_back_as_it_was_set():
    settings = Settings().with_info({"segment_size": "64k", "synchronous_send": True})
    assert settings.info()["segment_size"] == "65536"
    assert Settings().with_info(settings.info()) == settings
    assert Settings().with_info(Settings().info()) == Settings()


def test_case_and_spaces_do_not_matter():
    settings = Settings().with_info({" Bcast_Algorithm ": " In-Order binomial\r\n"})
    assert settings.bcast_algorithm == "in_order_binomial"


def test_the_environment_gives_defaults_and_blank_means_unset():
    settings = Settings.from_environment(
        {"ACTORMPI_MEMORY_BUDGET": "8 MiB", "ACTORMPI_REDUCE_ORDER": " "}
    )
    assert settings == Settings(memory_budget=8 << 20)


def test_an_unknown_value_lists_the_valid_ones():
    with pytest.raises(ValueError, match="ACTORMPI_REDUCE_ALGORITHM") as caught:
        Settings.from_environment({"ACTORMPI_REDUCE_ALGORITHM": "7"})
    assert all(tree in str(caught.value) for tree in TREES)


@pytest.mark.parametrize(
    "info",
    [
        {"segment_size": "-1"},
        {"segment_size": "9" * 5000},
        {"max_send_requests": "0"},
        {"synchronous_send": "maybe"},
        {"reduce_order": ""},
    ],
)
def test_a_bad_value_is_refused(info):
    with pytest.raises(MPIError) as caught:
        Settings().with_info(info)
    assert caught.value.error_class == "ERR_INFO_VALUE"


def test_an_unknown_key_is_ignored_and_a_misspelt_one_warns():
    assert Settings().with_info({"mpi_assert_no_any_tag": "true"}) == Settings()
    with pytest.warns(MPIWarning, match="segment_size"):
        assert Settings().with_info({"segmentsize": "1"}) == Settings()
