"""Replicas re-derive stale documents once between them, and all of them serve the result."""

import asyncio

from tests.support.links import NOTES, add_all, links
from tests.support.postgres import query_postgres
from tests.support.waiting import eventually

TEXTS = {f"{n}.md": f'+++\nstate = "draft"\n+++\n[x](/hub/) #tag{n}' for n in range(300)}
TABLES = ("documents", "revisions", "document_meta", "links", "link_names", "changes")
AS_AN_OLDER_PARSER_LEFT_IT = (
    "UPDATE revisions SET heading = NULL, front_meta = '{}', text_tags = NULL",
    *(f"DELETE FROM {table}" for table in ("document_meta", "links", "link_names", "models")),
)


async def test_two_replicas_that_start_together_leave_the_tables_as_writes_would(replica, postgres):
    def dump():
        tables = query_postgres(postgres.url(), *(f"SELECT * FROM {name}" for name in TABLES))
        return list(map(sorted, tables))

    await add_all(await replica(), TEXTS | {"hub/index.md": ""})
    fresh = await asyncio.to_thread(dump)
    await asyncio.to_thread(query_postgres, postgres.url(), *AS_AN_OLDER_PARSER_LEFT_IT)

    async def start_and_query():
        client = await replica()
        found = await links(client, "hub/index.md", kind="backlinks", offset=len(TEXTS) - 1)
        assert len(found["backlinks"]) == 1
        assert len(await client.ok("search", **NOTES, filterMeta={"tags": "tag299"})) == 1
        await eventually(lambda: client.ok("stats"), lambda stats: not stats.get("staleDocuments"))

    await asyncio.gather(start_and_query(), start_and_query())
    assert await asyncio.to_thread(dump) == fresh
