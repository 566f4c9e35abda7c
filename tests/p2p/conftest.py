import pytest


@pytest.fixture(autouse=True)
def no_unexpected_warning(recwarn):
    yield
    assert not [str(seen.message) for seen in recwarn if issubclass(seen.category, RuntimeWarning)]
