"""A connection on which PostgreSQL takes and gives the same values as SQLite.

PostgreSQL's errors, as the store's failures. No message names a host, a user or a password.

Creating or upgrading the tables, once however many replicas start together.
"""

import asyncio
import hashlib
import os
import secrets
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from functools import lru_cache
from typing import TYPE_CHECKING, TypeAlias
from urllib.parse import urlsplit

import asyncpg
from asyncpg.connect_utils import SessionAttribute

from storage.concurrency import wait_any
from storage.db.engine import Parameters, Row
from storage.db.postgres.urls import ConnectOptions, parse_url
from storage.db.schema import MIGRATIONS, for_postgres
from storage.errors import Failure, TooLarge, Unavailable, Unreachable

if TYPE_CHECKING:
    from asyncpg.pool import PoolConnectionProxy


PATIENCE_SECONDS = 5
"""A server that takes longer to connect, or to answer the lifeline, counts as gone."""

_LOST = "the connection was lost"
_REASONS: dict[type[Exception], str] = {
    TimeoutError: f"it gave no answer within {PATIENCE_SECONDS} seconds",
    socket.gaierror: "its host's name is not known",
    ssl.SSLError: "its TLS does not meet the URL's sslmode",
    asyncpg.InvalidAuthorizationSpecificationError: "it refuses the URL's user or password",
    asyncpg.InvalidCatalogNameError: "it has no database of the URL's name",
    asyncpg.TooManyConnectionsError: "it has no connection to spare (max_connections)",
    asyncpg.TargetServerAttributeNotMatched: "only a standby answers",
    asyncpg.QueryCanceledError: "it cancelled the statement",
    asyncpg.OperatorInterventionError: "it is starting or stopping",
    asyncpg.IdleInTransactionSessionTimeoutError: _LOST,
    asyncpg.PostgresConnectionError: _LOST,
    asyncpg.InternalClientError: _LOST,
    asyncpg.InterfaceError: _LOST,
}
_FAULTS_OF_THE_SERVER: tuple[type[Exception], ...] = (OSError, asyncpg.PostgresError, *_REASONS)
_FAULTS_OF_OURS = (asyncpg.DataError, asyncpg.IntegrityConstraintViolationError, ValueError)


@contextmanager
def explaining_failure() -> Iterator[None]:
    try:
        yield
    except _FAULTS_OF_OURS:
        raise
    except _FAULTS_OF_THE_SERVER as error:
        raise _failure_of(error) from error


def unreachable(reason: str = _LOST) -> Unreachable:
    return Unreachable(f"PostgreSQL cannot be reached: {reason}", retry_after=1)


def _failure_of(error: Exception) -> Failure:
    for kind, reason in _REASONS.items():
        if isinstance(error, kind):
            return unreachable(reason)
    if isinstance(error, OSError):
        return unreachable(os.strerror(error.errno).lower() if error.errno else "no host answers")
    if isinstance(error, asyncpg.ProgramLimitExceededError):
        return TooLarge("a name is too long for PostgreSQL to index: shorten it")
    # The rest of its text may quote a row.
    return Unavailable(f"PostgreSQL refuses: {str(error).splitlines()[0]}")


Raw: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

# Not as parameters of the connection, most of which PgBouncer refuses.
_SETTINGS = """
    SET jit = off; -- Compiling takes longer than any statement of ours.
    SET idle_in_transaction_session_timeout = '30s'; -- In case one connection alone is cut off.
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off';"""
_CACHED_STATEMENT_LENGTH = 4000


