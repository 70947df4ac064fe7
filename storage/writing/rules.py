"""What a collection asks of the writes to it: meta that fits a schema, and a bounded history."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from storage.engines.engine import Reader, in_chunks, marks
from storage.writing import meta_schemas
from storage.writing.meta_schemas import MetaSchema


class Rules(NamedTuple):
    """By collection. One that has no such rule is not listed."""

    schemas: dict[str, MetaSchema]
    max_revisions: dict[str, int]


async def with_head(database: Reader, collections: Iterable[str]) -> tuple[Rules, int]:
    """The rules come in the call that a commit makes anyway, so having none costs nothing."""
    rules, rows = Rules({}, {}), []
    for chunk in in_chunks(list(collections) or [""]):
        rows += await database.fetch(
            f"""SELECT head, collection, meta_schema, max_revisions
            FROM store LEFT JOIN collection_setup ON collection IN ({marks(chunk)})""",
            chunk,
        )
    for _, collection, schema, max_revisions in rows:
        if schema is not None:  # Its patterns may have yet to be compiled.
            rules.schemas[collection] = await asyncio.to_thread(meta_schemas.parse, schema)
        if max_revisions:
            rules.max_revisions[collection] = max_revisions
    return rules, int(rows[0][0])
