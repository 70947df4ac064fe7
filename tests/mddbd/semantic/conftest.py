import pytest

from tests.support.embedding_provider import Provider


@pytest.fixture
async def provider():
    async with Provider().serving() as provider:
        yield provider


@pytest.fixture
async def client(provider, start):
    return await start(**provider.settings(), mcp_toolsets="all")
