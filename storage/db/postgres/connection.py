"""PostgreSQL connections: finding the primary, session setup, error translation and migration.

A `PostgresConnection` takes the same SQL and values as SQLite, and returns the same values. No
error message names a host, a user or a password.
"""

import asyncio
import hashlib
import os
import secrets
import socket
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager, suppress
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
from storage.supervisor import heartbeat

if TYPE_CHECKING:
    from asyncpg.pool import PoolConnectionProxy


TIMEOUT_SECONDS = 5
"""A server that takes longer to connect, or to answer a heartbeat, counts as unreachable."""
MIN_SERVER_VERSION = 15

RawConnection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

_FORMAT_TABLE = "mddbd_format"
_MAX_CACHED_SQL_LENGTH = 4000
_ROWS_PER_ROUND_TRIP = 250
"""asyncpg encodes all the rows of one call without yielding to other requests."""

# These are set after connecting, since PgBouncer refuses most startup parameters.
_SESSION_SETTINGS = """
    SET jit = off; -- Compiling takes longer than any statement of ours.
    SET idle_in_transaction_session_timeout = '30s'; -- In case one connection alone is cut off.
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off';"""

_CONNECTION_LOST = "the connection was lost"
_UNREACHABLE_REASONS: dict[type[Exception], str] = {
    TimeoutError: f"it did not respond within {TIMEOUT_SECONDS} seconds",
    socket.gaierror: "its host name cannot be resolved",
    ssl.SSLError: "its TLS does not meet the URL's sslmode",
    asyncpg.InvalidAuthorizationSpecificationError: "it refuses the URL's user or password",
    asyncpg.InvalidCatalogNameError: "it has no database of the URL's name",
    asyncpg.TooManyConnectionsError: "it has too many connections (max_connections)",
    asyncpg.TargetServerAttributeNotMatched: "only a standby responds",
    asyncpg.QueryCanceledError: "it cancelled the statement",
    asyncpg.OperatorInterventionError: "it is starting or stopping",
    asyncpg.IdleInTransactionSessionTimeoutError: _CONNECTION_LOST,
    asyncpg.PostgresConnectionError: _CONNECTION_LOST,
    asyncpg.InternalClientError: _CONNECTION_LOST,
    asyncpg.InterfaceError: _CONNECTION_LOST,
}
_SERVER_ERRORS: tuple[type[Exception], ...] = (
    OSError,
    asyncpg.PostgresError,
    *_UNREACHABLE_REASONS,
)
_PROGRAMMING_ERRORS = (asyncpg.DataError, asyncpg.IntegrityConstraintViolationError, ValueError)


@contextmanager
def translate_errors() -> Iterator[None]:
    """Translate server and network errors into `Failure`. Errors that mean a bug pass through."""
    try:
        yield
    except _PROGRAMMING_ERRORS:
        raise
    except _SERVER_ERRORS as error:
        raise _translate_error(error) from error
    heartbeat()  # Every statement ends here, and a long transaction is not stuck while they do.


def unreachable_error(reason: str = _CONNECTION_LOST) -> Unreachable:
    return Unreachable(f"PostgreSQL cannot be reached: {reason}", retry_after=1)


def _translate_error(error: Exception) -> Failure:
    for kind, reason in _UNREACHABLE_REASONS.items():
        if isinstance(error, kind):
            return unreachable_error(reason)
    if isinstance(error, OSError):
        reason = os.strerror(error.errno).lower() if error.errno else "no host responds"
        return unreachable_error(reason)
    if isinstance(error, asyncpg.ProgramLimitExceededError):
        return TooLarge("a name is too long for PostgreSQL to index: shorten it")
    # The rest of its text may quote a row.
    return Unavailable(f"PostgreSQL returned an error: {str(error).splitlines()[0]}")


