from itertools import count

import pytest


@pytest.fixture
def replica(postgres, start, tmp_path):
    """Each call starts another."""
    url, numbers = postgres.url(), count()
    return lambda **settings: start(
        path=tmp_path / f"replica-{next(numbers)}", database_url=url, **settings
    )
