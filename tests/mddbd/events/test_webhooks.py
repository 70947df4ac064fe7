"""Webhook delivery. Every URL that is posted to belongs to a receiver that the test starts."""

import base64
import hmac
from collections import Counter

import pytest

from mddbd.workers.webhooks import MAX_TEXT_BYTES
from tests.support.accounts import AUTH, log_in
from tests.support.events import (
    DOCUMENT_EVENTS,
    WebhookReceiver,
    grant,
    register_with_grant,
    wait_for_webhook,
)

KEY = b"k" * 32
SECRET = "whsec_" + base64.b64encode(KEY).decode()
SETTINGS = {"outbound_allowlist": "127.0.0.1", "webhook_backoff": 0.01, "mcp_toolsets": "all"}


@pytest.fixture(autouse=True)
def save_progress_quickly(monkeypatch):
    monkeypatch.setattr("mddbd.workers.webhooks._SAVE_SECONDS", 0.01)


@pytest.fixture
def receiver(aiohttp_server):
    return lambda status=200: WebhookReceiver(status).serve(aiohttp_server)


@pytest.fixture
async def client(start):
    return await start(**SETTINGS)


async def test_subscribed_events_are_posted_signed_and_with_their_document(client, start, receiver):
    guest, hook = await start(), await receiver()
    await client.add("earlier.md")
    subscription = {"collection": "notes", "events": ["doc.added", "doc.deleted"]}
    webhook = await guest.ok("webhooks", url=hook.url, secret=SECRET, **subscription)
    await client.add(collection="other")
    await client.add(text="first")
    await client.add(text="second")
    await guest.ok("delete", collection="notes", key="a.md")
    added = await hook.next()
    assert (added["event"], added["document"]["contentMd"]) == ("doc.added", "first")
    headers = hook.headers
    assert (headers["X-MDDB-Event"], headers["X-MDDB-Webhook-ID"]) == ("doc.added", webhook["id"])
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + hook.body
    digest = base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
    assert headers["webhook-signature"] == f"v1,{digest}"
    deleted = await hook.next()
    assert (deleted["event"], "document" in deleted) == ("doc.deleted", False)
    shown = await wait_for_webhook(guest, position=5, state="active", signed=True)
    assert SECRET[6:] not in str([webhook, shown, await client.tool("list_webhooks")])


@pytest.mark.parametrize("status", [500, 307])
async def test_a_failure_is_shown_and_retried_and_order_is_kept(client, receiver, status):
    hook = await receiver(status)
    await client.ok("webhooks", url=hook.url, events=DOCUMENT_EVENTS)
    for key in "abc":
        await client.add(key)
    assert len({(await hook.attempt())["webhook-id"] for _ in range(3)}) == 1
    await wait_for_webhook(client, state="retrying", lastError=f"the receiver answered {status}")
    metrics = (await client.send("GET", f"{client.rest_url}/metrics")).body
    assert b"mddb_webhooks_total 1.0\n" in metrics
    assert b"mddb_webhooks_stalled 1.0\n" in metrics
    hook.status = 200
    assert [(await hook.next())["key"] for _ in "abc"] == [*"abc"]
    await wait_for_webhook(client, state="active", failures=0)


async def test_an_event_that_is_always_rejected_becomes_a_gap(client, receiver, monkeypatch):
    monkeypatch.setattr("mddbd.workers.webhooks.MAX_REJECTIONS", 3)
    hook = await receiver(lambda body: 422 if b"poison" in body else 200)
    await client.ok("webhooks", url=hook.url, events=DOCUMENT_EVENTS)
    for key in ("poison", "poison too", "sound"):
        await client.add(key)
    events = [await hook.next() for _ in range(3)]
    assert [(event["event"], event["position"]) for event in events] == [
        ("gap", 1),
        ("gap", 2),
        ("doc.added", 3),
    ]
    ids = [(await hook.attempt())["webhook-id"] for _ in range(9)]
    assert list(Counter(ids).values()) == [3, 1, 3, 1, 1]
    assert "position 2 is skipped" in (await wait_for_webhook(client, position=3))["lastError"]