class PostgresConnection:
    """An asyncpg connection as a `Transaction`, with `?` placeholders and translated errors."""

    def __init__(self, raw: "RawConnection | PoolConnectionProxy[asyncpg.Record]") -> None:
        self.raw = raw

    async def fetch(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        with translate_errors():
            return list(map(tuple, await self.raw.fetch(_translate_placeholders(sql), *parameters)))

    async def execute(self, sql: str, parameters: Parameters = ()) -> None:
        """Run a statement or, if there are no parameters, several in one round trip."""
        with translate_errors():
            await self.raw.execute(_translate_placeholders(sql), *parameters)

    async def execute_many(self, sql: str, rows: Sequence[Parameters]) -> None:
        for start in range(0, len(rows), _ROWS_PER_ROUND_TRIP):
            with translate_errors():
                part = rows[start : start + _ROWS_PER_ROUND_TRIP]
                await self.raw.executemany(_translate_placeholders(sql), part)


async def connect(url: str) -> RawConnection:
    """Connect to the primary among the hosts of a URL."""
    return (await find_primary(url))[0]


async def find_primary(url: str) -> tuple[RawConnection, str]:
    """Connect to the primary, and return the connection and that one host's URL.

    The hosts are tried one by one, since asyncpg would spend its whole timeout on a silent first
    host.
    """
    hosts = urlsplit(url).netloc.rpartition("@")[2]
    start = url.index("://") + len("://") + len(urlsplit(url).netloc) - len(hosts)
    *earlier, last = (url[:start] + host + url[start + len(hosts) :] for host in hosts.split(","))
    for candidate in earlier:
        with suppress(Unreachable):
            return await connect_as("mddbd", candidate, checks_pooler=True), candidate
    return await connect_as("mddbd", last, checks_pooler=True), last


async def connect_as(name: str, url: str, *, checks_pooler: bool = False) -> RawConnection:
    """Connect and set up the session. `name` is the `application_name` in `pg_stat_activity`."""
    options = parse_url(url)
    with translate_errors():
        raw = await _open(name, options)
        try:
            # Probe first: a setting would stay on a server connection that a pooler shares.
            if checks_pooler and await _is_proxied(raw):
                await _refuse_transaction_pooling(options)
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await raw.execute(_SESSION_SETTINGS)
                if path := options.search_path:
                    await raw.execute("SELECT set_config('search_path', $1, false)", path)
            await raw.set_type_codec(
                "text",
                schema="pg_catalog",
                format="binary",
                encoder=_encode_text,
                decoder=_decode_text,
            )
            # `sum` of integers returns `numeric`, and no query here yields a fraction.
            await raw.set_type_codec("numeric", schema="pg_catalog", encoder=str, decoder=int)
        except BaseException:
            raw.terminate()
            raise
    return raw


async def _open(
    name: str, options: ConnectOptions, *, statement_cache_size: int = 100
) -> RawConnection:
    seconds = options.timeout or TIMEOUT_SECONDS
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
        raise unreachable_error(
            f"it did not respond within {seconds} seconds (connect_timeout)"
        ) from None
    except ssl.SSLCertVerificationError:  # It is a `ValueError` too.
        if options.replaces_channel_binding:
            raise unreachable_error(
                "its certificate cannot be verified, which is how mddbd meets "
                "channel_binding=require: set sslrootcert to the file of its certificate authority"
            ) from None
        raise unreachable_error("its certificate does not meet the URL's sslmode") from None
    except ValueError:  # Its text may quote the password.
        raise Unavailable("the URL of PostgreSQL is malformed: check its options") from None


async def _is_proxied(raw: RawConnection) -> bool:
    """Detect a pooler by the fake process ID that it reports to its clients."""
    same_process = f"SELECT WHERE pg_backend_pid() = {raw.get_server_pid()}"
    return await raw.execute(same_process, timeout=TIMEOUT_SECONDS) != "SELECT 1"


async def _refuse_transaction_pooling(options: ConnectOptions) -> None:
    """Raise unless an idle client keeps its session: only then does it receive a notification."""
    channel, notified = f"mddbd_probe_{secrets.token_hex(8)}", asyncio.Event()
    async with AsyncExitStack() as stack:
        listener = await _open("mddbd", options, statement_cache_size=0)
        stack.push_async_callback(listener.close, timeout=TIMEOUT_SECONDS)
        sender = await _open("mddbd", options, statement_cache_size=0)
        stack.push_async_callback(sender.close, timeout=TIMEOUT_SECONDS)
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await listener.add_listener(channel, lambda *_: notified.set())
            # If the sender is given the listener's session, there is no need to wait.
            status = await sender.execute(
                f"""NOTIFY {channel};
                SELECT FROM pg_listening_channels() name WHERE name = '{channel}'"""
            )
        is_shared = status == "SELECT 1"
        if not is_shared:
            await wait_any(notified.wait(), seconds=TIMEOUT_SECONDS)
        if is_shared or not notified.is_set():
            raise Unavailable(
                "PostgreSQL is behind a pooler in transaction mode, where the advisory locks and "
                "LISTEN that mddbd needs cannot work: use the direct URL, or a pooler in session "
                "mode"
            )


ConnectionGuard = Callable[[PostgresConnection], AbstractAsyncContextManager[None]]
"""A `MigrationGuard` that takes the connection whose transaction will migrate."""


def lock_key(schema: str, name: str) -> int:
    """Derive an advisory lock key. Locks span a database, whose schemas may each hold a store."""
    return int.from_bytes(hashlib.sha256(f"mddbd/{schema}/{name}".encode()).digest()[:8]) >> 1


async def migrate(connection: PostgresConnection, guard: ConnectionGuard | None = None) -> str:
    """Create or migrate the tables, and return their schema: the first of the search path.

    An advisory lock makes it happen once, however many replicas start together. `guard` wraps
    the migration of existing tables, during which no replica of the older release can write.
    """
    schema = await _check_server(connection)
    await connection.execute(
        f"BEGIN; SELECT pg_advisory_xact_lock({lock_key(schema, _FORMAT_TABLE)})"
    )
    if (version := await _read_format(connection)) > len(MIGRATIONS):
        raise Unavailable(
            f"the tables in PostgreSQL were written by a newer release of mddbd, in format "
            f"{version}, and this one reads formats up to {len(MIGRATIONS)}: upgrade mddbd"
        )
    async with AsyncExitStack() as stack:
        if guard and 0 < version < len(MIGRATIONS):
            await connection.execute(f"SELECT pg_advisory_xact_lock({lock_key(schema, 'writing')})")
            await stack.enter_async_context(guard(connection))
        if version < len(MIGRATIONS):
            await _upgrade(connection, version, schema)
        await connection.execute("COMMIT")
    return schema


async def _check_server(connection: PostgresConnection) -> str:
    """Check the server's version and encoding, and return the current schema."""
    [(schema, encoding, major_version)] = await connection.fetch(
        """SELECT current_schema(), current_setting('server_encoding'),
        CAST(current_setting('server_version_num') AS int) / 10000"""
    )
    if major_version < MIN_SERVER_VERSION:
        raise Unavailable(
            f"PostgreSQL {major_version} is too old: use {MIN_SERVER_VERSION} or later"
        )
    if encoding != "UTF8":
        raise Unavailable(f"PostgreSQL's database is in {encoding}: create one with ENCODING UTF8")
    if schema is None:
        raise Unavailable("the PostgreSQL user can use no schema in the search_path: create one")
    return str(schema)


async def _read_format(connection: PostgresConnection) -> int:
    """Return the format of mddbd's tables, which is 0 if there are none."""
    if not await connection.fetch(
        f"""SELECT 1 FROM pg_tables
        WHERE schemaname = current_schema() AND tablename = '{_FORMAT_TABLE}'"""
    ):
        return 0
    [(version,)] = await connection.fetch(f"SELECT max(version) FROM {_FORMAT_TABLE}")
    return int(version)


async def _upgrade(connection: PostgresConnection, version: int, schema: str) -> None:
    statements = (
        f"CREATE TABLE IF NOT EXISTS {_FORMAT_TABLE} (version int PRIMARY KEY)",
        *for_postgres(MIGRATIONS[version:]),
        f"INSERT INTO {_FORMAT_TABLE} VALUES ({len(MIGRATIONS)})",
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


def _encode_text(text: str) -> bytes:
    """Escape NUL, which PostgreSQL's text cannot hold, preserving sort order and prefixes."""
    return text.encode().replace(b"\1", b"\1\2").replace(b"\0", b"\1\1")


def _decode_text(data: bytes) -> str:
    return data.replace(b"\1\1", b"\0").replace(b"\1\2", b"\1").decode()


def _translate_placeholders(sql: str) -> str:
    """Replace each `?` placeholder with `$1`, `$2` and so on."""
    return (
        _number_placeholders_cached if len(sql) <= _MAX_CACHED_SQL_LENGTH else _number_placeholders
    )(sql)


def _number_placeholders(sql: str) -> str:
    first, *rest = sql.split("?")
    return first + "".join(f"${number}{part}" for number, part in enumerate(rest, 1))


_number_placeholders_cached = lru_cache(maxsize=1024)(_number_placeholders)
