import pytest

from storage.store import StoreOptions
from tests.support.storage import Clock, assert_consistent, open_store


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.db"


@pytest.fixture
async def store(path, clock):
    async with open_store(path, StoreOptions(clock=clock)) as store:
        yield store
    assert_consistent(path)