class Connection:
    def __init__(self, raw: "Raw | PoolConnectionProxy[asyncpg.Record]") -> None:
        self.raw = raw

    async def fetch(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        with explaining_failure():
            return list(map(tuple, await self.raw.fetch(_numbered(sql), *parameters)))

    async def execute(self, sql: str, parameters: Parameters = ()) -> None:
        """Without parameters, it takes several statements in one round trip."""
        with explaining_failure():
            await self.raw.execute(_numbered(sql), *parameters)

    async def execute_many(self, sql: str, rows: Sequence[Parameters]) -> None:
        if rows:
            with explaining_failure():
                await self.raw.executemany(_numbered(sql), rows)


async def connect(url: str) -> Raw:
    return (await find_primary(url))[0]


async def find_primary(url: str) -> tuple[Raw, str]:
    """Also its own URL. asyncpg would spend all its time on a first host that is silent."""
    hosts = urlsplit(url).netloc.rpartition("@")[2]
    start = url.index("://") + len("://") + len(urlsplit(url).netloc) - len(hosts)
    *earlier, last = (url[:start] + each + url[start + len(hosts) :] for each in hosts.split(","))
    for candidate in earlier:
        with suppress(Unreachable):
            return await connect_as("mddbd", candidate, checks_pooler=True), candidate
    return await connect_as("mddbd", last, checks_pooler=True), last


async def connect_as(name: str, url: str, *, checks_pooler: bool = False) -> Raw:
    """The name is the one that `pg_stat_activity` shows."""
    options = parse_url(url)
    with explaining_failure():
        raw = await _open(name, options)
        try:
            # Before any setting, which would stay on a connection that a pooler shares.
            if checks_pooler and await _is_proxied(raw):
                await _refuse_transaction_pooling(options)
            async with asyncio.timeout(PATIENCE_SECONDS):
                await raw.execute(_SETTINGS)
                if path := options.search_path:
                    await raw.execute("SELECT set_config('search_path', $1, false)", path)
            await raw.set_type_codec(
                "text", schema="pg_catalog", format="binary", encoder=_escaped, decoder=_unescaped
            )
            # A sum of integers is of this type, and we ask for no fractions.
            await raw.set_type_codec("numeric", schema="pg_catalog", encoder=str, decoder=int)
        except BaseException:
            raw.terminate()
            raise
    return raw


async def _open(name: str, options: ConnectOptions, *, statement_cache_size: int = 100) -> Raw:
    seconds = options.timeout or PATIENCE_SECONDS
    role = SessionAttribute.read_write if options.needs_read_write else SessionAttribute.primary
    try:
        return await asyncpg.connect(
            options.dsn,
            timeout=seconds,
            target_session_attrs=role,
            statement_cache_size=statement_cache_size,
            server_settings={"application_name": name},
        )
    except TimeoutError:
        raise unreachable(f"it gave no answer within {seconds} seconds (connect_timeout)") from None
    except ssl.SSLCertVerificationError:  # It is a `ValueError` too.
        if options.replaces_channel_binding:
            raise unreachable(
                "its certificate cannot be verified, which is how mddbd meets "
                "channel_binding=require: set sslrootcert to the file of its certificate authority"
            ) from None
        raise unreachable("its certificate does not meet the URL's sslmode") from None
    except ValueError:  # Its text may quote the password.
        raise Unavailable("the URL of PostgreSQL is malformed: check its options") from None


async def _is_proxied(raw: Raw) -> bool:
    """A pooler greets its clients with a process ID of its own making."""
    same_process = f"SELECT WHERE pg_backend_pid() = {raw.get_server_pid()}"
    return await raw.execute(same_process, timeout=PATIENCE_SECONDS) != "SELECT 1"


async def _refuse_transaction_pooling(options: ConnectOptions) -> None:
    """Tests that an idle client keeps its session: only then does it receive a notification."""
    channel, is_heard = f"mddbd_probe_{secrets.token_hex(8)}", asyncio.Event()
    async with AsyncExitStack() as stack:
        listener = await _open("mddbd", options, statement_cache_size=0)
        stack.push_async_callback(listener.close, timeout=PATIENCE_SECONDS)
        sender = await _open("mddbd", options, statement_cache_size=0)
        stack.push_async_callback(sender.close, timeout=PATIENCE_SECONDS)
        async with asyncio.timeout(PATIENCE_SECONDS):
            await listener.add_listener(channel, lambda *_: is_heard.set())
            # If the sender is given the listener's session, there is no need to wait.
            status = await sender.execute(
                f"""NOTIFY {channel};
                SELECT FROM pg_listening_channels() name WHERE name = '{channel}'"""
            )
        is_shared = status == "SELECT 1"
        if not is_shared:
            await wait_any(is_heard.wait(), seconds=PATIENCE_SECONDS)
        if is_shared or not is_heard.is_set():
            raise Unavailable(
                "PostgreSQL is behind a pooler in transaction mode, where the advisory locks and "
                "LISTEN that mddbd needs cannot work: use the direct URL, or a pooler in session "
                "mode"
            )


def lock_key(schema: str, name: str) -> int:
    """Advisory locks and channels belong to a database, whose schemas may each hold a store."""
    return int.from_bytes(hashlib.sha256(f"mddbd/{schema}/{name}".encode()).digest()[:8]) >> 1


def _escaped(text: str) -> bytes:
    """PostgreSQL's text cannot hold NUL. This spelling keeps the order of texts, and prefixes."""
    return text.encode().replace(b"\1", b"\1\2").replace(b"\0", b"\1\1")


def _unescaped(data: bytes) -> str:
    return data.replace(b"\1\1", b"\0").replace(b"\1\2", b"\1").decode()


def _numbered(sql: str) -> str:
    return (_cached if len(sql) <= _CACHED_STATEMENT_LENGTH else _with_numbers)(sql)


def _with_numbers(sql: str) -> str:
    first, *rest = sql.split("?")
    return first + "".join(f"${number}{part}" for number, part in enumerate(rest, 1))


_cached = lru_cache(maxsize=1024)(_with_numbers)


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
