from tests.support.storage import query
from tests.support.waiting import eventually


async def test_old_events_expire_while_the_log_is_off(start, clock, tmp_path):
    client = await start(audit_enabled=True)
    await client.add("old.md")
    clock[0] += 60 * 86400
    await client.add("recent.md")
    await client.stop()
    clock[0] += 60 * 86400

    await start(audit_enabled=False)

    stored = tmp_path / "test.db", "SELECT key FROM audit_events"
    await eventually(lambda: query(*stored) == [("recent.md",)])
