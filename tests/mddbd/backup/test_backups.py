import pytest

from tests.support import wire
from tests.support.client import restore
from tests.support.searching import search_keys

FIREFOX = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"


async def test_backing_up_and_restoring_as_mddb_s_clients_do(either_client, tmp_path):
    client = either_client
    await client.add("a.md", "amber")
    made = (await client.rest("backup", params={"to": "first.db"})).json
    assert made["backup"] == str(tmp_path / "backups" / "first.db")
    await client.add("a.md", "birch")
    assert await search_keys(client, "birch") == ["a.md"]

    restored = await restore(client, made["backup"])

    assert restored["restored"] == made["backup"]
    assert (await search_keys(client, "amber"), await search_keys(client, "birch")) == (
        ["a.md"],
        [],
    )
    listed = (await client.ok("backups"))["backups"]
    assert {backup["backup"] for backup in listed} == {made["backup"], restored["kept"]}
    changes = (await client.rest("changes", params={"after": "2"})).json
    assert (changes["changes"], len(changes["warnings"])) == ([], 1)


async def test_openapi_says_where_each_method_takes_the_name(client):
    api = await client.ok("openapi.json")
    route = api["paths"]["/v1/backup"]
    body = route["post"]["requestBody"]["content"]["application/json"]["schema"]
    fields = api["components"]["schemas"][body["$ref"].rpartition("/")[2]]["properties"]
    assert list(fields) == [parameter["name"] for parameter in route["get"]["parameters"]] == ["to"]


async def test_the_folder_is_a_setting(start, tmp_path):
    client = await start(backup_dir=tmp_path / "far" / "away")
    assert (await client.rest("backup", method="POST")).status == 200
    await client.ok("backup", to="named.db")
    assert len(list((tmp_path / "far" / "away").iterdir())) == 2


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("GET", {"Sec-Fetch-Site": "cross-site"}, 403),
        ("GET", {"Sec-Fetch-Site": "same-site"}, 403),
        ("GET", {"Referer": "http://example.org/"}, 403),
        ("GET", {"User-Agent": FIREFOX}, 403),
        ("POST", {"Origin": "http://example.org"}, 403),
        ("HEAD", {}, 405),
        ("GET", {"User-Agent": FIREFOX, "Sec-Fetch-Site": "none"}, 200),
        ("GET", {"User-Agent": "Mozilla/5.0 (Windows NT 10.0) PowerShell/7.5.0"}, 200),
    ],
)
async def test_a_cross_site_request_makes_no_backup(client, method, headers, status):
    assert (await client.rest("backup", method=method, headers=headers)).status == status
    assert (await client.ok("backups"))["total"] == (status == 200)


async def test_current_keys_are_kept_unless_accounts_are_restored(start):
    client = await start(mcp_api_key_enabled=True)
    old = await client.ok("mcp/keys", name="old")
    backup = (await client.ok("backup"))["name"]
    await client.rest("mcp/keys", {"key": old["fingerprint"]}, method="DELETE")
    new = await client.ok("mcp/keys", name="new")

    async def accepted():
        responses = [await client.using(key["key"]).rpc("tools/list") for key in (old, new)]
        return ["result" in response for response in responses]

    await restore(client, backup)
    assert await accepted() == [False, True]
    await restore(client, backup, accounts=True)
    assert await accepted() == [True, False]


async def test_subscribers_are_notified_of_a_restore(start):
    client = await start(mcp_subscriptions=True)
    await client.add("a.md", "old")
    backup = (await client.ok("backup"))["name"]
    uri = "mddb://notes/a.md"
    async with client.subscribed([uri]) as events:
        await restore(client, backup)
        assert (await events.next())["params"]["uri"] == uri


async def test_a_database_with_a_sequence_gap_is_searched_and_edited(start, tmp_path):
    lost = await start(path=tmp_path / "lost.db")
    await lost.add("a.md", "amber")
    backup = (await lost.ok("backup"))["name"]
    unsaved = await lost.add("a.md", "birch")
    client = await start()
    await restore(client, backup)

    added = await client.add("b.md", "amber")
    documents = [{"key": f"{n}", "contentMd": "cedar"} for n in range(200)]
    await client.ok("add-batch", collection="notes", documents=documents)
    await client.add("b.md", "amber amber", expectedRevision=added["revision"])

    assert added["revision"] > unsaved["revision"]
    assert sorted(await search_keys(client, "amber")) == ["a.md", "b.md"]
    assert (await client.ok("fts", query="cedar"))["totalMatches"] == 200


async def test_the_tool_asks_before_it_restores(start):
    client = await start(mcp_toolsets="admin", mcp_confirm_destructive=True)
    backup = (await client.tool("create_backup"))["name"]
    await client.add()

    async def call(**more):
        params = wire.tool("restore_backup", **{"from": backup}) | more
        meta = {wire.CAPABILITIES: {"elicitation": {"form": {}}}}
        message = wire.stateless("tools/call", params, meta=meta)
        url = f"{client.mcp_url}/mcp"
        return (
            await client.send("POST", url, message, headers=wire.mirrored_headers(message))
        ).json["result"]

    asked = await call()
    [(name, question)] = asked["inputRequests"].items()
    assert backup in question["params"]["message"]
    assert (await client.ok("stats"))["totalDocuments"] == 1
    yes = {name: {"action": "accept", "content": {"confirm": True}}}
    await call(requestState=asked["requestState"], inputResponses=yes)
    assert (await client.ok("stats"))["totalDocuments"] == 0
