import pytest

from tests.support.fulltext import Library


@pytest.fixture
async def library(tmp_path):
    async with Library(tmp_path) as library:
        await library.wait_for_index()
        yield library
