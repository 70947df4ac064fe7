import pytest

from tests.support.fulltext import IndexedStore


@pytest.fixture
async def indexed(tmp_path):
    async with IndexedStore(tmp_path) as indexed:
        await indexed.wait_for_index()
        yield indexed
