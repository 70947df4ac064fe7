"""A no-op tool on the official MCP SDK, in JSON mode. The only argument is the port."""

import sys

from mcp.server import MCPServer

server = MCPServer("trivial", log_level="ERROR")


@server.tool()
async def get_document(collection: str, key: str) -> str:
    return key


server.run("streamable-http", port=int(sys.argv[1]), json_response=True, stateless_http=True)