@pytest.mark.parametrize(
    "status", [400, lambda body: 200 if b'"gap"' in body else 500], ids=["all", "server error"]
)
async def test_a_broken_receiver_loses_no_event(client, receiver, monkeypatch, status):
    monkeypatch.setattr("mddbd.workers.webhooks.MAX_REJECTIONS", 2)
    hook = await receiver(status)
    await client.ok("webhooks", url=hook.url, events=DOCUMENT_EVENTS)
    await client.add()
    for _ in range(4):
        await hook.attempt()
    hook.status = lambda body: 400 if b'"gap"' in body else 200
    assert (await hook.next())["key"] == "a.md"


async def test_a_text_too_large_for_the_receiver_is_left_out(client, receiver):
    hook = await receiver(lambda body: 413 if len(body) > 2000 else 200)
    await client.ok("webhooks", url=hook.url, events=DOCUMENT_EVENTS)
    await client.add("long.md", "x" * 2000)
    await client.add("short.md", "x")
    long, short = await hook.next(), await hook.next()
    assert (long["key"], long["truncated"], "contentMd" in long["document"]) == ("long.md", 1, 0)
    assert short["document"]["contentMd"] == "x"


async def test_a_receiver_that_hangs_delays_no_other(start, receiver):
    client = await start(**SETTINGS, webhook_timeout="1h")
    stuck, healthy = await receiver(None), await receiver()
    for hook in (stuck, healthy):
        await client.ok("webhooks", url=hook.url, events=DOCUMENT_EVENTS)
    await client.add("a")
    await stuck.attempt()
    await client.add("b")
    assert [(await healthy.next())["key"] for _ in "ab"] == [*"ab"]


async def test_a_receiver_that_hangs_times_out(start, receiver):
    client = await start(**SETTINGS, webhook_timeout=0.05)
    await client.ok("webhooks", url=(await receiver(None)).url, events=DOCUMENT_EVENTS)
    await client.add()
    await wait_for_webhook(client, lastError="the receiver did not answer within 0.05 s")


async def test_a_restore_is_a_gap_and_replays_nothing(client, receiver):
    await client.add("kept.md")
    await client.ok("backup", to="one.db")
    hook = await receiver()
    await client.ok("webhooks", url=hook.url, events=["doc.added"], collection="notes")
    await client.ok("restore", **{"from": "one.db"})
    await client.add("new.md")
    assert (await hook.next())["event"] == "gap"
    assert (await hook.next())["key"] == "new.md"


async def test_a_late_event_has_its_own_revision_unless_that_is_erased_or_huge(client, receiver):
    hook = await receiver(503)
    await client.ok("webhooks", url=hook.url, events=["doc.added"])
    await client.add("first.md")
    await client.add("erased.md")
    await client.add("moved.md")
    await client.add("huge.md", "x" * (MAX_TEXT_BYTES + 1))
    await client.ok("delete", collection="notes", key="erased.md", purge=True)
    await client.ok("move", collection="notes", key="moved.md", newKey="elsewhere.md")
    hook.status = 200
    _, erased, moved, huge = [await hook.next() for _ in range(4)]
    assert "document" not in erased
    assert moved["document"]["id"] == "notes|moved.md|en"
    assert (huge["truncated"], "contentMd" in huge["document"]) == (True, False)


async def test_a_deleted_webhook_receives_no_more_events(client, receiver):
    gone, kept = await receiver(), await receiver()
    webhook = await client.tool("register_webhook", url=gone.url, events=DOCUMENT_EVENTS)
    await client.ok("webhooks", url=kept.url, events=DOCUMENT_EVENTS)
    assert await client.tool("delete_webhook", id=webhook["id"]) == {
        "status": "deleted",
        "id": webhook["id"],
    }
    await client.add()
    await wait_for_webhook(client, position=1)
    assert gone.attempts.empty()
    assert (await client.ok("webhooks/delete", id=webhook["id"]))["warnings"]


