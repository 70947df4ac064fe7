"""Replicas share one audit log and one backup schedule."""

import asyncio

from storage.audit import AuditLog
from tests.support.accounts import AUTH, log_in
from tests.support.postgres import query_postgres
from tests.support.waiting import eventually


async def test_a_query_has_the_events_of_every_replica(replica, postgres, monkeypatch):
    wait = AuditLog._wait_for_replicas

    async def wait_as_long_as_the_commit_takes(log):
        await wait(log)
        saved = "SELECT 1 FROM audit_events WHERE action = 'read.get_documents'"
        await eventually(lambda: asyncio.to_thread(query_postgres, postgres.url(), saved), any)

    monkeypatch.setattr(AuditLog, "_wait_for_replicas", wait_as_long_as_the_commit_takes)
    first, second = [await log_in(await replica(**AUTH)) for _ in range(2)]
    await first.ok(
        "add-batch", collection="notes", documents=[{"key": f"{n}.md"} for n in range(150)]
    )
    await second.ok("search", collection="notes", keyPrefix="7.md")
    await first.ok("get", collection="notes", key="7.md")
    page = (await second.rest("audit?key=7.md&limit=2")).json
    rest = (await first.rest(f"audit?key=7.md&cursor={page['nextCursor']}")).json
    actions = [event["action"] for event in page["events"] + rest["events"]]
    assert actions == ["read.get_documents", "search.search_documents", "write./v1/add-batch"]


async def test_one_replica_makes_the_scheduled_backup_and_all_report_it(replica):
    clients = [await replica(backup_interval="1h") for _ in range(2)]
    await eventually(lambda: clients[1].ok("health"), lambda found: "lastBackupAgeSeconds" in found)
    await clients[0].stop()
    await clients[1].ok("backup", to="mine.db")
    assert (await clients[1].ok("backups"))["total"] == 2
