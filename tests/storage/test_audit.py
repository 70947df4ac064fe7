"""The bounds of the audit log: its caps, its retention and its buffer."""

import pytest

from storage import audit
from storage.audit import AuditEvent, AuditQuery, pack_hits
from storage.errors import Unavailable
from storage.store import Store, StoreOptions
from tests.support.postgres import url_for


def open_store(folder, **options):
    return Store.open(path := folder / "a.db", StoreOptions(**options), url=url_for(path))


async def find(store, **conditions):
    return [event for _, event in await store.audit.find(AuditQuery(**conditions), 1000)]


async def test_a_flood_pushes_out_only_its_own_category(tmp_path):
    kept = [
        AuditEvent("account.register", "admin"),
        AuditEvent("write.add_document", "ann"),
        AuditEvent("read.get_document", "ann", error="forbidden"),
    ]
    async with open_store(tmp_path, audit_max_events=200) as store:
        for event in kept:
            store.audit.record(event)
        for number in range(450):
            store.audit.record(AuditEvent("auth.missing", error="unauthorized"))
            store.audit.record(AuditEvent("account.register_client", transport="oauth"))
            store.audit.record(AuditEvent("read.get_document", "bob", key=str(number)))
        found = await find(store)
    assert found[:-4:-1] == kept
    assert [int(event.key) for event in found if event.key] == list(range(449, 249, -1))
    assert len(found) == len(kept) + 200 + 20


async def test_events_past_their_retention_are_hidden_and_then_deleted(tmp_path):
    now = 1.8e9
    async with open_store(tmp_path, audit_retention=100, clock=lambda: now) as store:
        for key in ("old", "new"):
            store.audit.record(AuditEvent("read.get_document", key=key))
            now += 60
        assert [event.key for event in await find(store)] == ["new"]
        await store.audit.expire()
        assert await store.reader.fetch("SELECT key FROM audit_events") == [("new",)]


async def test_events_wait_in_a_bounded_buffer_while_writes_fail(tmp_path, monkeypatch):
    monkeypatch.setattr(audit, "_FLUSH_EVENTS", 2)
    monkeypatch.setattr(audit, "_MAX_BUFFERED_EVENTS", 5)
    async with open_store(tmp_path) as store:
        rename = "ALTER TABLE {} RENAME TO {}".format
        await store.writer.run(lambda each: each.execute(rename("audit_events", "away")))
        for _ in range(8):
            store.audit.record(AuditEvent("auth.missing", error="unauthorized"))
        store.audit.record(AuditEvent("account.register", "admin"))
        with pytest.raises(Unavailable):
            await store.audit.flush()
        await store.writer.run(lambda each: each.execute(rename("away", "audit_events")))
        assert (len(await find(store)), store.audit.dropped) == (6, 3)


async def test_a_key_matches_only_a_whole_hit(tmp_path):
    hits = ['a","b', "line\nbreak", "dir/c.md"]
    async with open_store(tmp_path) as store:
        store.audit.record(AuditEvent("search.grep_documents", hits=pack_hits(hits)))
        for key in (*hits, "a", "b", "line", "c.md"):
            assert len(await find(store, key=key)) == (key in hits), key
