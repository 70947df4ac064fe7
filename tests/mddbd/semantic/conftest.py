import pytest


@pytest.fixture
async def client(provider, start):
    return await start(**provider.settings(), mcp_toolsets="all")
