import asyncio
from pathlib import Path

from storage.backup import backups
from tests.support.client import restore
from tests.support.postgres import query_postgres
from tests.support.searching import search_keys
from tests.support.storage import query
from tests.support.waiting import eventually


async def test_another_replica_follows_a_restore(replica):
    one, other = [await replica(mcp_api_key_enabled=True) for _ in range(2)]
    await one.add("a.md", "amber")
    await one.ok("synonyms", collection="notes", term="resin", synonyms=["amber"])
    old = await one.ok("mcp/keys", name="old")
    backup = (await other.ok("backup"))["name"]
    await other.add("a.md", "birch")
    await other.add("b.md", "birch")
    await other.ok("synonyms", collection="notes", term="resin", synonyms=["birch"])
    await other.rest("mcp/keys", {"key": old["fingerprint"]}, method="DELETE")

    async def seen():
        is_accepted = "result" in await other.using(old["key"]).rpc("tools/list")
        searches = [
            await other.ok("fts", collection="notes", query=word)
            for word in ("amber", "birch", "resin")
        ]
        return [result["totalMatches"] for result in searches], is_accepted

    assert await seen() == ([0, 2, 2], False)
    await restore(one, backup, accounts=True)
    assert await seen() == ([1, 0, 1], True)

    await other.add("c.md", "cedar")
    assert await search_keys(one, "cedar") == ["c.md"]


async def test_another_replica_s_subscribers_are_notified_of_a_restore(replica):
    one, other = await replica(), await replica(mcp_subscriptions=True)
    await one.add("a.md", "old")
    backup = (await one.ok("backup"))["name"]
    async with other.subscribed([uri := "mddb://notes/a.md"]) as events:
        await restore(one, backup)
        assert (await events.next())["params"]["uri"] == uri


async def test_each_write_elsewhere_is_in_the_kept_copy_or_after_the_restore(replica, postgres):
    one, other = await replica(), await replica()
    backup = (await one.ok("backup"))["name"]
    written = [(await other.add("0.md", "amber"))["key"]]
    restoring = asyncio.create_task(restore(one, backup))
    while not restoring.done():
        written.append((await other.add(f"{len(written)}.md", "amber"))["key"])
    kept = query(Path((await restoring)["kept"]), "SELECT key FROM documents")
    [live] = query_postgres(postgres.url(), "SELECT key FROM documents")
    assert kept
    assert sorted(key for (key,) in kept + live) == sorted(written)


async def test_a_restore_that_fails_half_way_changes_nothing(replica):
    one, other = await replica(), await replica()
    await one.add("a.md", "amber [[b]]")
    backup = (await one.ok("backup"))["backup"]
    query(Path(backup), "UPDATE links SET line = 'first'")
    await one.add("a.md", "birch")

    response = await one.rest("restore", {"from": backup})

    assert (response.status, b"the table links" in response.body) == (400, True)
    assert [await search_keys(client, "birch") for client in (one, other)] == [["a.md"]] * 2
    assert (await other.ok("get", collection="notes", key="a.md"))["contentMd"] == "birch"


async def test_a_restore_sends_heartbeats_while_it_backs_up(replica, postgres, monkeypatch):
    """Without them PostgreSQL would end the transaction, and a large restore would fail."""
    heartbeat = "SELECT 1 FROM pg_stat_activity WHERE query = 'SELECT 1' AND state LIKE 'idle in %'"

    async def write_after_heartbeat(*arguments, **options):
        await eventually(lambda: asyncio.to_thread(query_postgres, postgres.url(), heartbeat), any)
        return await write_backup(*arguments, **options)

    client = await replica()
    backup, write_backup = (await client.ok("backup"))["name"], backups.write_backup
    monkeypatch.setattr(backups, "_HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr(backups, "write_backup", write_after_heartbeat)
    assert (await restore(client, backup))["restored"] == backup
