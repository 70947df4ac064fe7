from itertools import count

import pytest

from tests.support.fleet import Fleet


@pytest.fixture
def fleet(tmp_path, postgres):
    with Fleet(tmp_path, postgres.url()) as fleet:
        yield fleet


@pytest.fixture
def replica(postgres, start, tmp_path):
    """Starts one more replica of the same database, in this process, on every call."""
    url, numbers = postgres.url(), count()
    return lambda **settings: start(
        path=tmp_path / f"replica-{next(numbers)}", database_url=url, **settings
    )
