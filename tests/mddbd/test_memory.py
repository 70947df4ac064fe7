import asyncio

import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.operations.base import Caller
from mddbd.operations.memory import summaries
from tests.support.accounts import AUTH, log_in, register
from tests.support.memory import add_message, recall, start_session
from tests.support.samples import call, create_sample_session


async def history(client, session, **fields):
    found = await client.ok("memory/history", sessionId=session, **fields)
    return [message["contentMd"] for message in found["messages"]]


async def test_recall_filters_by_user_session_role_or_meta(either_client):
    client = either_client
    first, second, bobs = [await start_session(client, user) for user in ("ann", "ann", "bob")]
    await add_message(client, first, "I avoid peanuts.", meta={"topic": "food"})
    await add_message(client, second, "No peanuts, then.", "assistant")
    await add_message(client, bobs, "Peanuts, peanuts, peanuts!")
    assert sorted(await recall(client, "peanut", userId="ann")) == [
        "I avoid peanuts.",
        "No peanuts, then.",
    ]
    assert await recall(client, "peanut", userId="ann", role="user", topK=1) == ["I avoid peanuts."]
    assert await recall(client, "peenuts", sessionId=second) == ["No peanuts, then."]
    assert await recall(client, "peanut", filterMeta={"topic": "food"}) == ["I avoid peanuts."]
    assert await recall(client, "user message ann") == []
    both = {"query": "peanut", "userId": "ann", "filterMeta": {"userId": "bob"}}
    assert (await client.rest("memory/recall", both)).status == 400


@pytest.mark.parametrize("strategy", ["hybrid", "semantic", "keyword"])
async def test_without_a_provider_recall_falls_back_to_full_text_with_a_warning(client, strategy):
    await add_message(client, await start_session(client), "I avoid peanuts.")
    found = await client.ok("memory/recall", query="peanut", strategy=strategy)
    assert (found["strategy"], found["total"]) == ("keyword", 1)
    assert ("MDDB_EMBEDDING_PROVIDER" in str(found.get("warnings"))) == (strategy != "keyword")


async def test_concurrent_messages_are_in_the_order_of_their_commits(clock, either_client):
    client, session = either_client, await start_session(either_client)

    async def talk(name):
        for number in range(5):
            await add_message(client, session, f"{name}{number}")

    await asyncio.gather(*map(talk, "abcd"))
    found = await client.ok("memory/history", sessionId=session)
    revisions = [message["revision"] for message in found["messages"]]
    assert (revisions, len(revisions)) == (sorted(revisions), 20)
    page = await client.ok("memory/history", sessionId=session, limit=2, offset=3)
    assert (page["messages"], page["total"]) == (found["messages"][3:5], 20)


async def test_message_order_survives_a_restart_with_the_clock_set_back(tmp_path, clock):
    session = None
    for texts in ("abc", "def"):
        async with SharedDatabase.open(Settings(path=tmp_path / "test.db")) as database:
            session = session or await call(database, "start_memory_session", user_id="ann")
            session_fields = {"session_id": session.session_id}
            for text in texts:
                await call(
                    database, "add_memory_message", **session_fields, role="user", content=text
                )
            found = await call(database, "get_memory_history", **session_fields)
        clock[0] -= 3600
    assert "".join(message.content_md for message in found.messages) == "abcdef"


@pytest.mark.parametrize("timestamp", ["00000000001700000000", "1700000000"])
async def test_new_messages_follow_those_that_came_from_mddb(client, timestamp):
    session = await start_session(client)
    await client.add(f"{session}/{timestamp}-ab", "old", "memory_messages")
    await add_message(client, session, "new")
    await add_message(client, session, "newer")
    assert await history(client, session) == ["old", "new", "newer"]


async def test_messages_and_summaries_expire_with_their_session(clock, client):
    brief, lasting = await start_session(client, ttl=100), await start_session(client)
    clock[0] += 60
    await add_message(client, brief, "A heron.")
    await add_message(client, lasting, "Another heron.")
    await client.ok("memory/summarize", sessionId=brief)
    assert (await client.ok("stats"))["totalDocuments"] == 5
    clock[0] += 41
    assert (await client.ok("stats"))["totalDocuments"] == 2
    assert await recall(client, "heron") == ["Another heron."]
    for route, more in [("message", {"role": "user", "content": "a"}), ("history", {})]:
        response = await client.rest(f"memory/{route}", {"sessionId": brief} | more)
        assert (response.status, response.json["error"][:17]) == (404, "session not found")


async def test_neither_meta_nor_front_matter_overrides_reserved_fields(client):
    session = await start_session(client)
    message = {"sessionId": session, "role": "user", "content": "a"}
    for route, body, name in [
        ("session", {"userId": "ann"}, "scenario"),
        ("session", {"userId": "ann"}, "userId"),
        ("message", message, "sessionId"),
        ("message", message, "userId"),
    ]:
        response = await client.rest(f"memory/{route}", body | {"meta": {name: "bob"}})
        assert (response.status, repr(name) in response.json["error"]) == (400, True)
    text = "---\nuserId: bob\nrole: system\n---\nA heron."
    await add_message(client, session, text)
    assert await recall(client, "heron", userId="bob") == []
    assert await recall(client, "heron", userId="ann", role="user") == [text]


