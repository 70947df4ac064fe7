"""A long transaction reports progress, so that a restore or a bulk write does not look stuck."""

import pytest

from storage.supervisor import Watchdog

LONG = """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
SELECT count(*) FROM n"""


async def count_heartbeats(store, sql):
    async def work(transaction):
        watchdog = Watchdog("test")
        with watchdog:
            await transaction.fetch(sql)
        return watchdog._heartbeats

    return await store.writer.run(work)


@pytest.mark.sqlite_only("PostgreSQL reports nothing during a statement")
async def test_sqlite_reports_progress_for_each_statement_and_within_a_long_one(store):
    assert await count_heartbeats(store, LONG) > await count_heartbeats(store, "SELECT 1") > 0
