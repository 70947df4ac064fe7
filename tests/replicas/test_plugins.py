import asyncio

from tests.support.waiting import TIMEOUT

queues = []


def install(server):
    queues.append(keys := asyncio.Queue())
    server.follow("notes", keys.put)


async def test_a_plugin_follows_what_another_replica_writes(replica):
    writer, _ = await replica(), await replica(mcp_plugins=[f"{__name__}:install"])
    keys = queues.pop()
    assert keys.get_nowait() is None

    await writer.ok("add", collection="other", key="a.md", contentMd="")
    await writer.add("b.md")
    assert await asyncio.wait_for(keys.get(), TIMEOUT) == {"b.md"}