async def test_nothing_is_sent_without_the_grant_or_the_user(start, receiver):
    admin, hook = await log_in(await start(**AUTH, **SETTINGS)), await receiver()
    ann, bob = [
        await register_with_grant(admin, name, read=True, write=True) for name in ("ann", "bob")
    ]
    await grant(admin, "ann", "*", write=True)
    assert (await ann.rest("webhooks", {"url": hook.url, "events": DOCUMENT_EVENTS})).status == 403
    webhook = await ann.ok("webhooks", url=hook.url, events=DOCUMENT_EVENTS, collection="notes")
    assert await bob.ok("webhooks") == []
    assert (await bob.ok("webhooks/delete", id=webhook["id"]))["warnings"]

    await grant(admin, "ann", read=False)
    await admin.add("held.md")
    assert (
        "no longer has read access" in (await wait_for_webhook(ann, state="suspended"))["lastError"]
    )
    assert hook.attempts.empty()
    await admin.ok("auth/password", username="ann", password="battery staple")
    await grant(admin, "ann", read=True)
    assert (await hook.next())["key"] == "held.md"
    await wait_for_webhook(admin, state="active")

    assert (await admin.rest("auth/users/ann", method="DELETE")).status == 200
    await admin.add("never.md")
    await wait_for_webhook(admin, state="suspended")
    assert hook.accepted.empty()


async def test_the_webhook_of_an_api_key_does_not_outlive_it(start, receiver):
    admin, hook = await log_in(await start(**AUTH, **SETTINGS)), await receiver()
    ann = await register_with_grant(admin, "ann", read=True, write=True)
    key = await ann.ok("auth/api-key", description="script")
    await ann.using(key["key"]).ok(
        "webhooks", url=hook.url, events=DOCUMENT_EVENTS, collection="notes"
    )
    await admin.add("told.md")
    assert (await hook.next())["key"] == "told.md"
    await wait_for_webhook(ann, createdBy="ann")
    await ann.rest(f"auth/api-keys/{key['keyHash']}", method="DELETE")
    await admin.add("never.md")
    await wait_for_webhook(admin, state="suspended")
    assert hook.accepted.empty()


async def test_the_webhook_of_an_mcp_key_is_suspended_when_the_key_is_disabled(start, receiver):
    admin, hook = await log_in(await start(**AUTH, **SETTINGS)), await receiver()
    key = (await admin.rest("mcp/keys", {"name": "bot", "collections": ["notes"]})).json["key"]
    await admin.using(key).ok("webhooks", url=hook.url, events=DOCUMENT_EVENTS, collection="notes")
    await admin.add("told.md")
    assert (await hook.next())["key"] == "told.md"
    await admin.ok("mcp/keys/disable", key=key)
    await admin.add("never.md")
    await wait_for_webhook(admin, state="suspended", createdBy="key:bot")
    assert hook.accepted.empty()


@pytest.mark.parametrize(
    ("fields", "status", "named"),
    [
        ({"url": "ftp://a.invalid/"}, 400, "http://"),
        ({"url": "http://a.invalid:port/"}, 400, "http://"),
        ({"url": "http://a.invalid/a b"}, 400, "no spaces"),
        ({"url": "http://me:hunter2€@a.invalid/"}, 400, "Latin-1"),
        ({"url": "http://me%3A:hunter2@a.invalid/"}, 400, "no colon"),
        ({"url": "http://127.0.0.1/"}, 403, "MDDB_OUTBOUND_ALLOWLIST"),
        ({"url": "http://LOCALHOST/"}, 403, "MDDB_OUTBOUND_ALLOWLIST"),
        ({"events": ["doc.add"]}, 400, "doc.added"),
        ({"events": []}, 400, "events"),
        ({"secret": "hunter2"}, 400, "openssl rand"),
    ],
)
async def test_an_undeliverable_webhook_is_refused(start, fields, status, named):
    client = await start(webhook_delivery=False)
    response = await client.rest(
        "webhooks", {"url": "http://a.invalid/", "events": DOCUMENT_EVENTS} | fields
    )
    assert (response.status, named in response.json["error"]) == (status, True)
    assert b"hunter2" not in response.body


@pytest.mark.parametrize("login", ["me:hunter2", ":hunter2", "hunter2", "hunter2:"])
async def test_registration_warns_hides_the_password_and_enforces_the_limit(start, login):
    client = await start(webhook_delivery=False, max_webhooks=1)
    fields = {"url": f"http://{login}@a.invalid/", "events": ["ops.disk_usage_high"]}
    webhook = await client.ok("webhooks", **fields)
    assert "hunter2" not in webhook["url"]
    never, off = webhook["warnings"]
    assert never.startswith("ops.disk_usage_high is never sent")
    assert "MDDB_WEBHOOK_DELIVERY" in off
    assert "MDDB_MAX_WEBHOOKS" in (await client.rest("webhooks", fields)).json["error"]
