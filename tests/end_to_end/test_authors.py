"""Without authentication, a write's author is the name that its client gives itself."""

import mcp
import pytest
from mcp.types import Implementation

from tests.support.processes import COMMAND

NOTE = {"collection": "notes", "key": "a.md"}


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("transport", ["mcp", "stdio"])
async def test_an_mcp_client_is_named_by_its_client_info(client, tmp_path, transport, mode):
    server = f"{client.mcp_url}/mcp"
    if transport == "stdio":
        arguments = ["stdio", "--db", str(tmp_path / "test.db")]
        server = mcp.StdioServerParameters(command=str(COMMAND), args=arguments)
    info = Implementation(name="Tidy\nagent", version="1")
    async with mcp.Client(server, client_info=info, mode=mode) as agent:
        await agent.call_tool("add_document", NOTE | {"content_md": "text"})
    [change] = (await client.ok("changes?author=Tidy agent"))["changes"]
    assert (change["transport"], change["selfReported"]) == (transport, True)
