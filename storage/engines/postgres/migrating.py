"""Creating or upgrading the tables, once however many replicas start together."""

import asyncpg

from storage.engines.postgres.connection import Connection, lock_key
from storage.engines.schema import MIGRATIONS, for_postgres
from storage.errors import Unavailable

OLDEST_SERVER = 15

_FORMAT = "mddbd_format"


async def migrate(connection: Connection) -> str:
    """Returns the name of the schema, which is the first of the search path."""
    schema = await _usable_schema(connection)
    await connection.execute(f"BEGIN; SELECT pg_advisory_xact_lock({lock_key(schema, _FORMAT)})")
    if (version := await _format_of(connection)) > len(MIGRATIONS):
        raise Unavailable(
            f"the tables in PostgreSQL were written by a newer release of mddbd, in format "
            f"{version}, and this one reads formats up to {len(MIGRATIONS)}: upgrade mddbd"
        )
    if version < len(MIGRATIONS):
        await _upgrade(connection, version, schema)
    await connection.execute("COMMIT")
    return schema


async def _usable_schema(connection: Connection) -> str:
    [(schema, encoding, release)] = await connection.fetch(
        """SELECT current_schema(), current_setting('server_encoding'),
        CAST(current_setting('server_version_num') AS int) / 10000"""
    )
    if release < OLDEST_SERVER:
        raise Unavailable(f"PostgreSQL is of release {release}: {OLDEST_SERVER} is the oldest")
    if encoding != "UTF8":
        raise Unavailable(f"PostgreSQL's database is in {encoding}: create one with ENCODING UTF8")
    if schema is None:
        raise Unavailable("no schema of the search_path is open to PostgreSQL's user: create one")
    return str(schema)


async def _format_of(connection: Connection) -> int:
    """0 if there are no tables of ours."""
    if not await connection.fetch(
        f"SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = '{_FORMAT}'"
    ):
        return 0
    [(version,)] = await connection.fetch(f"SELECT max(version) FROM {_FORMAT}")
    return int(version)


async def _upgrade(connection: Connection, version: int, schema: str) -> None:
    statements = (
        f"CREATE TABLE IF NOT EXISTS {_FORMAT} (version int PRIMARY KEY)",
        *for_postgres(MIGRATIONS[version:]),
        f"INSERT INTO {_FORMAT} VALUES ({len(MIGRATIONS)})",
    )
    try:
        await connection.execute(";".join(statements))
    except Unavailable as failure:
        if isinstance(failure.__cause__, asyncpg.DuplicateTableError):
            raise Unavailable(
                f"another program has tables in PostgreSQL's schema {schema!r} "
                f"({failure.__cause__}): give mddbd a database or a schema of its own"
            ) from None
        raise
