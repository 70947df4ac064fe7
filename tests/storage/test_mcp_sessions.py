"""The limits on stored sessions. Their use is tested in tests/replicas."""

import pytest

from storage import mcp_sessions
from storage.errors import Overloaded
from storage.mcp_sessions import SubscriptionLimits

LIMITS = SubscriptionLimits(per_session=2, total=3)
TABLES = ("mcp_sessions", "mcp_subscriptions", "mcp_messages")


@pytest.fixture
async def sessions(store, clock):
    for name, seconds in (("brief", 10), ("lasting", 1000)):
        await store.mcp_sessions.open(name, "ann", "{}", clock.now + seconds, limit=2)
    return store.mcp_sessions


async def counts(store):
    return [(await store.reader.fetch(f"SELECT count(*) FROM {table}"))[0][0] for table in TABLES]


async def test_subscriptions_are_bounded_for_each_session_and_for_all(sessions):
    long = "".join(chr(0x4E00 + index * 7919 % 20_000) for index in range(8192))
    for name, uri in (("brief", "a"), ("brief", long), ("brief", "a"), ("lasting", "a")):
        await sessions.update(name, "subscribe", uri, LIMITS)

    with pytest.raises(Overloaded, match="the client is at the limit of 2"):
        await sessions.update("brief", "subscribe", "c", LIMITS)
    with pytest.raises(Overloaded, match="the server is at the limit of 3"):
        await sessions.update("lasting", "subscribe", "c", LIMITS)
    assert (await sessions.load("brief", 0)).subscriptions.keys() == {"a", long}


async def test_only_the_newest_messages_are_kept(sessions, clock, monkeypatch):
    monkeypatch.setattr(mcp_sessions, "_MAX_MESSAGES", 2)

    for message in "abc":
        clock.now += 1
        await sessions.update("lasting", "message", message, LIMITS)

    assert (await sessions.load("lasting", 0)).messages == ["b", "c"]
    assert (await sessions.load("lasting", 3)).messages == ["c"]


async def test_an_expired_session_stays_ended_and_is_swept_away(sessions, store, clock):
    for name in ("brief", "lasting"):
        await sessions.update(name, "subscribe", "a", LIMITS)
        await sessions.update(name, "message", "hello", LIMITS)

    clock.now += 100
    await sessions.renew(["brief"], clock.now + 100)
    await sessions.update("brief", "subscribe", "b", LIMITS)

    assert (await sessions.get_versions(["brief", "lasting"])).keys() == {"lasting"}
    assert await sessions.load("brief", 0) is None
    await store.sweep()
    assert await counts(store) == [1, 1, 0]
