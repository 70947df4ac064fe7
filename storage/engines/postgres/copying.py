"""PostgreSQL at either end of a copy."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from storage.engines.bulk import Destination, Source
from storage.engines.engine import STANDING_DUTY, Reader
from storage.engines.postgres.connection import connect, lock_key
from storage.engines.postgres.migrating import migrate
from storage.engines.postgres.whole import PATIENTLY, WholeTables, frozen
from storage.errors import Conflict


@asynccontextmanager
async def source(url: str) -> AsyncIterator[Source]:
    async with frozen(connect(url)) as snapshot:
        yield Source(snapshot, await _is_in_use(snapshot))


@asynccontextmanager
async def target(url: str) -> AsyncIterator[Destination]:
    raw = await connect(url)
    try:
        await migrate(tables := WholeTables(raw))
        await tables.execute(f"BEGIN; {PATIENTLY}")
        # A replica would go on with the secret and the index of the empty database.
        if await _is_in_use(tables):
            raise Conflict("the target is in use: stop its replicas first")
        await tables.execute("LOCK TABLE store")  # One that starts now waits for the whole copy.
        yield tables
        await tables.execute("COMMIT")
    finally:
        raw.terminate()


async def _is_in_use(database: Reader) -> bool:
    [(schema,)] = await database.fetch("SELECT current_schema()")
    key = lock_key(schema, STANDING_DUTY)
    [(is_free,)] = await database.fetch(
        f"""SELECT CASE WHEN pg_try_advisory_lock_shared({key})
        THEN pg_advisory_unlock_shared({key}) ELSE false END"""
    )
    return not is_free
