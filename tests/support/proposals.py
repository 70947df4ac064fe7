"""Helpers for the tests of proposals."""

from tests.support import wire
from tests.support.client import ToolFailed

NOTES = {"collection": "notes"}
GUIDE = "# Guide\n\n## Install\n\nRun the installer.\n\n## Use\n\nStart the daemon.\n"


class Agent:
    """An MCP client with a name, which works in the collection `notes`."""

    def __init__(self, client, name="agent"):
        self._client, self._name = client, name

    async def call(self, tool, /, **arguments):
        meta = {"io.modelcontextprotocol/clientInfo": {"name": self._name, "version": "1"}}
        message = wire.stateless("tools/call", wire.tool(tool, **arguments), meta=meta)
        url, headers = f"{self._client.mcp_url}/mcp", wire.mirrored_headers(message)
        result = (await self._client.send("POST", url, message, headers=headers)).json["result"]
        if result.get("isError"):
            raise ToolFailed(result["content"][0]["text"])
        return result["structuredContent"]

    async def __call__(self, tool, /, **arguments):
        return await self.call(tool, **NOTES | arguments)

    async def add(self, key, text, **fields):
        return await self("add_document", key=key, content_md=text, **fields)

    async def edit(self, key, find, text):
        edit = {"action": "replace", "find": find, "text": text}
        return await self("edit_document", key=key, edits=[edit])

    async def read(self, key):
        return (await self("get_document", key=key))["content_md"]

    async def proposals(self, **arguments):
        return (await self.call("my_proposals", **arguments))["proposals"]


async def only_proposal(client):
    [proposal] = (await client.ok("proposals"))["proposals"]
    return proposal


async def accept(client, **fields):
    return await client.ok("proposals/accept", id=(await only_proposal(client))["id"], **fields)


async def live_texts(client):
    documents = await client.ok("search", **NOTES, includeContent=True)
    return {document["key"]: document["contentMd"] for document in documents}
