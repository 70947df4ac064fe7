import pytest

from tests.support.fleet import Fleet


@pytest.fixture
def fleet(tmp_path, postgres):
    with Fleet(tmp_path, postgres.url()) as fleet:
        yield fleet