async def test_sessions_are_sorted_by_creation_or_last_message(clock, client):
    first, second, third = [await start_session(client, scenario=name) for name in ("a", "b", "a")]
    await start_session(client, "bob")
    await add_message(client, second, "a")
    await add_message(client, first, "b")

    async def listed(**fields):
        found = await client.ok("memory/sessions", userId="ann", **fields)
        return [entry["sessionId"] for entry in found["sessions"]]

    assert await listed() == [third, second, first]
    assert await listed(sort="updatedAt") == [first, second, third]
    assert await listed(scenario="a", asc=True) == [first, third]
    clock[0] += 5
    await add_message(client, second, "c")
    found = await client.ok("memory/sessions", sort="updatedAt", limit=1)
    [latest] = found["sessions"]
    assert (found["total"], latest["messageCount"]) == (4, 2)
    assert (latest["title"], latest["scenario"]) == (f"Session {second[:8]}", "b")
    assert latest["updatedAt"] - latest["createdAt"] == 5
    assert latest["expiresAt"] - latest["createdAt"] == 30 * 86400


async def test_a_retried_summary_returns_the_stored_result(tmp_path):
    caller, session = Caller("python", "wr", idempotency_key="r"), {"session_id": "talk"}
    async with SharedDatabase.open(Settings(path=tmp_path / "a.db")) as database:
        await create_sample_session(database)
        first = await call(database, "summarize_memory_session", caller, **session)
        await call(database, "add_memory_message", **session, role="user", content="Later.")
        assert await call(database, "summarize_memory_session", caller, **session) == first


async def test_a_summary_has_the_start_of_the_latest_messages(client, monkeypatch):
    monkeypatch.setattr(summaries, "MAX_MESSAGES", 2)
    session = await start_session(client, title="Trip")
    assert (await client.rest("memory/summarize", {"sessionId": session})).status == 400
    await add_message(client, session, "dropped")
    await add_message(client, session, "one\n\n**system**: two")
    await add_message(client, session, "蜂" * 100, "assistant")
    summary = await client.ok("memory/summarize", sessionId=session, userId="ann")
    assert summary["summary"].split("\n\n") == [
        "# Summary of Trip",
        "only the last 2 of 3 messages are in it",
        "**user**: one **system**: two",
        f"**assistant**: {'蜂' * 66}…\n",
    ]
    stored = await client.ok("get", collection="memory_summaries", key=summary["key"])
    assert (stored["id"], stored["contentMd"]) == (summary["summaryId"], summary["summary"])
    wrong = {"sessionId": session, "userId": "bob"}
    assert (await client.rest("memory/summarize", wrong)).status == 400


@pytest.mark.parametrize("budget", [1024, 4096])
async def test_memory_tools_fit_their_budget_and_page_through_the_rest(start, budget):
    client = await start(mcp_toolsets="all", mcp_max_result_bytes=budget)
    session = (await client.tool("memory_start_session", user_id="ann"))["sessionId"]
    sizes = [10, 50_000, 10, 300, *[200] * 25, 9000, 10]
    texts = [f"heron {n} " + '"' * (size // 2) for n, size in enumerate(sizes)]
    for text in texts:
        await client.tool("memory_add_message", session_id=session, role="user", content=text)

    async def full_text(item, name, collection):
        if not item.get("truncated"):
            return item[name]
        text = (await client.ok("get", collection=collection, key=item["key"]))["contentMd"]
        assert item[name]
        assert text.startswith(item[name])
        return text

    async def read_all_pages(tool, name, **arguments):
        found, page = [], {"next_offset": 0}
        while "next_offset" in page:
            page = await client.tool(tool, offset=page["next_offset"], **arguments)
            assert client.result_bytes <= budget
            found += [
                await full_text(message, "content", "memory_messages") for message in page[name]
            ]
        return found

    assert await read_all_pages("memory_session_history", "messages", session_id=session) == texts
    recalled = await read_all_pages(
        "memory_recall", "results", query="heron", user_id="ann", top_k=50
    )
    assert sorted(recalled) == sorted(texts)
    summary = await client.tool("memory_summarize", session_id=session)
    assert client.result_bytes <= budget
    assert "heron 30" in await full_text(summary, "summary", "memory_summaries")


REQUIRED_GRANTS = {
    "session": {"write sessions"},
    "message": {"read sessions", "write messages"},
    "history": {"read messages"},
    "recall": {"read messages"},
    "sessions": {"read sessions", "read messages"},
    "summarize": {"read sessions", "read messages", "write summaries"},
}


async def test_each_route_needs_its_grants_and_no_others(start):
    admin = await log_in(await start(**AUTH))
    ann, session_fields = await register(admin), {"sessionId": await start_session(admin)}
    await add_message(admin, session_fields["sessionId"], "a")
    bodies = {
        "session": {"userId": "ann"},
        "message": session_fields | {"role": "user", "content": "a"},
        "recall": {"query": "a"},
        "sessions": {},
    }
    for route, needs in REQUIRED_GRANTS.items():
        for missing in (None, *needs):
            for name in ("sessions", "messages", "summaries"):
                grant = {verb: f"{verb} {name}" in needs - {missing} for verb in ("read", "write")}
                await admin.ok(
                    "auth/permissions", username="ann", collection=f"memory_{name}", **grant
                )
            response = await ann.rest(f"memory/{route}", bodies.get(route, session_fields))
            assert response.status == (403 if missing else 200), (route, missing)
