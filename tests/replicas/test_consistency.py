"""A write that one replica has acknowledged is visible on every other."""

import asyncio

import aiohttp
import pytest

from tests.support.accounts import AUTH, log_in
from tests.support.events import DOCUMENT_EVENTS, WebhookReceiver, following
from tests.support.fulltext import paused_rebuilds
from tests.support.postgres import query_postgres
from tests.support.searching import search_notes
from tests.support.waiting import eventually


@pytest.fixture(params=["notified", "not notified"])
def notification(request, postgres, monkeypatch):
    if request.param == "not notified":
        monkeypatch.setattr("storage.db.postgres.coordinator.Coordinator.notify_sql", "SELECT 1")


@pytest.mark.usefixtures("notification")
async def test_the_next_search_anywhere_finds_a_write(replica):
    one, two = await replica(), await replica()
    for n in range(10):
        one, two = two, one
        await one.add(text=f"word{n}x")
        assert (
            await search_notes(two, f"word{n}x"),
            await search_notes(two, f"word{n - 1}x"),
        ) == (["a.md"], [])

    documents = [{"key": f"{n:03}", "contentMd": "many"} for n in range(300)]
    await one.ok("add-batch", collection="notes", documents=documents)
    assert len(await search_notes(two, "many")) == 300


@pytest.mark.usefixtures("notification")
async def test_a_stream_has_every_change_in_order_and_resumes_elsewhere(replica):
    replicas = [await replica() for _ in range(3)]
    async with following(replicas[0]) as stream:
        added = await asyncio.gather(*(replicas[n % 3].add(f"{n}.md") for n in range(60)))
        events = [await stream.next() for _ in range(30)]
    async with following(replicas[1], stream.last_id) as stream:
        events += [await stream.next() for _ in range(30)]

    in_order = sorted(added, key=lambda document: document["revision"])
    assert [event["key"] for event in events] == [document["key"] for document in in_order]


async def test_no_edit_is_lost_or_refused(replica):
    replicas = [await replica() for _ in range(3)]
    await replicas[0].add(text="")

    def append(n):
        edits = [{"action": "append", "text": f"{n}\n"}]
        return replicas[n % 3].ok("edit", collection="notes", key="a.md", edits=edits)

    await asyncio.gather(*map(append, range(45)))

    text = (await replicas[1].ok("get", collection="notes", key="a.md"))["contentMd"]
    assert sorted(map(int, text.split())) == list(range(45))


async def test_synonyms_apply_at_once_on_every_replica(replica):
    one, two = await replica(), await replica()
    await one.add(text="automobile")
    assert await search_notes(two, "car") == []
    await one.ok("synonyms", collection="notes", term="car", synonyms=["automobile"])
    assert await search_notes(two, "car") == ["a.md"]


async def test_a_token_that_is_signed_out_is_refused_and_cut_off_everywhere(replica):
    one, two = await asyncio.gather(replica(**AUTH), replica(**AUTH))
    here = await log_in(one)
    there = two.using(here.headers["Authorization"].split()[1])

    async with following(there) as stream:
        await here.rest("auth/logout", method="POST")
        assert (await there.rest("stats")).status == 401
        with pytest.raises(aiohttp.ClientError):
            await stream.response.content.read()


async def test_a_revoked_key_is_refused_and_cut_off_everywhere(replica):
    one, two = await asyncio.gather(replica(**AUTH), replica(**AUTH))
    admin = await log_in(one)
    key = (await admin.rest("auth/api-key", {"description": "agent"})).json
    agent = two.using(key["key"])

    async with following(agent) as stream:
        [listed] = (await admin.ok("auth/api-keys"))["keys"]
        await admin.rest(f"auth/api-keys/{listed['keyHash']}", method="DELETE")
        assert (await agent.rest("stats")).status == 401
        with pytest.raises(aiohttp.ClientError):
            await stream.response.content.read()


async def test_one_replica_delivers_webhooks_and_another_takes_over(replica, aiohttp_server):
    receiver = await WebhookReceiver(200).serve(aiohttp_server)
    first = await replica(outbound_allow_private=True)
    await first.rest("webhooks", {"url": receiver.url, "events": DOCUMENT_EVENTS})
    await first.add("first")
    assert (await receiver.next())["key"] == "first"

    second = await replica(outbound_allow_private=True)
    for key in "abc":
        await second.add(key)
    assert [(await receiver.next())["key"] for _ in "abc"] == list("abc")

    await first.stop()
    await second.add("last")
    while (key := (await receiver.next())["key"]) != "last":
        assert key == "c"  # At least once.


async def test_another_replica_takes_over_the_expiry_sweep(replica, postgres):
    first, second = await replica(), await replica()
    await second.add(ttl=1000)
    async with following(second) as stream:
        await asyncio.to_thread(
            query_postgres, postgres.url(), "UPDATE documents SET expires_at = 1"
        )
        await first.stop()
        assert (await stream.next())["event"] == "doc.deleted"


async def test_a_new_replica_is_ready_once_it_has_its_index(replica):
    documents = [{"key": str(n), "contentMd": "text"} for n in range(300)]
    await (await replica()).ok("add-batch", collection="notes", documents=documents)

    with paused_rebuilds():
        new = await replica(waits=False)
        assert (response := await new.rest("health")).status == 503
    assert response.json["status"] == "warming_up"
    await eventually(lambda: new.rest("health"), lambda response: response.status == 200)
    assert (await new.ok("stats"))["indexQueue"]["queueLen"] == 0
